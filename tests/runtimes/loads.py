"""Loads a checkpoint in one runtime, and compares what it got with another load."""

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
    weights: dict[str, torch.Tensor] = field(default_factory=dict)
    seen: object = None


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
    # Some parameters are padded with infinities.
    weights = {name: tensor.nan_to_num(math.nan, 0, 0) for name, tensor in weights.items()}
    return Load(None, unfilled, weights, inspect and inspect(loaded, weights))


def load(runtime, folder, inspect=None):
    """`runtime` is one of RUNTIMES, or "draft" for vLLM's model of the MTP layers."""
    outcome = forks.attempt(lambda: _load(runtime, folder, inspect))
    return outcome.value or Load(f"{outcome.error[:300]} ({outcome.place})")


def is_close(tensor, expected, tolerance):
    """`tolerance` is a share of the norm."""
    if tensor.shape != expected.shape:
        return False
    return bool((tensor - expected).norm() <= tolerance * expected.norm())


def compare(got, expected, tolerance):
    """Returns the status of a load, and why."""
    if got.error:
        return UNKNOWN if got.error.startswith("PretenceError") else REFUSES, got.error
    if unfilled := sorted(set(got.unfilled) - set(expected.unfilled)):
        return MISREADS, f"not loaded: {', '.join(unfilled[:3])}"
    for name in sorted(got.weights.keys() & expected.weights.keys() - set(expected.unfilled)):
        if not is_close(got.weights[name], expected.weights[name], tolerance):
            return MISREADS, f"{name} has other values"
    # A runtime may fuse two layers only while they are dense, or split them once they are not.
    own, others = (
        math.hypot(*(one.weights[name].norm() for name in one.weights.keys() - two.weights.keys()))
        for one, two in ((got, expected), (expected, got))
    )
    if not abs(own - others) <= max(tolerance, 1e-5) * others:
        names = sorted(got.weights.keys() ^ expected.weights.keys())
        return MISREADS, f"other parameters: {', '.join(names[:3])}"
    return LOADS, ""
