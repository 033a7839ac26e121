"""Measures the KL divergence of Burnish's methods and of their baselines, on the same tokens.

A full run takes many hours on a small machine, so each result is saved in the work folder when it
is ready. --only selects results by their names, which have the form MODEL/FORMAT/METHOD.
"""

import argparse
import json
import re
import shutil
import statistics
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from common import BURNISH, ROOT, describe_machine, heading, measure, row
from sparsity import older

PEER = [sys.executable, ROOT / "bench" / "accuracy_peer.py"]
MODELS = ["HuggingFaceTB/SmolLM2-135M", "openai-community/gpt2", "HuggingFaceTB/SmolLM2-360M"]
TEXTS = ["first", "second"]
FITS = ["fit with refine", "fit"]
# A "peer" method runs in llm-compressor. For GPT-2, Burnish's method of that name stands in.
METHODS = {
    "W4A16 without data": ["peer rtn", "search"],
    "NVFP4A16 without data": ["peer rtn", "search"],
    "W4A16": ["peer gptq", "peer gptq tuned", "auto-round", "refine", "distill"],
    "W3A16": ["peer gptq", "peer gptq tuned", "auto-round", "refine", "distill"],
    "NVFP4": ["peer gptq", "peer gptq tuned", "auto-round", "refine", "distill", "inputs alone"],
    "MXFP4": ["peer gptq", "peer gptq tuned", "refine", "inputs alone"],
    "2:4": ["peer sparsegpt", "refine"],
    "W4A16 to W8A16": ["W6A16 throughout", "attention and down wider", *FITS],
    "W3A16 to W4A16": ["first half wider", "last half wider", "attention and down wider", *FITS],
}
# The names above are the keys of stored results. The table shows these labels in their place.
LABELS = {
    "peer rtn": "llm-compressor RTN",
    "peer gptq": "llm-compressor GPTQ",
    "peer gptq tuned": "llm-compressor GPTQ, tuned",
    "peer sparsegpt": "llm-compressor SparseGPT",
    "inputs alone": "4-bit activations only",
    "attention and down wider": "more bits in attention and down",
    "first half wider": "more bits in the first half",
    "last half wider": "more bits in the last half",
}
FP4_INPUTS = {
    "NVFP4": {
        "strategy": "tensor_group",
        "group_size": 16,
        "dynamic": "local",
        "observer": "static_minmax",
    },
    "MXFP4": {"strategy": "group", "group_size": 32, "dynamic": True, "scale_dtype": "torch.uint8"},
}
Result = dict[str, Any]


