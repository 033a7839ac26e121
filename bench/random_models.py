"""Random BF16 Llamas, Mixtrals and token ids, written with the standard library alone."""

import json
import math
import os
import random
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

# Each shape has the hidden size, intermediate size, attention heads, KV heads and vocabulary size.
SHAPES = {
    "tiny": (128, 256, 4, 2, 256),
    "small": (512, 1536, 8, 2, 4096),
    "135m": (576, 1536, 9, 3, 4096),
    "8b block": (4096, 14336, 32, 8, 4096),
    "8b": (4096, 14336, 32, 8, 128256),
    "70b": (8192, 28672, 64, 8, 128256),
    "30b experts": (2048, 768, 16, 4, 4096),
}
# The numbers of experts per block and per token are those of Qwen3-30B-A3B.
EXPERTS = {"30b experts": (128, 8)}
PIECE_BYTES = 8 << 20
ONE = b"\x80\x3f"


def random_weights(count: int, source: random.Random) -> bytes:
    """Returns BF16 values with a roughly normal distribution and a deviation of about 0.02."""
    # The high byte has the sign and most of the exponent.
    highs = [struct.pack("<f", source.gauss(0, 0.015))[3] for _ in range(128)]
    values = bytearray(source.randbytes(2 * count))
    values[1::2] = values[1::2].translate(bytes(highs + [high ^ 0x80 for high in highs]))
    return bytes(values)


def tensor_shapes(shape: str, blocks: int) -> dict[str, list[int]]:
    width, hidden, heads, kv_heads, vocabulary = SHAPES[shape]
    keys = width // heads * kv_heads
    block = {
        "input_layernorm": [width],
        "self_attn.q_proj": [width, width],
        "self_attn.k_proj": [keys, width],
        "self_attn.v_proj": [keys, width],
        "self_attn.o_proj": [width, width],
        "post_attention_layernorm": [width],
    }
    up, down = [hidden, width], [width, hidden]
    if shape in EXPERTS:
        count = EXPERTS[shape][0]
        block["block_sparse_moe.gate"] = [count, width]
        block |= {
            f"block_sparse_moe.experts.{i}.{name}": size
            for i in range(count)
            for name, size in (("w1", up), ("w3", up), ("w2", down))
        }
    else:
        block |= {"mlp.gate_proj": up, "mlp.up_proj": up, "mlp.down_proj": down}
    ends = {
        "model.embed_tokens": [vocabulary, width],
        "model.norm": [width],
        "lm_head": [vocabulary, width],
    }
    return ends | {
        f"model.layers.{i}.{name}": size for i in range(blocks) for name, size in block.items()
    }


def write_model(folder: Path, shape: str, blocks: int, hollow: bool = False) -> Path:
    """Writes a model whose matrices are slices of one random pool, so only the disk limits speed.

    A `hollow` model is a sparse file with only a header, and takes no disk space.
    """
    width, hidden, heads, kv_heads, vocabulary = SHAPES[shape]
    folder.mkdir()
    config = {
        "architectures": ["LlamaForCausalLM"],
        "model_type": "llama",
        "dtype": "bfloat16",
        "hidden_size": width,
        "intermediate_size": hidden,
        "num_hidden_layers": blocks,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "vocab_size": vocabulary,
        "max_position_embeddings": 8192,
        "rope_theta": 500000.0,
        "tie_word_embeddings": False,
        "bos_token_id": 1,
    }
    if shape in EXPERTS:
        config |= {"architectures": ["MixtralForCausalLM"], "model_type": "mixtral"}
        config["num_local_experts"], config["num_experts_per_tok"] = EXPERTS[shape]
    (folder / "config.json").write_text(json.dumps(config))

    source = random.Random(0)
    pool = memoryview(random_weights(4 * PIECE_BYTES, source))
    header: dict[str, object] = {"__metadata__": {"format": "pt"}}
    pieces: list[tuple[bytes | memoryview, int]] = []
    end = 0
    for name, size in tensor_shapes(shape, blocks).items():
        begin, end = end, end + 2 * math.prod(size)
        header[f"{name}.weight"] = {"dtype": "BF16", "shape": size, "data_offsets": [begin, end]}
        for offset in () if hollow else range(begin, end, PIECE_BYTES):
            start = 2 * source.randrange(3 * PIECE_BYTES)
            window = pool[start : start + min(PIECE_BYTES, end - offset)]
            pieces.append((ONE * width if len(size) == 1 else window, offset))
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with (
        (folder / "model.safetensors").open("wb", buffering=0) as file,
        ThreadPoolExecutor() as threads,
    ):
        first = file.write(struct.pack("<Q", len(text)) + text)
        file.truncate(first + end)
        list(
            threads.map(lambda piece: os.pwrite(file.fileno(), piece[0], first + piece[1]), pieces)
        )
    return folder


def write_ids(path: Path, shape: str, rows: int, length: int, seed: int = 0) -> Path:
    source = random.Random(seed)
    ids = range(SHAPES[shape][-1])
    path.write_text(
        "\n".join(json.dumps({"input_ids": source.choices(ids, k=length)}) for _ in range(rows))
    )
    return path
