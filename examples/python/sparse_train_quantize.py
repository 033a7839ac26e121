"""Prunes to 2:4, trains with that mask and quantizes to 4 bits, in one three-stage recipe."""

import argparse
from pathlib import Path

from burnish import oneshot

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--dataset", default="ultrachat_200k")
parser.add_argument("--output", default="SmolLM2-135M-Instruct-2of4-W4A16")
parser.add_argument("--steps", type=int, default=200)
arguments = parser.parse_args()

result = oneshot(
    arguments.model,
    recipe=Path(__file__).parents[1] / "recipes" / "sparse24_train_w4a16.yaml",
    dataset=arguments.dataset,
    splits="train[:2000]",
    num_calibration_samples=128,
    steps=arguments.steps,
    output_dir=arguments.output,
)
print(f"Wrote {result.folder}, at a KL divergence of {result.kl}.")