class Subject:
    """One model, with its calibration and evaluation tokens."""

    def __init__(self, name: str, options: argparse.Namespace) -> None:
        self.work = options.work / name.split("/")[-1]
        self.options = options
        self.work.mkdir(parents=True, exist_ok=True)
        prepared = self.work / "prepared.json"
        if not prepared.exists():
            texts = {"calibration": (options.calibration_text, options.samples)}
            for text, path in zip(TEXTS, options.evaluation_texts, strict=True):
                texts[text] = (path, options.evaluation_rows)
            run = measure(*PEER, "prepare", self.work, name, options.seq_len, json.dumps(texts))
            prepared.write_text(json.dumps(run.report))
        self.model = json.loads(prepared.read_text())["published"]
        self.config = json.loads(Path(self.model, "config.json").read_text())
        self.is_gpt2 = self.config["model_type"] == "gpt2"
        self.output = self.work / "peer"

    def planned(self, scheme: str) -> Result:
        flags = ["--scheme", scheme, "--dry-run", "--json"]
        return measure(BURNISH, "compress", self.model, *flags).report

    def ours(self, *flags: object, data: bool = True, served: bool = True) -> Result:
        if data:
            flags += ("--dataset", self.work / "calibration.jsonl", "--eval-samples", 0)
            flags += ("--samples", self.options.samples, "--seq-len", self.options.seq_len)
        run = measure(BURNISH, "compress", self.model, "-o", self.output, "--json", *flags)
        if served:
            measure(BURNISH, "check", self.output)
        return {"seconds": run.seconds, "bits": run.report["bits_per_weight"]}

    def recipe(self, modifier: str, fields: dict[str, Any]) -> Path:
        text = json.dumps({"a_stage": {"a_modifiers": {f"{modifier}Modifier": fields}}})
        if self.is_gpt2:  # GPT-2's layers are Conv1D, which llm-compressor skips.
            text = text.replace('["Linear"]', '["re:.*c_(attn|proj|fc)"]')
        path = self.work / "recipe.yaml"
        path.write_text(text)
        return path

    def inputs_alone(self, scheme: str) -> Result:
        """Quantizes activations as the scheme does, with 8-bit weights, to isolate their loss."""
        inputs = {"num_bits": 4, "type": "float", **FP4_INPUTS[scheme]}
        group = {"weights": {"num_bits": 8, "strategy": "channel"}, "input_activations": inputs}
        groups = {"group_0": {"targets": ["Linear"], **group}}
        recipe = self.recipe("Refine", {"ignore": ["re:.*lm_head"], "config_groups": groups})
        return self.ours("--recipe", recipe, served=False)

    def peer(self, scheme: str, method: str) -> Result:
        fields: dict[str, Any] = {"ignore": ["re:.*lm_head"], "targets": ["Linear"]}
        if method == "sparsegpt":
            modifier, fields = "SparseGPT", fields | {"sparsity": 0.5, "mask_structure": scheme}
        elif scheme.startswith("W"):
            weights = {"num_bits": int(scheme[1]), "group_size": self.planned(scheme)["group_size"]}
            fields["config_groups"] = {"group_0": {"targets": ["Linear"], "weights": weights}}
        else:
            fields["scheme"] = scheme
        if method.endswith("tuned"):  # These were the best settings on other text.
            observer = "nvfp4_expanded_imatrix" if scheme == "NVFP4" else "imatrix_mse"
            fields |= {"weight_observer": observer, "dampening_frac": 0.1}
        if method != "sparsegpt":
            modifier = "Quantization" if method == "rtn" else "GPTQ"
        recipe = self.recipe(modifier, fields)
        if self.is_gpt2:
            return self.ours("--recipe", recipe, data=method != "rtn")
        if method == "rtn":
            run = measure(*PEER, "round_to_nearest", self.work, self.model, recipe)
        else:
            release = older("pruning") if method == "sparsegpt" else []
            run = measure(*release, *PEER, "llmcompressor", self.work, recipe)
        return run.report | {"seconds_with_imports": run.seconds}

    def mixed(self, narrow: str, wide: str, method: str) -> Result:
        if method in FITS:
            bits = statistics.mean(self.planned(each)["bits_per_weight"] for each in (narrow, wide))
            flags = [] if method == "fit" else ["--method", "refine"]
            return self.ours("--fit", f"{bits}bits", *flags)
        if method.endswith("throughout"):
            return self.ours("--scheme", method.split()[0])
        count = self.config.get("num_hidden_layers", self.config.get("n_layer"))
        if method.startswith("attention"):
            # Attention and down_proj are half of a block in SmolLM2, and two thirds in GPT-2.
            chosen = range(count * 3 // 4 if self.is_gpt2 else count)
            layers = r"(.*attn\.|mlp\.(down|c)_proj)"
        else:
            chosen = range(count // 2) if method.startswith("first") else range(count // 2, count)
            layers = ""
        blocks = "|".join(map(str, chosen))
        return self.ours(
            "--scheme", narrow, "--layer-scheme", rf"re:.*\.({blocks})\.{layers}={wide}"
        )

    def auto_round(self, scheme: str) -> Result:
        group = self.planned(scheme)["group_size"]
        return measure(*PEER, "auto_round", self.work, scheme, group, *TEXTS).report

    def compressor(self, form: str, method: str) -> Callable[[], Result]:
        scheme = form.split()[0]
        if method.startswith("peer"):
            return partial(self.peer, scheme, method.removeprefix("peer "))
        if " to " in form:
            return partial(self.mixed, *form.split(" to "), method)
        if method == "inputs alone":
            return partial(self.inputs_alone, scheme)
        if form == "2:4":
            return partial(self.ours, "--sparsity", form, "--prune", method)
        return partial(self.ours, "--scheme", scheme, "--method", method, data=method != "search")

    def run(self, form: str, method: str, confirms: bool) -> Result:
        shutil.rmtree(self.output, ignore_errors=True)
        result: Result = {"machine": describe_machine()}
        if method.startswith(("peer", "auto-round")) and form != "2:4":
            result["bits"] = self.planned(form.split()[0])["bits_per_weight"]
        if method == "auto-round":
            return result | self.auto_round(form)
        result |= self.compressor(form, method)()
        flags = ["--reference", self.model, "--samples", self.options.evaluation_rows, "--json"]
        paths = [self.work / f"{text}.jsonl" for text in TEXTS]
        runs = [measure(BURNISH, "eval", self.output, "--dataset", path, *flags) for path in paths]
        result["kl"] = [run.report["kl"] for run in runs]
        if confirms:
            verdict = measure(*PEER, "judge", self.work, self.output, *TEXTS).report
            result["transformers"] = verdict["kl"]
        return result


def change(results: dict[str, Result], model: str, form: str, method: str) -> float | None:
    """Returns the relative change in KL from the format's first method or its best fixed mix."""
    bases = METHODS[form][: -len(FITS)] if " to " in form else METHODS[form][:1]
    own, *others = (results.get(f"{model}/{form}/{name}") for name in [method, *bases])
    if own is None or None in others:
        return None
    return max(
        statistics.mean(a / b - 1 for a, b in zip(own["kl"], base["kl"], strict=True))
        for base in others
    )


def percent(change: float) -> str:
    return f"{change:+.0%}".replace("-", "\N{MINUS SIGN}")


def cell(result: Result, change: float, machines: list[str]) -> str:
    """Times from any machine but the first are marked, because they cannot be compared."""
    if "seconds" not in result:
        return percent(change)
    seconds = float(f"{result['seconds']:.3g}")
    time = f"{seconds:,g} s" + " †" * machines.index(result["machine"])
    return time if change == 0 else f"{percent(change)}, {time}"


def report(results: dict[str, Result]) -> None:
    models = list(dict.fromkeys(name.split("/")[0] for name in results))
    timed = [result for result in results.values() if "seconds" in result]
    machines = list(dict.fromkeys(result["machine"] for result in timed))
    print("; † ".join(machines))
    heading("Format", "Method", *models, "Mean")
    for form, methods in METHODS.items():
        for method in methods:
            changes = [change(results, model, form, method) for model in models]
            cells = [
                "" if x is None else cell(results[f"{model}/{form}/{method}"], x, machines)
                for model, x in zip(models, changes, strict=True)
            ]
            mean = 0 if None in changes else statistics.mean(changes)
            if any(cells):
                row(form, LABELS.get(method, method), *cells, percent(mean) if mean else "")
    heading("Model", "Format", "Method", "KL by Burnish", "KL by transformers")
    for name, result in results.items():
        if "transformers" in result:
            *case, method = name.split("/")
            row(
                *case,
                LABELS.get(method, method),
                *(f"{statistics.mean(result[key]):.4g}" for key in ("kl", "transformers")),
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--work", type=Path, required=True, help="a folder for the results of these texts and sizes"
    )
    parser.add_argument("--calibration-text", required=True)
    parser.add_argument("--evaluation-texts", nargs=len(TEXTS), required=True)
    parser.add_argument("--samples", type=int, default=16)
    parser.add_argument("--evaluation-rows", type=int, default=6)
    parser.add_argument("--seq-len", type=int, default=512)
    parser.add_argument("--only", default="", help="a pattern for the names to run")
    parser.add_argument(
        "--confirm", default="^$", help="a pattern for the names that transformers also measures"
    )
    parser.add_argument(
        "--untimed", action="store_true", help="record no times, as on a busy machine"
    )
    options = parser.parse_args()

    kept = options.work / "results.json"
    results = json.loads(kept.read_text()) if kept.exists() else {}
    for model in MODELS:
        for form, methods in METHODS.items():
            for method in methods:
                name = f"{model.split('/')[-1]}/{form}/{method}"
                confirms = re.search(options.confirm, name) is not None
                done = name in results and (not confirms or "transformers" in results[name])
                if done or not re.search(options.only, name):
                    continue
                result = Subject(model, options).run(form, method, confirms)
                if options.untimed:
                    result = {key: result[key] for key in result if not key.startswith("seconds")}
                results[name] = result
                kept.write_text(json.dumps(results, indent=1) + "\n")
    report(results)


if __name__ == "__main__":
    main()
