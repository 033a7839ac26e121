"""A default that calibrates is never clearly worse, on other text, than the one that does not.

Each family gets a few seeded draws of weights, calibration data and method. For a wider sweep,
set BURNISH_QUALITY_DRAWS to their number.
"""

import os
import random

import awkward
import peers
import pytest
import torch
from families import USUAL
from product import burnish_json, write_ids

DRAWS = int(os.environ.get("BURNISH_QUALITY_DRAWS", "3"))
MOST = 1.1
UNSEEN = peers.random_rows([128] * 32, seed=99)
SCHEMES = ["W4A16", "W4A16_ASYM", "W3A16", "W8A16", "W8A8", "W4A8", "W4AFP8", "FP8", "FP8_DYNAMIC"]
SCHEMES += ["FP8_BLOCK", "NVFP4", "NVFP4A16", "MXFP4", "MXFP4A16", "MXFP8"]
METHODS = [*SCHEMES, "fit", "distill", "default pruner", "refine pruner"]


def draws_for(family):
    """Each list is dealt in a shuffled order, so a few draws already differ in everything."""
    generator = random.Random(family)
    settings = " ".join(USUAL[family])
    weights = [w for w in awkward.WEIGHTS if w is not awkward.zero_expert or "experts" in settings]

    def dealt(choices):
        while True:
            yield from generator.sample(choices, len(choices))

    dtypes = dealt([torch.bfloat16, torch.bfloat16, torch.float16])
    lists = (range(DRAWS), dealt(weights), dealt(awkward.DATA), dealt(METHODS), dtypes)
    for seed, change, data, method, dtype in zip(*lists, strict=False):
        # 10,000 times a normalized value does not fit in F16.
        stored = torch.bfloat16 if "massive_channel" in change.__name__ else dtype
        name = "-".join([family, change.__name__, data, method, str(stored)[6:], str(seed)])
        yield pytest.param(family, change, data, method, stored, seed, id=name.replace(" ", "_"))


@pytest.mark.parametrize(
    ("family", "change", "data", "method", "dtype", "seed"),
    [draw for family in USUAL for draw in draws_for(family)],
)
def test_data_is_never_clearly_worse_than_none(family, change, data, method, dtype, seed, tmp_path):
    awkward.awkward_model(family, change, dtype).save_pretrained(source := tmp_path / "source")
    rows = awkward.calibration_rows(data, seed)
    dataset = ["--dataset", write_ids(tmp_path / "rows.jsonl", rows), "--samples", len(rows)]
    dataset += ["--eval-samples", 0, "--seed", seed]
    unseen = ["--dataset", write_ids(tmp_path / "unseen.jsonl", UNSEEN), "--threads", 1]
    unseen += ["--samples", len(UNSEEN)]

    def run(name, *flags):
        flags = [*flags, "--threads", 1, "--runtime", "none"]
        result = burnish_json("compress", source, "-o", tmp_path / name, *flags)
        return result | burnish_json("eval", tmp_path / name, "--reference", source, *unseen)

    if method.endswith("pruner"):
        without = run("without", "--sparsity", "2:4", "--prune", "magnitude")
        flags = ["--sparsity", "2:4", *(["--prune", "refine"] if method == "refine pruner" else [])]
    elif method in SCHEMES:
        flags = ["--scheme", method]
        static = dataset if method in peers.CALIBRATED else []
        without = run("without", *flags, "--method", "search", *static)
    else:
        without = run("without", "--scheme", "W4A16")
        size = ["--fit", f"{without['bits_per_weight'] + 1e-6}bits"]
        flags = size if method == "fit" else ["--scheme", "W4A16", "--method", "distill"]
    ratio = run("with", *flags, *dataset)["kl"] / without["kl"]
    print(f"KL is {ratio:.3f} of {without['kl']:.3g}")
    assert ratio <= MOST
