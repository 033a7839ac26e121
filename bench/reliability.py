"""Kills jobs, injects faults, times the saving of progress, and runs jobs in little memory."""

import argparse
import random
import re
import shutil
import sys
import tempfile
from pathlib import Path

from common import BURNISH, ROOT, describe_machine, heading, measure, row
from random_models import write_ids, write_model

sys.path.append(str(ROOT / "tests" / "python"))
from interruptions import Job, inject_everywhere, kill_at_random

TRAINING = "{sparsity: {type: rigl, sparsity: 0.5, schedule: 2}, batch_size: 1, save_steps: 2}"
KILLS = 50
W4 = ["--scheme", "W4A16"]


def jobs_of(scratch: Path, shape: str, blocks: int, deep: int) -> dict[str, Job]:
    """Returns the jobs to interrupt, by name.

    The job without data gets a model of `deep` blocks, or it would finish too soon to be
    interrupted. Training gets a model of one block.
    """
    model = write_model(scratch / "model", shape, blocks)
    shallow = write_model(scratch / "shallow", shape, 1)
    data = ["--dataset", write_ids(scratch / "ids.jsonl", shape, 10, 64), "--eval-samples", 2]
    data += ["--max-kl", "inf"]  # A random model may count as ruined.
    return {
        "GPTQ": Job(scratch, "compress", model, *W4, *data, "--method", "gptq"),
        "AWQ": Job(scratch, "compress", model, *W4, *data, "--method", "awq"),
        "Without data": Job(scratch, "compress", write_model(scratch / "deep", shape, deep), *W4),
        "Training": Job(scratch, "train", shallow, *data, "--config", TRAINING, "--steps", 5),
    }


def kills(scratch: Path) -> None:
    heading("Job", "Runs interrupted by SIGKILL or SIGINT, up to three times each")
    for name, job in jobs_of(scratch, "small", 4, 100).items():
        kill_at_random(job, KILLS, random.Random(0))
        row(name, KILLS)


def faults(scratch: Path) -> None:
    kinds = ("write", "rename", "sync")
    heading("Job", "Runs with one failed write, rename or sync")
    for name, job in jobs_of(scratch, "tiny", 2, 2).items():
        row(name, sum(inject_everywhere(job, "fail", kind) for kind in kinds))


def cost(scratch: Path) -> None:
    data = ["--dataset", write_ids(scratch / "ids.jsonl", "small", 32, 512), "--eval-samples", 0]
    heading("Job", "Time spent saving progress")
    gptq, rtn = ["--method", "gptq", *data], ["--method", "rtn"]
    for name, blocks, flags in (("GPTQ, 30 blocks", 30, gptq), ("RTN, 1 GB", 180, rtn)):
        model = write_model(scratch / name, "small", blocks)
        run = measure(BURNISH, "compress", model, "-o", scratch / "out", *W4, *flags, "-v")
        seconds = re.findall(r"Saving the progress \S+ times? took ([\d.]+) s", run.log)[0]
        row(name, f"{float(seconds) / run.seconds:.1%}")
        shutil.rmtree(scratch / "out")


def cap(scratch: Path) -> None:
    limit = 360_000_000
    heading("Model size", "Tokens", "Seconds", "Peak memory, MB", "Hidden states on disk, MB")
    for shape, blocks, rows, length in (
        ("small", 300, 2, 256),
        ("small", 600, 2, 256),
        ("tiny", 2, 128, 2048),
        ("tiny", 2, 1280, 2048),
    ):
        model = write_model(scratch / "model", shape, blocks)
        ids = write_ids(scratch / "ids.jsonl", shape, rows, length)
        flags = [*W4, "--method", "gptq", "--threads", 1]
        flags += ["--dataset", ids, "--samples", rows, "--eval-samples", 0]
        capped = ["prlimit", f"--data={limit}", BURNISH]
        run = measure(*capped, "compress", model, "-o", scratch / "out", *flags, "--json")
        size, spilled = (run.report[key] / 1e6 for key in ("input_bytes", "spilled_bytes"))
        name = f"{size / 1000:.1f} GB" if size >= 1000 else f"{size:.0f} MB"
        row(name, f"{rows:,} x {length:,}", run.seconds, run.peak_bytes / 1e6, f"{spilled:,.0f}")
        for folder in (model, scratch / "out"):
            shutil.rmtree(folder)


def main() -> None:
    parts = {part.__name__: part for part in (kills, faults, cost, cap)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    only = parser.parse_args().only
    print(describe_machine())
    for name in only:
        with tempfile.TemporaryDirectory() as scratch:
            parts[name](Path(scratch))


if __name__ == "__main__":
    main()
