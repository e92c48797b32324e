"""Every shim, in the pure array API standard. Other backends override what they do better."""

from .algebra import Algebra
from .blocks import RowBlocks
from .control import Control


class Backend(Algebra, Control, RowBlocks):
    """An array library on one device."""
