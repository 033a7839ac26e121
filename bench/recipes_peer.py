"""The steps of recipes.py that need torch. Each runs as a process of its own."""

import contextlib
import json
import shutil
import sys
import time
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer


def load(model: str | Path, dtype: str = "float32") -> Any:
    return AutoModelForCausalLM.from_pretrained(model, dtype=getattr(torch, dtype)).eval()


def read_rows(path: Path) -> list[list[int]]:
    return [json.loads(line)["input_ids"] for line in path.read_text().splitlines()]


def prepare(
    work: Path, model: str, samples: str, others: str, length: str, *texts: str
) -> dict[str, Any]:
    load(model).save_pretrained(work / "dense")
    tokenizer = AutoTokenizer.from_pretrained(model)
    tokenizer.save_pretrained(work / "dense")
    size = int(length)
    first = int(samples) if texts[0] == texts[1] else 0
    for name, text, numbers in [
        ("calibration", texts[0], range(int(samples))),
        ("evaluation", texts[1], range(first, first + int(others))),
    ]:
        ids = tokenizer(Path(text).read_text())["input_ids"]
        if len(ids) < numbers.stop * size:
            raise SystemExit(f"{text} has {len(ids)} tokens; {numbers.stop * size} are needed.")
        lines = [json.dumps({"input_ids": ids[i * size : (i + 1) * size]}) for i in numbers]
        (work / f"{name}.jsonl").write_text("\n".join(lines))
    return {}


def compress(work: Path, recipe: str, dtype: str = "float32") -> dict[str, Any]:
    from datasets import Dataset
    from llmcompressor import oneshot
    from llmcompressor.pipelines.cache import IntermediatesCache

    # llm-compressor's AWQ pins memory, which needs a GPU.
    IntermediatesCache.pin_memory = lambda *_: None
    shutil.rmtree(work / "peer", ignore_errors=True)
    start = time.perf_counter()
    rows = read_rows(work / "calibration.jsonl")
    columns = {"input_ids": rows, "attention_mask": [[1] * len(row) for row in rows]}
    oneshot(
        model=load(work / "dense", dtype),
        dataset=Dataset.from_dict(columns),
        recipe=recipe,
        num_calibration_samples=len(rows),
        max_seq_length=len(rows[0]),
        shuffle_calibration_samples=False,
        output_dir=str(work / "peer"),
    )
    return {"seconds": time.perf_counter() - start}


def decode(model: Any) -> Any:
    # The first call dequantizes the weights. It then fails if the format decodes them to bfloat16.
    with contextlib.suppress(RuntimeError):
        model(torch.tensor([[0]]))
    for parameter in model.parameters():
        if parameter.dtype == torch.bfloat16:
            parameter.data = parameter.data.float()
    return model


@torch.no_grad()
def judge(work: Path) -> dict[str, Any]:
    dense, peer, ours = (decode(load(work / name)) for name in ("dense", "peer", "burnish"))
    totals = torch.zeros(2, dtype=torch.float64)
    rows = read_rows(work / "evaluation.jsonl")
    for row in rows:
        p, *others = (
            model(torch.tensor([row])).logits[0, :-1].log_softmax(-1)
            for model in (dense, peer, ours)
        )
        totals += torch.stack([(p.exp() * (p - q)).sum(-1).mean() for q in others])

    # If the scales are equal, equal dequantized weights mean equal codes.
    names = [name for name, _ in dense.named_parameters() if ".layers.0." in name]
    same = [
        (peer.get_parameter(name) == ours.get_parameter(name)).flatten()
        for name in names
        if dense.get_parameter(name).ndim == 2
    ]
    peer_kl, burnish_kl = (totals / len(rows)).tolist()
    agreement = torch.cat(same).double().mean().item()
    return {"peer_kl": peer_kl, "burnish_kl": burnish_kl, "agreement": agreement}


if __name__ == "__main__":
    step = {"prepare": prepare, "compress": compress, "judge": judge}[sys.argv[1]]
    print("\n" + json.dumps(step(Path(sys.argv[2]), *sys.argv[3:])))
