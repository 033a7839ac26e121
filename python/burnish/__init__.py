"""Burnish compresses language models. See `oneshot`, `burnish.arrays` and `burnish.sparse`."""

from burnish._errors import Error, InputError, MachineError
from burnish._modifiers import (
    AutoRoundModifier,
    AWQMapping,
    AWQModifier,
    ConstantPruningModifier,
    GPTQModifier,
    LogarithmicEqualizationModifier,
    MagnitudePruningModifier,
    QuantizationArgs,
    QuantizationModifier,
    QuantizationScheme,
    QuantizationStrategy,
    QuantizationType,
    QuIPModifier,
    REAPPruningModifier,
    SmoothQuantModifier,
    SparseGPTModifier,
    SparseStorageModifier,
    SpinQuantModifier,
    WandaPruningModifier,
)
from burnish._oneshot import oneshot
from burnish._output import CompressedModel

__all__ = [
    "AWQMapping",
    "AWQModifier",
    "AutoRoundModifier",
    "CompressedModel",
    "ConstantPruningModifier",
    "Error",
    "GPTQModifier",
    "InputError",
    "LogarithmicEqualizationModifier",
    "MachineError",
    "MagnitudePruningModifier",
    "QuIPModifier",
    "QuantizationArgs",
    "QuantizationModifier",
    "QuantizationScheme",
    "QuantizationStrategy",
    "QuantizationType",
    "REAPPruningModifier",
    "SmoothQuantModifier",
    "SparseGPTModifier",
    "SparseStorageModifier",
    "SpinQuantModifier",
    "WandaPruningModifier",
    "oneshot",
]
