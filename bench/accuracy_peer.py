"""The steps of accuracy.py that need torch. Each runs as a process of its own."""

import json
import sys
import time
from pathlib import Path
from statistics import mean
from typing import Any

import torch
from huggingface_hub import snapshot_download
from recipes_peer import compress, decode, load, read_rows
from transformers import AutoTokenizer


def prepare(work: str, model: str, length: str, texts: str) -> dict[str, Any]:
    """Writes a float32 copy of the model, and evenly spaced samples from each text."""
    load(model).save_pretrained(Path(work, "dense"))
    tokenizer = AutoTokenizer.from_pretrained(model)
    tokenizer.save_pretrained(Path(work, "dense"))
    size = int(length)
    for name, (path, count) in json.loads(texts).items():
        ids = tokenizer(Path(path).read_text())["input_ids"]
        step = len(ids) // count
        if step < size:
            raise SystemExit(f"{path} has {len(ids)} tokens; {count * size} are needed.")
        lines = [json.dumps({"input_ids": ids[i * step :][:size]}) for i in range(count)]
        Path(work, f"{name}.jsonl").write_text("\n".join(lines))
    published = snapshot_download(model, allow_patterns=["config.json", "model*.safetensors*"])
    return {"published": published}


def llmcompressor(work: str, recipe: str) -> dict[str, Any]:
    return compress(Path(work), recipe)


def round_to_nearest(work: str, model: str, recipe: str) -> dict[str, Any]:
    from llmcompressor import oneshot
    from transformers import AutoModelForCausalLM

    start = time.perf_counter()
    oneshot(
        model=AutoModelForCausalLM.from_pretrained(model, dtype="auto"),
        processor=AutoTokenizer.from_pretrained(Path(work, "dense")),
        recipe=recipe,
        output_dir=str(Path(work, "peer")),
    )
    return {"seconds": time.perf_counter() - start}


def auto_round(work: str, scheme: str, group_size: str, *texts: str) -> dict[str, Any]:
    """Runs 50 steps of 2 samples. The default of 200 steps of 8 would take 16 times as long."""
    from auto_round import AutoRound

    rows = [torch.tensor([row]) for row in read_rows(Path(work, "calibration.jsonl"))]
    start = time.perf_counter()
    tuned, _ = AutoRound(
        load(Path(work, "dense")),
        AutoTokenizer.from_pretrained(Path(work, "dense")),
        scheme=scheme,
        group_size=int(group_size),
        iters=50,
        batch_size=2,
        dataset=rows,
        nsamples=len(rows),
        seqlen=rows[0].numel(),
        amp=False,
        device_map="cpu",
        enable_torch_compile=False,
    ).quantize()
    return {"seconds": time.perf_counter() - start, "kl": divergences(work, tuned.eval(), texts)}


@torch.no_grad()
def divergences(work: str, other: Any, texts: tuple[str, ...]) -> list[float]:
    dense = load(Path(work, "dense"))

    def divergence(row: list[int]) -> float:
        p, q = (m(torch.tensor([row])).logits[0, :-1].log_softmax(-1) for m in (dense, other))
        return (p.exp() * (p - q)).sum(-1).mean().item()

    return [mean(map(divergence, read_rows(Path(work, f"{text}.jsonl")))) for text in texts]


def judge(work: str, output: str, *texts: str) -> dict[str, Any]:
    return {"kl": divergences(work, decode(load(output)), texts)}


if __name__ == "__main__":
    functions = (prepare, llmcompressor, round_to_nearest, auto_round, judge)
    steps = {step.__name__: step for step in functions}
    print("\n" + json.dumps(steps[sys.argv[1]](*sys.argv[2:])))
