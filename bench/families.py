"""Measures a real mixture of experts, and one block of each kind of sublayer at its real width."""

import argparse
import json
import random
import re
import statistics
import sys
import tempfile
from pathlib import Path

import recipes
from calibration import beside_sgemm
from common import BURNISH, describe_machine, heading, measure, processor, row, times
from huggingface_hub import snapshot_download

GRANITE = "ibm-granite/granite-3.1-1b-a400m-instruct"
RECIPE = """
quant_stage:
  quant_modifiers:
    GPTQModifier:
      scheme: W4A16
      targets: [Linear]
      ignore: [lm_head, 're:.*(router|indexer|per_layer_model_proj|o_a|hyper_conn|expert_gate)']
"""
VOCABULARY = 1024
# The MLP is narrow, so that the time is that of the sublayer.
ONE_BLOCK = {"num_hidden_layers": 1, "intermediate_size": 128, "vocab_size": VOCABULARY}
ONE_BLOCK |= {"pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
LINEAR = {"layer_types": ["linear_attention"]}
DENSE = {"mlp_layer_types": ["dense"]}
FEW_EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 128}
DEEPSEEK_V4 = {"model_type": "deepseek_v4", "n_routed_experts": 2, "mlp_layer_types": ["moe"]}
DEEPSEEK_V4 |= {"layer_types": ["compressed_sparse_attention"], **FEW_EXPERTS}
QWEN4 = {"model_type": "qwen4_exp_text", "num_experts": 2, "shared_expert_intermediate_size": 128}
QWEN4 |= {"ple_layer_ids": [1], "ngram_vocab_size_base": 1000, **LINEAR, **FEW_EXPERTS}
# For each: what differs from transformers' default config, the length of a sample, and the FLOPs
# of attention for a token. A recurrence's own products are not counted.
BLOCKS = {
    "Mamba2, Nemotron-H-8B": ({"model_type": "nemotron_h", **LINEAR}, 512, 0),
    "Delta attention, Kimi Linear": ({"model_type": "kimi_linear", **LINEAR, **DENSE}, 512, 0),
    "Gated DeltaNet, Qwen3.5-9B": ({"model_type": "qwen3_5_text", **LINEAR}, 512, 0),
    "Sparse attention, GLM-5": ({"model_type": "glm_moe_dsa", **DENSE}, 4096, 4 * 64 * 256 * 1536),
    "Wide heads and per-layer inputs, Gemma 4": (
        {"model_type": "gemma4_text", "vocab_size_per_layer_input": VOCABULARY},
        512,
        4 * 8 * 512 * 256,
    ),
    # On average, a query has 384 pooled keys and 126 recent ones.
    "Compressed attention and mHC, DeepSeek V4": (DEEPSEEK_V4, 4096, 4 * 64 * 512 * 510),
    "N-grams and gated residuals, Qwen4": (QWEN4, 512, 0),
}
TOKENS = 4096


def fastest_type() -> str:
    return "bfloat16" if "bf16" in processor().get("flags", "") else "float32"


def operations_of_gptq(shapes: dict[str, list[int]], attention: int) -> float:
    """Counts the FLOPs of the products that GPTQ needs. Symmetric ones count half."""
    stages: dict[tuple[str, int, bool], int] = {}
    for name, (inputs, outputs) in shapes.items():
        module, _, layer = name.rpartition(".")
        is_last = layer in ("o_proj", "out_proj", "down_proj")
        if not re.search("indexer|o_a_proj|hyper_conn", name):
            stages[module, inputs, is_last] = stages.get((module, inputs, is_last), 0) + outputs
    observing = 2 * sum(inputs * outputs for inputs, outputs in list(shapes.values())[:-1])
    solving = sum(n**2 * (TOKENS + n / 3 + outputs) for (_, n, _), outputs in stages.items())
    return TOKENS * (observing + attention) + solving


def speed(options: argparse.Namespace) -> None:
    heading(
        "Block", "llm-compressor, s", "Burnish, s", "Speedup", "GFLOP/s", "Relative to OpenBLAS"
    )
    for name, (settings, length, attention) in BLOCKS.items():
        if not any(part in name for part in options.blocks):
            continue
        with tempfile.TemporaryDirectory() as scratch:
            work = Path(scratch)
            saver = [sys.executable, Path(__file__).with_name("families_peer.py")]
            shapes = measure(*saver, work / "dense", json.dumps(ONE_BLOCK | settings)).report
            generator = random.Random(0)
            rows = [generator.choices(range(VOCABULARY), k=length) for _ in range(TOKENS // length)]
            ids = work / "calibration.jsonl"
            ids.write_text("\n".join(json.dumps({"input_ids": each}) for each in rows))
            (recipe := work / "recipe.yaml").write_text(RECIPE)
            job = ["compress", work / "dense", "-o", work / "burnish", "--overwrite"]
            job += ["--recipe", recipe, "--dataset", ids, "--samples", len(rows)]
            job += ["--seq-len", length, "--eval-samples", 0, "--runtime", "none"]
            # llm-compressor requires a tokenizer even for token ids.
            snapshot_download(options.model, allow_patterns="tok*", local_dir=work / "dense")
            before = beside_sgemm(job)
            peer = measure(*recipes.PEER, "compress", work, recipe, fastest_type()).report
            ours, floor = map(statistics.mean, zip(before, beside_sgemm(job), strict=True))
        rate = operations_of_gptq(shapes, attention) / ours
        speedup = times(peer["seconds"] / ours)
        row(name, peer["seconds"], ours, speedup, rate / 1e9, f"{rate / floor:.0%}")


def experts(options: argparse.Namespace) -> None:
    heading("Method", "Experts see", "KL", "Seconds")
    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        recipes.prepare(work, options)
        source = snapshot_download(options.model)
        data = ["--dataset", work / "calibration.jsonl", "--samples", options.samples]
        measured = ["--dataset", work / "evaluation.jsonl", "--samples", options.evaluation_rows]

        def kl_of(name: str) -> float:
            command = ["eval", work / name, "--reference", source, *measured, "--json"]
            return float(measure(BURNISH, *command).report["kl"])

        jobs = [("rtn", ""), ("search", "")]
        jobs += [(method, tokens) for method in ("gptq", "refine") for tokens in ("all", "routed")]
        for method, tokens in jobs:
            flags = [*data, "--eval-samples", 0, "--expert-tokens", tokens] if tokens else []
            flags += ["--scheme", "W4A16", "--method", method, "--overwrite"]
            run = measure(BURNISH, "compress", source, "-o", work / "burnish", *flags)
            row(f"`{method}`", tokens and f"{tokens} tokens", kl_of("burnish"), run.seconds)
        if not options.no_peer:
            (recipe := work / "recipe.yaml").write_text(RECIPE)
            peer = measure(*recipes.PEER, "compress", work, recipe, fastest_type()).report
            row("llm-compressor's GPTQ", "all tokens", kl_of("peer"), peer["seconds"])


def main() -> None:
    parts = {"experts": experts, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--no-peer", action="store_true", help="leave out the peer on the experts")
    parser.add_argument("--blocks", nargs="+", default=[""], help="parts of the blocks' names")
    recipes.add_workload(parser, samples=16)
    parser.set_defaults(model=GRANITE, evaluation_rows=8)
    options = parser.parse_args()
    print(describe_machine())
    for name in options.only:
        parts[name](options)


if __name__ == "__main__":
    main()
