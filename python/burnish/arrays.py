"""Packs and unpacks single matrices, byte for byte as compressed-tensors does.

An array may come from NumPy (with ml_dtypes for bfloat16 and FP8), PyTorch, or any other library
with DLPack. It must be contiguous and in host memory, and is never copied. Results are arrays of
the first argument's library.

`out` receives the result, which avoids the page faults of a new array; a float result takes the
dtype of `out`. `out` must not overlap an input. `threads=0` means every core. Bad input raises
ValueError.
"""

from collections.abc import Mapping
from typing import Any

from burnish import _core
from burnish._core import ArrayScheme, Runtime
from burnish._exchange import borrow, borrow_out, borrow_to_write, give_back

__all__ = [
    "pack",
    "pack_fp4",
    "pack_int",
    "pack_sparse",
    "unpack",
    "unpack_fp4",
    "unpack_int",
    "unpack_sparse",
]


def pack(
    weight: Any,
    scheme: str,
    *,
    group_size: int | None = None,
    out: Mapping[str, Any] | None = None,
    threads: int = 0,
) -> dict[str, Any]:
    """Quantizes an [out, in] matrix with a preset. Returns its checkpoint tensors by suffix."""
    given = out or {}
    targets = {suffix: borrow_to_write(tensor) for suffix, tensor in given.items()}
    tensors = _core.pack(borrow(weight), ArrayScheme(scheme, group_size), targets, Runtime(threads))
    return {
        suffix: give_back(tensor, weight, given.get(suffix)) for suffix, tensor in tensors.items()
    }


def unpack(
    tensors: Mapping[str, Any],
    scheme: str,
    *,
    group_size: int | None = None,
    out: Any = None,
    threads: int = 0,
) -> Any:
    """Dequantizes a layer's tensors, to the dtype of the scales or bfloat16 for NVFP4 and MX."""
    borrowed = {suffix: borrow(tensor) for suffix, tensor in tensors.items()}
    preset = ArrayScheme(scheme, group_size)
    result = _core.unpack(borrowed, preset, borrow_out(out), Runtime(threads))
    return give_back(result, next(iter(tensors.values())), out)


def pack_fp4(values: Any, *, out: Any = None, threads: int = 0) -> Any:
    """Rounds a float matrix to E2M1, with no scales, and stores two values in each uint8."""
    result = _core.pack_fp4(borrow(values), borrow_out(out), Runtime(threads))
    return give_back(result, values, out)


def unpack_fp4(packed: Any, *, out: Any = None, threads: int = 0) -> Any:
    """Reverses `pack_fp4`, and returns bfloat16."""
    result = _core.unpack_fp4(borrow(packed), borrow_out(out), Runtime(threads))
    return give_back(result, packed, out)


def pack_int(codes: Any, bits: int, *, out: Any = None, threads: int = 0) -> Any:
    """Packs signed int8 codes of 1 to 8 bits into the int32 words of `pack-quantized`."""
    result = _core.pack_int(borrow(codes), bits, borrow_out(out), Runtime(threads))
    return give_back(result, codes, out)


def unpack_int(packed: Any, bits: int, columns: int, *, out: Any = None, threads: int = 0) -> Any:
    """Reverses `pack_int`."""
    result = _core.unpack_int(borrow(packed), bits, columns, borrow_out(out), Runtime(threads))
    return give_back(result, packed, out)


def pack_sparse(values: Any, format: str, *, threads: int = 0) -> dict[str, Any]:
    """Returns the "sparse-bitmask" or "sparse-24-bitmask" tensors by suffix, without pruning."""
    tensors = _core.pack_sparse(borrow(values), format, Runtime(threads))
    return {suffix: give_back(tensor, values) for suffix, tensor in tensors.items()}


def unpack_sparse(tensors: Mapping[str, Any], *, out: Any = None, threads: int = 0) -> Any:
    """Reverses `pack_sparse`."""
    borrowed = {suffix: borrow(tensor) for suffix, tensor in tensors.items()}
    result = _core.unpack_sparse(borrowed, borrow_out(out), Runtime(threads))
    return give_back(result, tensors["compressed"], out)
