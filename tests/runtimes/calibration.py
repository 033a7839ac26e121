"""Runs each tiny architecture that has a family, under its published names and config keys.

Its logits must equal transformers', `refine` must lose less than `search`, and the runtimes must
treat the calibrated output as Burnish says.

Usage: calibration.py [--jobs N] [ARCHITECTURE...]
"""

import argparse
import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

import architectures
import forks
import loads
import matrix
import published
import torch
import transformers
import vllm_loader
from safetensors.torch import load_file

LOGITS_TOOL = Path(__file__).parents[2] / "build/release/tests/burnish_logits"
NO_FAMILY = "has no family"
KEPT = ("deepseek_v3", "deepseek_v4", "qwen3_moe")


def write_rows(path, count, seed):
    generator = random.Random(seed)
    rows = [[generator.randrange(10, 200) for _ in range(48)] for _ in range(count)]
    path.write_text("".join(json.dumps({"input_ids": row}) + "\n" for row in rows))
    return rows


@torch.no_grad()
def expected_logits(source, row):
    """Returns None if transformers has no class for the model."""
    names = json.loads((source / "config.json").read_text())["architectures"]
    if not hasattr(transformers, names[0]):
        return None
    model = getattr(transformers, names[0]).from_pretrained(
        source, dtype=torch.float32, attn_implementation="eager"
    )
    # These two run text only through their language models.
    model = getattr(model, "thinker", model)
    model = model.language_model if model.config.model_type == "nemotron_h_omni" else model
    return model.eval()(input_ids=torch.tensor([row]), use_cache=False).logits[0]


def faults_in(source, scratch):
    (row,) = write_rows(scratch / "row.jsonl", 1, seed=0)
    command = [LOGITS_TOOL, source, scratch / "row.jsonl", scratch / "logits", "1"]
    if subprocess.run(command, capture_output=True).returncode != 0:
        return NO_FAMILY
    faults = []
    expected = expected_logits(source, row)
    if expected is not None:
        error = (load_file(scratch / "logits")["prefill.0"] - expected).abs().max()
        faults += [f"the logits differ by {error}"] if error > 2e-4 * expected.abs().max() else []

    write_rows(scratch / "rows.jsonl", 72, seed=1)
    flags = ["--scheme=W4A16", "--dataset", scratch / "rows.jsonl", "--samples=64", "--method"]
    kl = {}
    for method in ("search", "refine"):
        command = ["compress", source, "-o", scratch / method, "--runtime=none", *flags, method]
        status, result, refusal = matrix.burnish(*command)
        if status != 0:
            return [*faults, refusal]
        kl[method] = result["evaluation"]["kl"]
    faults += [f"the KL divergences are {kl}"] if kl["refine"] >= kl["search"] else []
    cell = matrix.Cell("W4A16", "refine")
    return faults + matrix.fill(cell, source, [*flags, "refine"], False, scratch)


def faults_of_mtp(source, scratch):
    """vLLM's loader for the draft model must take a calibrated MTP layer."""
    flags = ["--scheme=W4A16", "--dataset", scratch / "rows.jsonl", "--mtp"]
    has_draft = not loads.load("draft", source).error
    faults = matrix.fill(matrix.Cell("W4A16", "MTP"), source, flags, has_draft, scratch / "mtp")
    return [fault for fault in faults if "runs the MTP layers of" not in fault]


def faults_of_keeping(source, scratch):
    """The runtimes must take an FP8 checkpoint in which only attention is quantized anew."""
    if matrix.burnish("compress", source, "-o", scratch / "fp8", "--scheme=FP8_BLOCK")[0] != 0:
        return []
    flags = ["--scheme=W4A16", "--dataset", scratch / "rows.jsonl", "--keep-quantized"]
    flags += ["--ignore", r"re:.*\.(mlp|ffn)\."]
    return matrix.fill(
        matrix.Cell("W4A16", "kept"), scratch / "fp8", flags, False, scratch / "kept"
    )


def faults_of(name):
    source = architectures.cached(name)
    vllm_loader.prepare([source])
    with tempfile.TemporaryDirectory() as scratch:
        faults = faults_in(source, Path(scratch))
        if faults != NO_FAMILY and name in published.MTP:
            faults += faults_of_mtp(source, Path(scratch))
        if name in KEPT:
            faults += faults_of_keeping(source, Path(scratch))
        return faults


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="ARCHITECTURE")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    vllm_loader.prepare()
    calibrated, faults = 0, 0
    names = options.names or architectures.names()
    for name, outcome in forks.each(faults_of, names, workers=options.jobs, timeout=900):
        if outcome.value == NO_FAMILY:
            print(name, NO_FAMILY, flush=True)
            continue
        lines = [outcome.trace or outcome.error] if outcome.error else outcome.value
        print(f"{name} calibrates", *lines, sep="\n    ", flush=True)
        calibrated += 1
        faults += len(lines)
    print(f"{calibrated} calibrated, {faults} faults")
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
