"""The steps of accuracy.py that need torch. Each runs as a process of its own."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import snapshot_download
from recipes_peer import compress, decode, load, read_rows
from transformers import AutoTokenizer


def prepare(work: str, model: str, length: str, texts: str) -> dict[str, Any]:
    """Writes a float32 copy, and for each text so many rows from evenly spaced places."""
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


@torch.no_grad()
def judge(work: str, output: str, *texts: str) -> dict[str, Any]:
    dense, other = load(Path(work, "dense")), decode(load(output))
    report = {}
    for text in texts:
        rows = read_rows(Path(work, f"{text}.jsonl"))
        total = 0.0
        for row in rows:
            p, q = (m(torch.tensor([row])).logits[0, :-1].log_softmax(-1) for m in (dense, other))
            total += (p.exp() * (p - q)).sum(-1).mean().item()
        report[text] = total / len(rows)
    return report


if __name__ == "__main__":
    steps = {step.__name__: step for step in (prepare, llmcompressor, round_to_nearest, judge)}
    print("\n" + json.dumps(steps[sys.argv[1]](*sys.argv[2:])))
