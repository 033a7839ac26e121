"""Passes arrays between their own libraries and the core, without copying."""

import sys
from typing import Any

import ml_dtypes
import numpy

from burnish import _core

# NumPy holds these types through ml_dtypes, but exchanges them only as unsigned integers.
EXCHANGED_AS = {"BF16": (ml_dtypes.bfloat16, "U16"), "F8_E4M3": (ml_dtypes.float8_e4m3fn, "U8")}


def _exportable(array: Any) -> tuple[Any, str | None]:
    if not hasattr(array, "__dlpack__"):
        raise TypeError(f"Expected a NumPy array or one with DLPack, not {type(array).__name__}.")
    if isinstance(array, numpy.ndarray):
        if not array.dtype.isnative:
            raise ValueError("The array is not in this machine's byte order.")
        for name, (dtype, _) in EXCHANGED_AS.items():
            if array.dtype == dtype:
                return array.view(f"u{array.itemsize}"), name
    return array, None


def borrow(array: Any) -> _core.Array:
    return _core.borrow(*_exportable(array))


def borrow_to_write(array: Any) -> _core.Array:
    if isinstance(array, numpy.ndarray) and not array.flags.writeable:
        raise ValueError("`out` is read-only.")
    return _core.borrow_to_write(*_exportable(array))


def borrow_out(out: Any) -> _core.Array:
    """Borrows an optional `out`. The core allocates the result if the array has no data."""
    return _core.Array() if out is None else borrow_to_write(out)


def give_back(result: _core.Array, like: Any, out: Any = None) -> Any:
    """Returns `out` if it is given, or else the result as an array of `like`'s library."""
    if out is not None:
        return out
    if isinstance(like, numpy.ndarray) and result.dtype in EXCHANGED_AS:
        dtype, exchange_type = EXCHANGED_AS[result.dtype]
        lent: Any = result.lend(exchange_type)
        return numpy.from_dlpack(lent).view(dtype)
    libraries = (sys.modules.get(kind.__module__.partition(".")[0]) for kind in type(like).__mro__)
    for library in libraries:
        if library is not None and hasattr(library, "from_dlpack"):
            return library.from_dlpack(result.lend(result.dtype))
    return result.lend(result.dtype)
