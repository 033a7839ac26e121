"""Loads checkpoints' linear layers into vLLM's own, and prints the verdicts as one line of JSON.

Run it with a Python that has vLLM. It needs no GPU: vLLM is told that it has an H100, parses each
config, chooses a scheme for each fused layer, creates its parameters, and loads the tensors into
them. Only the choice of a kernel is left out, and nothing is multiplied.
"""

import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

import torch
from safetensors.torch import load_file
from vllm.config import VllmConfig, set_current_vllm_config
from vllm.config.device import DeviceConfig
from vllm.distributed import init_distributed_environment, initialize_model_parallel
from vllm.model_executor.layers import linear
from vllm.model_executor.layers.quantization import get_quantization_config
from vllm.platforms import current_platform
from vllm.platforms.interface import DeviceCapability

FUSED = {"qkv_proj": ["q_proj", "k_proj", "v_proj"], "gate_up_proj": ["gate_proj", "up_proj"]}


def first_block(config, quantization):
    """Each layer of a Llama's first block, and the shard that each of its parts fills."""
    width, inner = config["hidden_size"], config["intermediate_size"]
    heads = config["head_dim"], config["num_attention_heads"], config["num_key_value_heads"]
    for name, kind, sizes, shards in [
        ("self_attn.qkv_proj", linear.QKVParallelLinear, (width, *heads), "qkv"),
        ("self_attn.o_proj", linear.RowParallelLinear, (heads[0] * heads[1], width), [None]),
        ("mlp.gate_up_proj", linear.MergedColumnParallelLinear, (width, [inner, inner]), [0, 1]),
        ("mlp.down_proj", linear.RowParallelLinear, (inner, width), [None]),
    ]:
        prefix = f"model.layers.0.{name}"
        parent, leaf = prefix.rsplit(".", 1)
        parts = [f"{parent}.{part}" for part in FUSED.get(leaf, [leaf])]
        layer = kind(*sizes, bias=False, quant_config=quantization, prefix=prefix)
        yield layer, dict(zip(parts, shards, strict=True))


def load(folder):
    config = json.loads((folder / "config.json").read_text())
    section = config["quantization_config"]
    quantization = get_quantization_config(section["quant_method"]).from_config(section)
    quantization.packed_modules_mapping = FUSED
    quantization.maybe_update_config(str(folder))
    tensors = load_file(folder / "model.safetensors")
    torch.set_default_dtype(getattr(torch, config["dtype"]))
    schemes = []
    for layer, shards in first_block(config, quantization):
        parameters = dict(layer.named_parameters())
        for part, shard in shards.items():
            for name in (name for name in tensors if name.startswith(f"{part}.")):
                suffix = name.removeprefix(f"{part}.")
                if suffix == "g_idx" and suffix not in parameters:
                    continue  # As vLLM's own loader does.
                parameter = parameters[suffix]
                where = [] if shard is None else [shard]
                parameter.weight_loader(parameter, tensors[name], *where)
            if missing := [suffix for suffix in parameters if f"{part}.{suffix}" not in tensors]:
                raise KeyError(f"{part} has no {missing}")
        schemes.append(type(getattr(layer, "scheme", layer.quant_method)).__name__)
    return schemes


def pretend_to_have_a_gpu():
    capability = staticmethod(lambda *_, **__: DeviceCapability(9, 0))
    type(current_platform).get_device_capability = capability
    for method in ("compressed-tensors", "awq", "gptq"):
        get_quantization_config(method)
    for name, module in list(sys.modules.items()):
        if name.startswith("vllm.model_executor.layers.quantization"):
            for function in vars(module):
                if function.startswith(("init_", "choose_")) and function.endswith("_kernel"):
                    setattr(module, function, lambda *_, **__: mock.MagicMock(__name__="kernel"))


def main():
    pretend_to_have_a_gpu()
    settings = VllmConfig(device_config=DeviceConfig("cpu"))
    settings.model_config = mock.MagicMock(dtype=torch.bfloat16, is_moe=False)
    verdicts = {}
    with set_current_vllm_config(settings), tempfile.TemporaryDirectory() as scratch:
        init_distributed_environment(1, 0, f"file://{scratch}/store", 0, "gloo")
        initialize_model_parallel()
        for folder in map(Path, sys.argv[1:]):
            try:
                verdicts[folder.name] = {"schemes": load(folder)}
            except Exception as error:
                verdicts[folder.name] = {"error": f"{type(error).__name__}: {error}"}
    print("\n" + json.dumps(verdicts))


if __name__ == "__main__":
    main()
