"""Helpers that time programs, describe the machine and print Markdown tables."""

import json
import os
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BURNISH = ROOT / ".venv" / "bin" / "burnish"
TOOLS = ROOT / "build" / "release" / "bench"

# Many containers set this. Other tools would then compile their imports in every timed run.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@dataclass
class Run:
    seconds: float
    peak_bytes: int
    report: dict[str, Any]  # The JSON object on the last line of the standard output, if any.
    log: str


def measure(*command: object) -> Run:
    """Runs and times a program. Its peak memory is at least the caller's, so keep that small."""
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as log:
        start = time.perf_counter()
        process = subprocess.Popen([str(word) for word in command], stdout=output, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        output.seek(0)
        log.seek(0)
        messages = log.read().decode()
        if status != 0:
            raise SystemExit(f"{command[0]} failed:\n{messages[-3000:]}")
        last = b"".join(output.read().splitlines()[-1:])
    report = json.loads(last) if last[:1] == b"{" else {}
    return Run(seconds, usage.ru_maxrss * 1024, report, messages)


def processor() -> dict[str, str]:
    first = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    return dict(re.findall(r"^(.*?)\s*: (.*)$", first, re.M))


def with_best_openblas() -> dict[str, str]:
    """Returns an environment that selects AVX-512 in OpenBLAS, which misses newer processors."""
    wide = "avx512f" in processor().get("flags", "").split()
    return os.environ | ({"OPENBLAS_CORETYPE": "SkylakeX"} if wide else {})


def describe_machine() -> str:
    """A virtual machine often hides the processor's name, but not its family and model."""
    facts = processor()
    name = facts.get("model name", "CPU")
    if "cpu family" in facts:
        name += f" (family {facts['cpu family']}, model {facts['model']})"
    flags = facts.get("flags", "").split()
    simd = " with AVX-512" if "avx512f" in flags else " with AVX2" if "avx2" in flags else ""
    return f"{name}{simd}, {len(os.sched_getaffinity(0))} cores"


def figure(value: float) -> str:
    """Formats a number with three significant digits, or as an integer from 100 upwards."""
    return f"{value:,.0f}" if abs(value) >= 99.95 else f"{value:#.3g}"


def times(ratio: float) -> str:
    return figure(ratio) + "\N{MULTIPLICATION SIGN}"


def row(*cells: object) -> None:
    texts = (figure(cell) if isinstance(cell, float) else str(cell) for cell in cells)
    print("|" + "".join(f" {text} |" if text else " |" for text in texts), flush=True)


def heading(*columns: str) -> None:
    print()
    row(*columns)
    print("|---" * len(columns) + "|")
