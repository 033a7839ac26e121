"""Runs recipes on a whole model in llm-compressor and in Burnish, back to back.

Both load one float32 copy of the model and calibrate on the same token ids. The table gives time,
peak memory and KL divergence, which transformers measures wherever it can run the output.
"""

import argparse
import json
import re
import statistics
import sys
import tempfile
from pathlib import Path

from common import BURNISH, ROOT, describe_machine, heading, measure, row, times

PEER = [sys.executable, ROOT / "bench" / "recipes_peer.py"]
RECIPES = sorted((ROOT / "examples" / "recipes").glob("*.yaml"))
# sparsity.py runs the other example recipes.
EXAMPLES = [path for path in RECIPES if not re.search("sparse|autoround", path.stem)]
COLUMNS = [
    "Recipe",
    "llm-compressor, s",
    "Without imports, s",
    "Burnish, s",
    "Speedup",
    "llm-compressor, MB",
    "Burnish, MB",
]
COLUMNS += ["llm-compressor's KL", "Burnish's KL", "Change", "Equal weights in block 0"]


def judge(work: Path, options: argparse.Namespace) -> dict[str, float]:
    config = json.loads((work / "burnish" / "config.json").read_text())["quantization_config"]
    groups = config.get("transform_config", {}).get("config_groups", {}).values()
    if all(use["location"].startswith("weight") for group in groups for use in group["apply"]):
        return measure(*PEER, "judge", work).report

    # transformers does not apply rotations at run time.
    flags = ["--reference", work / "dense", "--dataset", work / "evaluation.jsonl", "--json"]
    flags += ["--samples", options.evaluation_rows]
    return {
        f"{name}_kl": measure(BURNISH, "eval", work / name, *flags).report["kl"]
        for name in ("peer", "burnish")
    }


def compare(recipe: Path, work: Path, options: argparse.Namespace) -> list[str]:
    peer = measure(*PEER, "compress", work, recipe)
    flags = ["--recipe", recipe, "--dataset", work / "calibration.jsonl", "--overwrite"]
    flags += ["--samples", options.samples, "--seq-len", options.seq_len, "--eval-samples", 0]
    ours = measure(BURNISH, "compress", work / "dense", "-o", work / "burnish", *flags)
    verdict = judge(work, options)
    theirs, mine = verdict["peer_kl"], verdict["burnish_kl"]
    return [
        f"`{recipe.stem}`",
        f"{peer.seconds:.1f}",
        f"{peer.report['seconds']:.1f}",
        f"{ours.seconds:.1f}",
        times(peer.report["seconds"] / ours.seconds),
        f"{peer.peak_bytes / 1e6:,.0f}",
        f"{ours.peak_bytes / 1e6:,.0f}",
        f"{theirs:.4f}",
        f"{mine:.4f}",
        f"{mine / theirs - 1:+.1%}",
        f"{verdict['agreement']:.2%}" if "agreement" in verdict else "",
    ]


def add_workload(parser: argparse.ArgumentParser, samples: int) -> None:
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--calibration-text", help="default: the project's own source files")
    parser.add_argument("--evaluation-text", help="default: the text after the calibration samples")
    parser.add_argument("--samples", type=int, default=samples)
    parser.add_argument("--evaluation-rows", type=int, default=16)
    parser.add_argument("--seq-len", type=int, default=512)


def prepare(work: Path, options: argparse.Namespace) -> None:
    """Writes the float32 model, and the token ids for calibration and for evaluation."""
    if options.calibration_text is None:
        options.calibration_text = work / "source.txt"
        sources = sorted((ROOT / "src").rglob("*.*"))
        options.calibration_text.write_text("".join(path.read_text() for path in sources))
    sizes = [options.samples, options.evaluation_rows, options.seq_len]
    texts = [options.calibration_text, options.evaluation_text or options.calibration_text]
    measure(*PEER, "prepare", work, options.model, *sizes, *texts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="*", type=Path, default=EXAMPLES)
    add_workload(parser, samples=32)
    options = parser.parse_args()

    start_up = statistics.median(measure(BURNISH, "--version").seconds for _ in range(101))
    print(f"{options.model}, {options.samples} x {options.seq_len} tokens; {describe_machine()}.")
    print(f"`burnish --version` takes {1000 * start_up:.1f} ms.")
    heading(*COLUMNS)
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        prepare(work, options)
        for recipe in options.recipes:
            row(*compare(recipe, work, options))


if __name__ == "__main__":
    main()
