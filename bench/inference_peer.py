"""The steps of inference.py that need torch. Each runs as a process of its own."""

import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
from recipes_peer import read_rows
from safetensors.numpy import load_file
from transformers import AutoModelForCausalLM


def gguf(work: str) -> dict[str, Any]:
    """Writes a GGUF Llama for timing only: it has no tokenizer, and q and k are not permuted."""
    from gguf import MODEL_ARCH, GGUFWriter, get_tensor_name_map

    config = json.loads(Path(work, "dense", "config.json").read_text())
    writer = GGUFWriter(Path(work, "dense.gguf"), "llama")
    writer.add_vocab_size(config["vocab_size"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_tokenizer_model("none")
    names = get_tensor_name_map(MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, values in load_file(Path(work, "dense", "model.safetensors")).items():
        writer.add_tensor(names.get_name(name, [".weight"]), values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {}


@torch.no_grad()
def evaluate(folder: str, ids: str) -> dict[str, Any]:
    """Evaluates the model in its default type. The time includes loading, but not imports."""
    start = time.perf_counter()
    model = AutoModelForCausalLM.from_pretrained(folder)
    losses = [model(row, labels=row).loss for row in torch.tensor(read_rows(Path(ids))).split(1)]
    perplexity = torch.stack(losses).mean().exp().item()
    return {"seconds": time.perf_counter() - start, "perplexity": perplexity}


if __name__ == "__main__":
    print("\n" + json.dumps({"gguf": gguf, "evaluate": evaluate}[sys.argv[1]](*sys.argv[2:])))
