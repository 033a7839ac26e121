"""The steps of streaming.py that need torch. Each runs as a process of its own."""

import json
import sys
import time
from pathlib import Path

import torch
from safetensors.torch import save_file

WIDTH, INNER, KEYS, VOCABULARY = 2048, 8192, 512, 4096
BLOCKS_A_SHARD = 8  # About 1 GB.
LAYERS = {
    "self_attn.q_proj": (WIDTH, WIDTH),
    "self_attn.k_proj": (KEYS, WIDTH),
    "self_attn.v_proj": (KEYS, WIDTH),
    "self_attn.o_proj": (WIDTH, WIDTH),
    "mlp.gate_proj": (INNER, WIDTH),
    "mlp.up_proj": (INNER, WIDTH),
    "mlp.down_proj": (WIDTH, INNER),
    "input_layernorm": (WIDTH,),
    "post_attention_layernorm": (WIDTH,),
}
OTHERS = {
    "model.embed_tokens": (VOCABULARY, WIDTH),
    "lm_head": (VOCABULARY, WIDTH),
    "model.norm": (WIDTH,),
}


def random_weights(shapes: dict[str, tuple[int, ...]]) -> dict[str, torch.Tensor]:
    return {f"{name}.weight": (0.02 * torch.randn(shapes[name])).bfloat16() for name in shapes}


def prepare(folder: Path, shards: str) -> None:
    folder.mkdir()
    block = random_weights(LAYERS)
    places: dict[str, str] = {}
    for shard in range(int(shards)):
        tensors = random_weights(OTHERS) if shard == 0 else {}
        for index in range(shard * BLOCKS_A_SHARD, (shard + 1) * BLOCKS_A_SHARD):
            tensors |= {f"model.layers.{index}.{name}": block[name].clone() for name in block}
        file = f"model-{shard + 1:05}-of-{int(shards):05}.safetensors"
        save_file(tensors, folder / file, {"format": "pt"})
        places |= dict.fromkeys(tensors, file)
    index_text = json.dumps({"metadata": {}, "weight_map": places})
    (folder / "model.safetensors.index.json").write_text(index_text)
    config = {"model_type": "llama", "dtype": "bfloat16", "vocab_size": VOCABULARY}
    config |= {"hidden_size": WIDTH, "intermediate_size": INNER}
    config |= {"num_attention_heads": 32, "num_key_value_heads": 8}
    config |= {"num_hidden_layers": int(shards) * BLOCKS_A_SHARD}
    (folder / "config.json").write_text(json.dumps(config))


def compress(folder: Path, output: str, scheme: str) -> None:
    from llmcompressor import model_free_ptq

    start = time.perf_counter()
    model_free_ptq(folder, output, scheme, ignore=["lm_head", "model.embed_tokens"], device="cpu")
    print("\n" + json.dumps({"seconds": time.perf_counter() - start}))


if __name__ == "__main__":
    {"prepare": prepare, "compress": compress}[sys.argv[1]](Path(sys.argv[2]), *sys.argv[3:])
