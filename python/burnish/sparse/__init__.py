"""Sparse training for a PyTorch model and optimizer of your own, with Cerebras' interface.

    optimizer = configure_sparsity_wrapper(model, optimizer, "rigl", sparsity=0.9, schedule=100)

The core decides which parameters are masked, when, and how. This package applies its masks.
"""

from burnish.sparse._optimizers import (
    DynamicSparsityOptimizer,
    SparsityOptimizer,
    SparsityWrapper,
    configure_sparsity_optimizer,
    configure_sparsity_wrapper,
)
from burnish.sparse._options import (
    HyperParameterSchedule,
    default_sparse_param_filter,
    sparsity_param_groups,
)
from burnish.sparse._tensors import (
    make_mask_drop_minimum,
    make_mask_grow_maximum,
    make_mask_topk_sparsity,
)

__all__ = [
    "DynamicSparsityOptimizer",
    "HyperParameterSchedule",
    "SparsityOptimizer",
    "SparsityWrapper",
    "configure_sparsity_optimizer",
    "configure_sparsity_wrapper",
    "default_sparse_param_filter",
    "make_mask_drop_minimum",
    "make_mask_grow_maximum",
    "make_mask_topk_sparsity",
    "sparsity_param_groups",
]
