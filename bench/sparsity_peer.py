"""The steps of sparsity.py that need torch. Each runs as a process of its own."""

import json
import statistics
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch
import yaml
from common import ROOT
from recipes_peer import load, read_rows
from transformers import AutoTokenizer


def timed(action: Callable[[], Any], rounds: int) -> tuple[float, Any]:
    times = []
    for _ in range(rounds):
        result = None
        start = time.perf_counter()
        result = action()
        times.append(time.perf_counter() - start)
    return statistics.median(times), result


def storage() -> dict[str, Any]:
    """Times both libraries as they pack and unpack into new arrays, which must be equal."""
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.config import SparsityCompressionConfig

    sys.path.insert(0, str(ROOT / "python"))
    from burnish import arrays

    torch.manual_seed(0)
    dense = torch.randn(8192, 8192).bfloat16()
    fours = dense.view(-1, 4)
    paired = torch.zeros_like(fours).scatter(
        1, top := fours.abs().topk(2).indices, fours.gather(1, top)
    )
    weights = {
        "sparse-bitmask": torch.where(torch.rand(dense.shape) < 0.5, dense, 0),
        "sparse-24-bitmask": paired.view_as(dense),
    }
    report = {}
    for name, weight in weights.items():
        config = SparsityCompressionConfig.load_from_registry(name)
        peer = BaseCompressor.load_from_registry(name, config=config)
        theirs, stored = timed(partial(peer.compress_weight, "x.weight", weight), 3)
        ours, tensors = timed(partial(arrays.pack_sparse, weight, name), 15)
        for suffix, tensor in tensors.items():
            assert torch.equal(tensor, next(v for k, v in stored.items() if k.endswith(suffix)))
        report[f"`{name}` pack"] = [1000 * theirs, 1000 * ours]
        theirs, expected = timed(partial(peer.decompress_weight, tensors), 3)
        ours, values = timed(partial(arrays.unpack_sparse, tensors), 15)
        assert torch.equal(values, expected)
        report[f"`{name}` unpack"] = [1000 * theirs, 1000 * ours]
    return report


def step(work: str, batch: str, recomputes: str) -> dict[str, Any]:
    """Times a step of fused AdamW with gradient clipping, and without sparsity masks."""
    model = load(Path(work, "dense")).train()
    if int(recomputes):
        model.gradient_checkpointing_enable()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    ids = torch.tensor(read_rows(Path(work, "calibration.jsonl"))[: int(batch)])

    def run() -> None:
        model(ids, labels=ids, use_cache=False).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()

    run()
    return {"seconds": timed(run, 4)[0]}


def autoround(work: str, recipe: str) -> dict[str, Any]:
    from auto_round import AutoRound

    modifiers = yaml.safe_load(Path(recipe).read_text())["quant_stage"]["quant_modifiers"]
    fields = modifiers["AutoRoundModifier"]
    rows = [torch.tensor([row]) for row in read_rows(Path(work, "calibration.jsonl"))]
    start = time.perf_counter()
    tuned, _ = AutoRound(
        load(Path(work, "dense")),
        AutoTokenizer.from_pretrained(Path(work, "dense")),
        scheme="W4A16",
        group_size=fields["config_groups"]["group_0"]["weights"]["group_size"],
        iters=fields["iters"],
        batch_size=fields["batch_size"],
        dataset=rows,
        nsamples=len(rows),
        seqlen=rows[0].numel(),
        amp=False,
        device_map="cpu",
        enable_torch_compile=False,
    ).quantize()
    seconds = time.perf_counter() - start
    plain = load(Path(work, "dense"))
    plain.load_state_dict(tuned.state_dict(), strict=False)
    plain.save_pretrained(Path(work, "peer"))
    return {"seconds": seconds}


if __name__ == "__main__":
    chosen = {"storage": storage, "step": step, "autoround": autoround}[sys.argv[1]]
    print("\n" + json.dumps(chosen(*sys.argv[2:])))
