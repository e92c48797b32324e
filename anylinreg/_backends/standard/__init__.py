"""Every shim, in the pure array API standard. Other backends override what they do better."""

from .algebra import Algebra
from .blocks import RowBlocks
from .control import Control
from .decompositions import Decompositions


class Backend(Algebra, Control, Decompositions, RowBlocks):
    """An array library on one device."""
