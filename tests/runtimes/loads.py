"""Loads a checkpoint in one runtime, and compares what it got with another load."""

import functools
import math
from dataclasses import dataclass, field

import forks
import torch
import transformers_loader
import vllm_loader

RUNTIMES = ("vllm", "transformers")
LOADS, UNKNOWN, MISREADS, REFUSES = "loads", "unknown", "misreads", "refuses"


@dataclass
class Load:
    """What a runtime made of a checkpoint. `seen` is whatever the caller's `inspect` returned."""

    error: str | None = None
    unfilled: list[str] = field(default_factory=list)
    sketches: dict[str, tuple[float, float]] = field(default_factory=dict)
    seen: object = None


@functools.cache
def direction(size):
    return torch.randn(size, generator=torch.Generator().manual_seed(size))


def sketch(tensor):
    """A tensor's norm, and a sum of it in which each place has a weight of its own."""
    rows = tensor.reshape(-1, tensor.shape[-1] if tensor.ndim else 1)
    return tensor.norm().item(), (direction(len(rows)) @ (rows @ direction(rows.shape[1]))).item()


def _load(runtime, folder, inspect):
    if runtime == "transformers":
        loaded = transformers_loader.load(folder)
        weights, unfilled = loaded.weights(), loaded.missing + loaded.mismatched
        if not unfilled and not loaded.outputs().isfinite().all():
            unfilled = ["the outputs, which are not finite"]
    else:
        loaded = vllm_loader.load(folder, draft=runtime == "draft")
        try:
            weights, unfilled = loaded.weights(), loaded.unfilled
        except Exception as error:
            if not loaded.unfilled:
                raise vllm_loader.PretenceError(f"The tests cannot decode it: {error}") from error
            weights, unfilled = {}, loaded.unfilled
    sketches = {name: sketch(tensor) for name, tensor in weights.items() if tensor.numel()}
    return Load(None, unfilled, sketches, inspect and inspect(loaded, weights))


def load(runtime, folder, inspect=None):
    """`runtime` is one of RUNTIMES, or "draft" for vLLM's model of the MTP layers."""
    outcome = forks.attempt(lambda: _load(runtime, folder, inspect))
    return outcome.value or Load(f"{outcome.error[:300]} ({outcome.place})")


def compare(got, expected, tolerance):
    """Returns the status of a load, and why. `tolerance` is a share of each parameter's norm."""
    if got.error:
        return UNKNOWN if got.error.startswith("PretenceError") else REFUSES, got.error
    if unfilled := sorted(set(got.unfilled) - set(expected.unfilled)):
        return MISREADS, f"not loaded: {', '.join(unfilled[:3])}"
    for name in sorted(got.sketches.keys() & expected.sketches.keys() - set(expected.unfilled)):
        pairs = zip(got.sketches[name], expected.sketches[name], strict=True)
        if not all(abs(a - b) <= tolerance * expected.sketches[name][0] for a, b in pairs):
            return MISREADS, f"{name} has other values"
    # transformers may build a stack of experts as separate layers once anything is quantized.
    rest = [
        math.hypot(*(one.sketches[name][0] for name in one.sketches.keys() - other.sketches.keys()))
        for one, other in ((got, expected), (expected, got))
    ]
    if not abs(rest[0] - rest[1]) <= tolerance * rest[1]:
        return MISREADS, f"other parameters: {sorted(got.sketches.keys() ^ expected.sketches.keys())[:3]}"
    return LOADS, ""
