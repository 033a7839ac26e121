"""Converts tensors of any dtype and device to and from the core's arrays."""

import torch
from torch.utils.dlpack import from_dlpack

from burnish import _core


def as_floats(tensor: torch.Tensor) -> _core.Array:
    return _core.borrow(tensor.detach().to("cpu", torch.float32).contiguous(), None)


def as_mask(tensor: torch.Tensor) -> _core.Array:
    return _core.borrow(tensor.detach().to("cpu", torch.bool).contiguous(), None)


def mask_like(mask: _core.Array, like: torch.Tensor) -> torch.Tensor:
    return from_dlpack(mask.lend(mask.dtype)).to(like.device, copy=True)


def make_mask_topk_sparsity(score: torch.Tensor, sparsity: float) -> torch.Tensor:
    """Returns a mask that keeps the highest scores."""
    return mask_like(_core.top_k(as_floats(score), float(sparsity)), score)


def make_mask_drop_minimum(
    score: torch.Tensor, mask: torch.Tensor, drop_fraction: float
) -> torch.Tensor:
    """Returns `mask` without the lowest-scoring `drop_fraction` of the elements that it keeps."""
    kept = _core.drop_minimum(as_floats(score), as_mask(mask), float(drop_fraction))
    return mask_like(kept, score)


def make_mask_grow_maximum(
    score: torch.Tensor, mask: torch.Tensor, sparsity: float
) -> torch.Tensor:
    """Returns `mask` with the highest-scoring pruned elements added until it has `sparsity`."""
    return mask_like(_core.grow_maximum(as_floats(score), as_mask(mask), float(sparsity)), score)
