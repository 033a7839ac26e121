"""Compares pruning, sparse storage, training and AutoRound with other tools, on the same tokens.

Each comparison uses the last release that had the feature. `burnish eval` measures both models.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path
from typing import Any

import recipes
from common import BURNISH, ROOT, Run, describe_machine, heading, measure, row, times

EXAMPLES = ROOT / "examples" / "recipes"
PEER = [sys.executable, ROOT / "bench" / "sparsity_peer.py"]


def older(release: str) -> list[str]:
    return ["env", f"PYTHONPATH={ROOT / '.venv-test' / 'older' / release}"]


def columns_of(peer: str, quality: str) -> list[str]:
    """Returns the headings for the rows that `Bench.compare` prints."""
    costs = [f"{peer}, s", "Burnish, s", "Speedup", f"{peer}, MB", "Burnish, MB"]
    return ["Recipe", *costs, f"{peer}'s {quality}", f"Burnish's {quality}", "Change"]


class Bench:
    def __init__(self, work: Path, options: argparse.Namespace) -> None:
        self.work, self.options = work, options

    def compress(self, recipe: Path) -> Run:
        rows = ["--dataset", self.work / "calibration.jsonl", "--samples", self.options.samples]
        command = [BURNISH, "compress", self.work / "dense", "-o", self.work / "burnish", "--json"]
        command += ["--overwrite", "--recipe", recipe, "--eval-samples", 0]
        return measure(*command, "--seq-len", self.options.seq_len, *rows)

    def evaluate(self, name: str, *flags: object) -> dict[str, Any]:
        rows = ["--dataset", self.work / "evaluation.jsonl"]
        rows += ["--samples", self.options.evaluation_rows]
        return measure(BURNISH, "eval", self.work / name, "--json", *rows, *flags).report

    def compare(self, recipe: Path, peer: Run, key: str, *flags: object) -> None:
        ours, seconds = self.compress(recipe), peer.report["seconds"]
        theirs, mine = (self.evaluate(name, *flags)[key] for name in ("peer", "burnish"))
        sizes = (f"{run.peak_bytes / 1e6:,.0f}" for run in (peer, ours))
        speeds = [seconds, ours.seconds, times(seconds / ours.seconds)]
        row(
            f"`{recipe.stem}`",
            *speeds,
            *sizes,
            f"{theirs:.4g}",
            f"{mine:.4g}",
            f"{mine / theirs - 1:+.1%}",
        )

    def pruning(self) -> None:
        heading(*columns_of("llm-compressor", "perplexity"))
        for recipe in [*EXAMPLES.glob("sparse*_sparsegpt.yaml"), *EXAMPLES.glob("*_wanda.yaml")]:
            # That release of llm-compressor ignores the head only if a pattern names it.
            theirs = self.work / "peer.yaml"
            theirs.write_text(recipe.read_text().replace("[lm_head]", '["re:.*lm_head"]'))
            peer = measure(*older("pruning"), *recipes.PEER, "compress", self.work, theirs)
            self.compare(recipe, peer, "perplexity")

    def autoround(self) -> None:
        heading(*columns_of("auto-round", "KL"))
        recipe = EXAMPLES / "w4a16_autoround.yaml"
        peer = measure(*PEER, "autoround", self.work, recipe)
        self.compare(recipe, peer, "kl", "--reference", self.work / "dense")

    def storage(self) -> None:
        heading("Operation", "compressed-tensors, ms", "Burnish, ms", "Speedup")
        for name, (theirs, ours) in measure(*older("storage"), *PEER, "storage").report.items():
            row(name, theirs, ours, times(theirs / ours))

    def step(self) -> None:
        heading(
            "Gradient checkpointing",
            "PyTorch, s",
            "Burnish, s",
            "Speedup",
            "PyTorch, MB",
            "Burnish, MB",
        )
        command = [BURNISH, "train", self.work / "dense", "-o", self.work / "burnish"]
        command += ["--dataset", self.work / "calibration.jsonl", "--eval-samples", 0]
        for recomputes in (False, True):
            config = {"sparsity": 0.5, "batch_size": 2, "gradient_checkpointing": recomputes}
            flags = ["--overwrite", "--config", json.dumps(config), "--steps"]
            # The difference between two runs excludes loading and writing.
            short, long = (measure(*command, *flags, steps) for steps in (1, 5))
            ours = (long.seconds - short.seconds) / 4
            peer = measure(*PEER, "step", self.work, config["batch_size"], int(recomputes))
            theirs = peer.report["seconds"]
            sizes = (f"{run.peak_bytes / 1e6:,.0f}" for run in (peer, long))
            row("yes" if recomputes else "no", theirs, ours, times(theirs / ours), *sizes)

    def recovery(self) -> None:
        heading("Model", "Seconds", "Perplexity")
        row("Original", "", self.evaluate("dense")["perplexity"])
        rows = ["--dataset", self.options.calibration_text, "--seq-len", self.options.seq_len]
        rows += ["--eval-samples", 0]
        config = {"sparsity": {"init_method": "from_zeros"}, "optimizer": {"lr": 1e-3}}
        config |= {"batch_size": 1, "gradient_checkpointing": False}
        training = ["--steps", self.options.steps, "--config", json.dumps(config)]
        samples = ["--samples", self.options.samples]
        source = self.work / "dense"
        # These are the stages of sparse24_train_w4a16.yaml, run one at a time.
        for name, command, flags in [
            ("pruned", "compress", ["--sparsity", "2:4", *samples]),
            ("trained", "train", [*training, "--teacher", source]),
            ("quantized", "compress", ["--scheme", "W4A16", "--method", "gptq", *samples]),
        ]:
            run = measure(BURNISH, command, source, "-o", self.work / name, *rows, *flags)
            source = self.work / name
            row(STAGES[name], run.seconds, self.evaluate(name)["perplexity"])
        # Storage never prunes, so the count of sparse layers is the count of 2:4 layers.
        dense, stored = self.work / "decoded", self.work / "stored"
        measure(BURNISH, "convert", source, "-o", dense, "--to", "dense")
        flags = ["-o", stored, "--sparse-format", "sparse-24-bitmask", "--json"]
        paired = measure(BURNISH, "compress", dense, *flags).report["sparse_layers"]
        print(f"\n{paired} layers have the 2:4 pattern at the end.")


STAGES = {
    "pruned": "Pruned to 2:4 by SparseGPT",
    "trained": "Then trained",
    "quantized": "Then quantized to `W4A16` by GPTQ",
}
PARTS = ["pruning", "storage", "step", "recovery", "autoround"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--steps", type=int, default=100, help="training steps in `recovery`")
    recipes.add_workload(parser, samples=16)
    options = parser.parse_args()
    print(describe_machine())
    with tempfile.TemporaryDirectory() as scratch:
        recipes.prepare(Path(scratch), options)
        for part in options.only:
            getattr(Bench(Path(scratch), options), part)()


if __name__ == "__main__":
    main()
