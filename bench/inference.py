"""Decoding beside llama.cpp, evaluation beside transformers, and calibration on two MPI ranks.

llama.cpp's programs must be on the PATH, as from conda-forge, and `gguf` in this environment.
"""

import argparse
import json
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import recipes
from common import BURNISH, ROOT, describe_machine, heading, measure, row, times
from kernels import floors

PEER = [sys.executable, ROOT / "bench" / "inference_peer.py"]
TOKENS = 256
PROMPT = "The numbers from one to a thousand: 1, 2, 3, 4, 5,"


def decoding_rate(model: Path, *flags: object) -> float:
    """The difference of two runs leaves out loading and the prompt."""
    command = [BURNISH, "generate", model, "--raw", "--prompt", PROMPT, "--json", *flags]
    seconds = []
    for count in (1, 1 + TOKENS):
        runs = [measure(*command, "--max-tokens", count) for _ in range(5)]
        assert len(runs[0].report["completions"][0]["token_ids"]) == count
        seconds.append(statistics.median(run.seconds for run in runs))
    return TOKENS / (seconds[1] - seconds[0])


def llama_rate(work: Path, kind: str, threads: int) -> tuple[float, int]:
    file = work / f"{kind}.gguf"
    measure("llama-quantize", work / "dense.gguf", file, kind)
    flags = ["-m", file, "-p", "0", "-n", str(TOKENS), "-t", str(threads), "-o", "json"]
    output = subprocess.run(["llama-bench", *flags], capture_output=True, check=True).stdout
    return statistics.median(json.loads(output)[0]["samples_ts"]), file.stat().st_size


def decoding(work: Path, options: argparse.Namespace) -> None:
    heading(
        "Burnish", "MB", "Tokens/s", "llama.cpp", "MB", "Tokens/s", "Ratio", "Of memory's limit"
    )
    bandwidth = floors()["reading"][-1]
    measure(*PEER, "gguf", work)
    for scheme, kind in [("W4A16", "Q4_0"), ("W8A16", "Q8_0")]:
        theirs, size = llama_rate(work, kind, options.threads)
        flags = ["-o", work / scheme, "--overwrite", "--scheme", scheme, "--json"]
        written = measure(BURNISH, "compress", options.model, *flags).report["output_bytes"]
        ours = decoding_rate(work / scheme, "--threads", options.threads)
        shares = [times(ours / theirs), f"{ours * written / bandwidth:.0%}"]
        row(f"`{scheme}`", written // 10**6, ours, kind, size // 10**6, theirs, *shares)


def evaluation(work: Path, options: argparse.Namespace) -> None:
    heading("transformers, s", "Burnish, s", "Ratio", "Its perplexity", "Burnish's")
    model = work / "W4A16"
    measure(BURNISH, "compress", options.model, "-o", model, "--overwrite", "--scheme", "W4A16")
    peer = measure(*PEER, "evaluate", model, work / "evaluation.jsonl").report
    flags = ["--dataset", work / "evaluation.jsonl", "--samples", options.evaluation_rows]
    ours = measure(BURNISH, "eval", model, *flags, "--json")
    speeds = [peer["seconds"], ours.seconds, times(peer["seconds"] / ours.seconds)]
    row(*speeds, peer["perplexity"], ours.report["perplexity"])


def calibration(work: Path, options: argparse.Namespace) -> None:
    heading("One rank, s", "Two ranks, s", "Ratio", "Exchanged")
    command = [BURNISH, "compress", work / "dense", "-o", work / "burnish", "--overwrite", "-v"]
    command += ["--scheme", "W4A16", "--method", "gptq", "--threads", 1]
    command += ["--dataset", work / "calibration.jsonl"]
    command += ["--samples", options.samples, "--eval-samples", 0]
    one = measure(*command)
    two = measure(shutil.which("mpirun.mpich") or "mpirun", "-n", 2, *command)
    exchanged = next(line for line in two.log.splitlines() if "gave the others" in line)
    row(one.seconds, two.seconds, one.seconds / two.seconds, exchanged)


def main() -> None:
    parts = {part.__name__: part for part in (decoding, evaluation, calibration)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--threads", type=int, default=2, help="to decode with")
    recipes.add_workload(parser, samples=16)
    options = parser.parse_args()
    if "decoding" in options.only and shutil.which("llama-bench") is None:
        parser.error("decoding needs llama-bench on the PATH")
    print(f"{options.model}; {describe_machine()}")
    with tempfile.TemporaryDirectory() as scratch:
        recipes.prepare(Path(scratch), options)
        for part in options.only:
            parts[part](Path(scratch), options)


if __name__ == "__main__":
    main()
