"""Measures the processor's limits, and compares the main kernels with those and with OpenBLAS."""

import json
import subprocess
from typing import Any

from common import TOOLS, describe_machine, heading, row, with_best_openblas

KINDS = {
    "openblas": "OpenBLAS",
    "f32": "float32",
    "int4": "int4 weights",
    "approximate": "16-bit integers",
}
SHAPES = {
    "linear/{}/1024/576/1536": "Linear: 1,024 tokens, 576 to 1,536",
    "linear/{}/1024/4096/4096": "Linear: 1,024 tokens, 4,096 to 4,096",
    "linear/{}/1/4096/4096": "Linear: 1 token, 4,096 to 4,096",
    "syrk/{}/1024/576": "SYRK: 1,024 tokens, 576",
    "syrk/{}/1024/4096": "SYRK: 1,024 tokens, 4,096",
    "attention/{}/512": "Attention: 512 tokens, 9 heads of 64",
    "attention/{}/2048": "Attention: 2,048 tokens",
}


def results_of(program: str, pattern: str = ".") -> list[dict[str, Any]]:
    flags = [f"--benchmark_filter={pattern}", "--benchmark_min_time=1", "--benchmark_format=json"]
    output = subprocess.check_output([TOOLS / program, *flags], env=with_best_openblas())
    return json.loads(output)["benchmarks"]


def floors() -> dict[str, list[float]]:
    """Returns each hardware limit in FLOP/s or bytes per second, on one core and on all cores."""
    rates: dict[str, list[float]] = {}
    for result in results_of("burnish_floors"):
        rates.setdefault(result["name"].split("/")[0], []).append(result["rate"])
    return rates


def main() -> None:
    print(describe_machine())
    limits = floors()
    heading("Hardware limit", "One core", "All cores")
    names = ["Multiply-adds, GFLOP/s", "Reading memory, GB/s", "`memcpy`, GB/s"]
    for name, rates in zip(names, limits.values(), strict=True):
        row(name, *(rate / 1e9 for rate in rates))

    results = results_of("burnish_bench", "^(linear|syrk|attention)/")
    rates = {result["name"]: result["FLOP"] for result in results}
    heading("GFLOP/s on one core", *KINDS.values(), "float32, relative to the peak")
    for pattern, name in SHAPES.items():
        own = {kind: rates.get(pattern.format(kind)) for kind in KINDS}
        share = f"{own['f32'] / limits['multiplying'][0]:.0%}"
        row(name, *(rate / 1e9 if rate else "" for rate in own.values()), share)


if __name__ == "__main__":
    main()
