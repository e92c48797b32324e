"""The shims: what the array API standard lacks, for each library. No regression lives here."""

from .dask import is_dask
from .dispatch import (
    NUMPY,
    Record,
    backend_for,
    backend_of,
    is_array,
    is_eager,
    kernel,
    maybe,
    public,
    read,
    surely,
)
from .records import STATIC, leaves, record, tree_map, updated
from .standard import Backend
from .standard.blocks import write_rows
from .standard.control import no_gradient
from .types import Array, ArrayLike, DType, epsilon, tiniest

__all__ = [
    "NUMPY",
    "STATIC",
    "Array",
    "ArrayLike",
    "Backend",
    "DType",
    "Record",
    "backend_for",
    "backend_of",
    "epsilon",
    "is_array",
    "is_dask",
    "is_eager",
    "kernel",
    "leaves",
    "maybe",
    "no_gradient",
    "public",
    "read",
    "record",
    "surely",
    "tiniest",
    "tree_map",
    "updated",
    "write_rows",
]
