"""Times decoding against llama.cpp, evaluation against transformers, and two MPI ranks.

llama.cpp's programs should be on the PATH and compiled for this processor. The `gguf` package
should be installed in this environment.
"""

import argparse
import json
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import recipes
from common import BURNISH, ROOT, describe_machine, heading, measure, row, times
from kernels import floors

PEER = [sys.executable, ROOT / "bench" / "inference_peer.py"]
TOKENS = 256
PROMPT = "The numbers from one to a thousand: 1, 2, 3, 4, 5,"


def decoding_rate(model: Path, *flags: object) -> float:
    """Returns tokens per second, timed from the first token to exclude loading and prefill."""
    command = [BURNISH, "generate", model, "--raw", "--prompt", PROMPT, "--max-tokens", 1 + TOKENS]
    words = [str(word) for word in (*command, *flags)]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as run:
        arrivals = [time.perf_counter() for _ in iter(lambda: run.stdout.read(4096), b"")]
        log = run.stderr.read().decode()
    if "at --max-tokens" not in log:
        raise SystemExit(f"{model} stopped early:\n{log}")
    return TOKENS / (arrivals[-1] - arrivals[0])


def llama_rate(file: Path, threads: int) -> float:
    flags = ["-m", file, "-p", "0", "-n", str(TOKENS), "-t", str(threads), "-r", "1", "-o", "json"]
    output = subprocess.run(["llama-bench", *flags], capture_output=True, check=True).stdout
    return json.loads(output)[0]["avg_ts"]


def decoding(work: Path, options: argparse.Namespace) -> None:
    has_peer = shutil.which("llama-bench") is not None
    if has_peer:
        measure(*PEER, "gguf", work)
    else:
        print("llama.cpp is left out, since llama-bench is not on the PATH.")
    theirs = ["llama.cpp", "MB", "Tokens/s", "Memory bandwidth used", "Speedup"] if has_peer else []
    heading("Burnish", "MB", "Tokens/s", "Memory bandwidth used", *theirs)
    bandwidth = floors()["reading"][-1]

    def cells(name: str, size: int, rate: float) -> list[object]:
        return [name, size // 10**6, rate, f"{rate * size / bandwidth:.0%}"]

    for scheme, kind in [("W4A16", "Q4_0"), ("W8A16", "Q8_0")]:
        flags = ["-o", work / scheme, "--overwrite", "--scheme", scheme, "--json"]
        size = measure(BURNISH, "compress", options.model, *flags).report["output_bytes"]
        runs = [partial(decoding_rate, work / scheme, "--threads", options.threads)]
        file = work / f"{kind}.gguf"
        if has_peer:
            measure("llama-quantize", work / "dense.gguf", file, kind)
            runs.append(partial(llama_rate, file, options.threads))
        in_turn = [[run() for run in runs] for _ in range(7)]
        ours, *peer = map(statistics.median, zip(*in_turn, strict=True))
        beside = [*cells(kind, file.stat().st_size, *peer), times(ours / peer[0])] if peer else []
        row(*cells(f"`{scheme}`", size, ours), *beside)


def evaluation(work: Path, options: argparse.Namespace) -> None:
    heading(
        "transformers, s",
        "Burnish, s",
        "Speedup",
        "transformers' perplexity",
        "Burnish's perplexity",
    )
    model = work / "W4A16"
    measure(BURNISH, "compress", options.model, "-o", model, "--overwrite", "--scheme", "W4A16")
    peer = measure(*PEER, "evaluate", model, work / "evaluation.jsonl").report
    flags = ["--dataset", work / "evaluation.jsonl", "--samples", options.evaluation_rows]
    ours = measure(BURNISH, "eval", model, *flags, "--json")
    speeds = [peer["seconds"], ours.seconds, times(peer["seconds"] / ours.seconds)]
    row(*speeds, peer["perplexity"], ours.report["perplexity"])


def calibration(work: Path, options: argparse.Namespace) -> None:
    heading("One rank, s", "Two ranks, s", "Speedup", "Data sent")
    command = [BURNISH, "compress", work / "dense", "-o", work / "burnish", "--overwrite", "-v"]
    command += ["--scheme", "W4A16", "--method", "gptq", "--threads", 1]
    command += ["--dataset", work / "calibration.jsonl"]
    command += ["--samples", options.samples, "--eval-samples", 0]
    one = measure(*command)
    two = measure(shutil.which("mpirun.mpich") or "mpirun", "-n", 2, *command)
    exchanged = next(line for line in two.log.splitlines() if "to the other ranks" in line)
    exchanged = re.search(r"[\d.,]+ [kMG]?B", exchanged)[0]
    row(one.seconds, two.seconds, one.seconds / two.seconds, exchanged)


def main() -> None:
    parts = {part.__name__: part for part in (decoding, evaluation, calibration)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--threads", type=int, default=2, help="the number of threads for decoding")
    recipes.add_workload(parser, samples=16)
    options = parser.parse_args()
    print(f"{options.model}; {describe_machine()}")
    with tempfile.TemporaryDirectory() as scratch:
        recipes.prepare(Path(scratch), options)
        for part in options.only:
            parts[part](Path(scratch), options)


if __name__ == "__main__":
    main()
