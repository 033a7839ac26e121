"""Times the jobs that only read: `check` against `cat`, and a dry run. Times are medians."""

import statistics
import tempfile
from pathlib import Path

from common import BURNISH, ROOT, describe_machine, heading, measure, row, times
from random_models import write_model


def seconds_of(*commands: list[object]) -> list[float]:
    in_turn = [[measure(*command).seconds for command in commands] for _ in range(9)]
    return list(map(statistics.median, zip(*in_turn, strict=True)))


def checking(work: Path) -> None:
    heading("Checkpoint", "MB", "`check`, s", "`cat`, s", "Time relative to `cat`")
    dense = write_model(work / "dense", "8b block", 2)
    for scheme in ("FP8_DYNAMIC", "W4A16"):
        measure(BURNISH, "compress", dense, "-o", work / scheme, "--scheme", scheme)
    for name in ("dense", "FP8_DYNAMIC", "W4A16"):
        file = work / name / "model.safetensors"
        cat = ["sh", "-c", 'exec cat "$0" > /dev/null', file]
        ours, floor = seconds_of([BURNISH, "check", file.parent], cat)
        row(f"`{name}`", file.stat().st_size // 10**6, ours, floor, times(ours / floor))


def planning(work: Path) -> None:
    heading("Dry run of a 70B Llama", "Seconds")
    model = write_model(work / "70b", "70b", 80, hollow=True)
    for name in ("w4a16_gptq", "w4a16_awq", "w4a16_spinquant"):
        recipe = ROOT / "examples" / "recipes" / f"{name}.yaml"
        row(f"`{name}`", *seconds_of([BURNISH, "compress", model, "--recipe", recipe, "--dry-run"]))


if __name__ == "__main__":
    print(describe_machine())
    with tempfile.TemporaryDirectory() as scratch:
        checking(Path(scratch))
        planning(Path(scratch))
