"""Measures how close calibration comes to the processor's limit, and each job's serial fraction.

The models have random weights, and the block shapes of real models.
"""

import argparse
import json
import os
import statistics
import subprocess
import tempfile
from pathlib import Path

import recipes
from common import (
    BURNISH,
    ROOT,
    TOOLS,
    describe_machine,
    heading,
    measure,
    processor,
    row,
    times,
    with_best_openblas,
)
from huggingface_hub import snapshot_download
from random_models import SHAPES, write_ids, write_model

LENGTH = 512
# Each model has a shape, a number of blocks and a number of samples.
MODELS = {"SmolLM2-135M": ("135m", 30, 16), "Llama-3-8B, 2 blocks": ("8b block", 2, 4)}
CORES = 32
JOBS = {
    "`gptq`": ["--scheme", "W4A16", "--method", "gptq"],
    "`awq`": ["--scheme", "W4A16", "--method", "awq"],
    "`refine`": ["--scheme", "W4A16", "--method", "refine"],
    "`distill`": ["--scheme", "W4A16", "--method", "distill"],
    "SparseGPT": ["--sparsity", "2:4"],
}


def sgemm_rate() -> float:
    """Returns OpenBLAS's FLOP/s when a large matrix product runs on every core at once."""
    command = [TOOLS / "burnish_bench", "--benchmark_filter=linear/openblas/1024/4096/4096"]
    command += ["--benchmark_min_time=4", "--benchmark_format=json"]
    runs = [
        subprocess.Popen(command, stdout=subprocess.PIPE, env=with_best_openblas())
        for _ in os.sched_getaffinity(0)
    ]
    return sum(json.loads(run.communicate()[0])["benchmarks"][0]["FLOP"] for run in runs)


def beside_sgemm(job: list[object]) -> tuple[float, float]:
    """Returns the job's seconds, and the mean of OpenBLAS's FLOP/s before and after the job."""
    rate = sgemm_rate()
    return measure(BURNISH, *job).seconds, (rate + sgemm_rate()) / 2


def operations_of_gptq(shape: str, blocks: int, tokens: int) -> float:
    """Counts the FLOPs of the products that GPTQ needs. Symmetric and causal ones count half."""
    width, hidden, heads, kv_heads, _ = SHAPES[shape]
    keys = width // heads * kv_heads
    stages = [(width, width + 2 * keys), (width, width), (width, 2 * hidden), (hidden, width)]
    forward = tokens * (
        2 * sum(inputs * outputs for inputs, outputs in stages) + 2 * LENGTH * width
    )
    observing = forward - 2 * tokens * hidden * width
    solving = sum(inputs**2 * (tokens + inputs / 3 + outputs) for inputs, outputs in stages)
    return blocks * (observing + solving) + (blocks - 1) * forward


def prepare(work: Path, shape: str, blocks: int, rows: int) -> list[object]:
    """Writes a random model and token ids, and returns the arguments that calibrate with them."""
    model = write_model(work / "dense", shape, blocks)
    ids = write_ids(work / "calibration.jsonl", shape, rows, LENGTH)
    flags = ["--dataset", ids, "--samples", rows, "--eval-samples", 0, "--overwrite"]
    return [model, "-o", work / "burnish", *flags]


def efficiency(options: argparse.Namespace) -> None:
    columns = [
        "Tokens",
        "llm-compressor, s",
        "Burnish, s",
        "Speedup",
        "GFLOP/s",
        "OpenBLAS, GFLOP/s",
        "Relative to OpenBLAS",
    ]
    heading("Shape", *columns)
    recipe = ROOT / "examples" / "recipes" / "w4a16_gptq.yaml"
    fastest = "bfloat16" if "bf16" in processor().get("flags", "") else "float32"
    for name, (shape, blocks, rows) in MODELS.items():
        with tempfile.TemporaryDirectory() as scratch:
            work = Path(scratch)
            arguments = prepare(work, shape, blocks, rows)
            job = ["compress", *arguments, "--recipe", recipe]
            # llm-compressor requires a tokenizer even for token ids.
            snapshot_download(options.tokenizer, allow_patterns="tok*", local_dir=work / "dense")
            before = beside_sgemm(job)
            peer = measure(*recipes.PEER, "compress", work, recipe, fastest).report["seconds"]
            ours, floor = map(statistics.mean, zip(before, beside_sgemm(job), strict=True))
        rate = operations_of_gptq(shape, blocks, rows * LENGTH) / ours
        speeds = [peer, ours, times(peer / ours)]
        row(name, f"{rows * LENGTH:,}", *speeds, rate / 1e9, floor / 1e9, f"{rate / floor:.0%}")


def serial(_: argparse.Namespace) -> None:
    heading("Job", "Seconds on one core", "Serial fraction")
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        given = prepare(work, "135m", 30, 32)
        jobs = {name: ["compress", *given, *flags] for name, flags in JOBS.items()}
        jobs["`search`"] = ["compress", *given[:3], "--overwrite", "--scheme", "W4A16"]
        jobs["`eval`"] = ["eval", work / "burnish", "--reference", given[0], *given[3:7]]
        jobs["`train`"] = ["train", *given, "--config", "sparsity: 0.5", "--steps", 4]
        for name, arguments in jobs.items():
            log = measure(TOOLS / "burnish_serial", *arguments, "--threads", CORES).log
            found = json.loads(next(line for line in log.splitlines() if line.startswith("{")))
            row(name, found["seconds"], f"{found['serial_share']:.1%}")


def main() -> None:
    parts = {part.__name__: part for part in (efficiency, serial)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    options = parser.parse_args()
    print(describe_machine())
    for part in options.only:
        parts[part](options)


if __name__ == "__main__":
    main()
