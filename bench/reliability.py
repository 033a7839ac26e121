"""Kills, injected faults, the cost of resuming, and jobs that are far larger than their memory."""

import argparse
import random
import re
import shutil
import sys
import tempfile
from pathlib import Path

from common import BURNISH, ROOT, describe_machine, measure
from random_models import write_ids, write_model

sys.path.append(str(ROOT / "tests" / "python"))
from interruptions import Job, inject_everywhere, kill_at_random

TRAINING = "{sparsity: {type: rigl, sparsity: 0.5, schedule: 2}, batch_size: 1, save_steps: 2}"
W4 = ["--scheme", "W4A16"]


def jobs_of(scratch: Path, shape: str, blocks: int, deep: int) -> dict[str, Job]:
    """A job without data takes a deeper model, or it would be over at once, and training a
    shallower one."""
    model = write_model(scratch / "model", shape, blocks)
    shallow = write_model(scratch / "shallow", shape, 1)
    data = ["--dataset", write_ids(scratch / "ids.jsonl", shape, 10, 64), "--eval-samples", 2]
    return {
        "GPTQ": Job(scratch, "compress", model, *W4, *data, "--method", "gptq"),
        "AWQ": Job(scratch, "compress", model, *W4, *data, "--method", "awq"),
        "data-free": Job(scratch, "compress", write_model(scratch / "deep", shape, deep), *W4),
        "training": Job(scratch, "train", shallow, *data, "--config", TRAINING, "--steps", 5),
    }


def kills(scratch: Path) -> None:
    for name, job in jobs_of(scratch, "small", 4, 100).items():
        kill_at_random(job, 50, random.Random(0))
        print(f"{name}, of {job.seconds:.1f} s: 50 kills, and the same files each time", flush=True)


def faults(scratch: Path) -> None:
    for name, job in jobs_of(scratch, "tiny", 2, 2).items():
        counts = {
            kind: inject_everywhere(job, "fail", kind) for kind in ("write", "rename", "sync")
        }
        print(f"{name}: the same files after a failure of each of {counts}", flush=True)


def cost(scratch: Path) -> None:
    data = ["--dataset", write_ids(scratch / "ids.jsonl", "small", 32, 512), "--eval-samples", 0]
    for name, blocks, flags in (("GPTQ", 30, data), ("data-free", 180, [])):
        model = write_model(scratch / name, "small", blocks)
        run = measure(BURNISH, "compress", model, "-o", scratch / "out", *W4, *flags, "-v")
        commits, seconds = re.findall(r"(\d+) commits? took ([\d.]+) s", run.log)[0]
        share = float(seconds) / run.seconds
        print(f"{name}: {commits} commits took {share:.1%} of {run.seconds:.2f} s", flush=True)
        shutil.rmtree(scratch / "out")


def cap(scratch: Path) -> None:
    limit = 360_000_000
    for shape, blocks, rows, length in (
        ("small", 300, 2, 256),
        ("small", 600, 2, 256),
        ("tiny", 2, 128, 2048),
        ("tiny", 2, 1280, 2048),
    ):
        model = write_model(scratch / "model", shape, blocks)
        ids = write_ids(scratch / "ids.jsonl", shape, rows, length)
        flags = [
            *W4,
            "--method",
            "gptq",
            "--dataset",
            ids,
            "--samples",
            rows,
            "--eval-samples",
            0,
            "--threads",
            1,
        ]
        capped = ["prlimit", f"--data={limit}", BURNISH]
        run = measure(*capped, "compress", model, "-o", scratch / "out", *flags, "--json")
        print(
            f"Under {limit / 1e6:.0f} MB: {run.report['input_bytes'] / 1e6:,.0f} MB on {rows} x "
            f"{length} tokens took {run.seconds:.1f} s and {run.peak_bytes / 1e6:.0f} MB, with "
            f"{run.report['spilled_bytes'] / 1e6:,.0f} MB on disk",
            flush=True,
        )
        for folder in (model, scratch / "out"):
            shutil.rmtree(folder)


def main() -> None:
    parts = {part.__name__: part for part in (kills, faults, cost, cap)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=parts)
    only = parser.parse_args().only
    print(describe_machine())
    for name in [only] if only else parts:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
