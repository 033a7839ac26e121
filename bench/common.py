"""What the benchmarks share."""

import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[1]
BURNISH = ROOT / ".venv" / "bin" / "burnish"

# Many containers set this. A peer would then compile its imports in every run, as no user's does.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@dataclass
class Run:
    seconds: float
    peak_bytes: int
    report: dict[str, Any]  # The last line of its output.
    log: str


def measure(*command: object) -> Run:
    """Runs a program to its end. The caller should be small: a child's peak starts from it."""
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


def describe_machine() -> str:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    name = next((line.split(":")[1].strip() for line in lines if "model name" in line), "CPU")
    flags = {word for line in lines if line.startswith("flags") for word in line.split()}
    simd = " with AVX-512" if "avx512f" in flags else " with AVX2" if "avx2" in flags else ""
    return f"{name}{simd}, {len(os.sched_getaffinity(0))} cores"


def row(*cells: object) -> None:
    texts = (f"{cell:,.4g}" if isinstance(cell, float) else str(cell) for cell in cells)
    print("| " + " | ".join(texts) + " |", flush=True)


def heading(*columns: str) -> None:
    print()
    row(*columns)
    print("|---" * len(columns) + "|")
