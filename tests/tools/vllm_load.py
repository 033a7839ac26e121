"""Loads checkpoints' linear layers into vLLM's own, and prints the verdicts as one line of JSON.

Usage: vllm_load.py CAPABILITY,... RANKS,... FOLDER...

Run it with a Python that has vLLM. It needs no GPU: vLLM is told that it has one of each compute
capability in turn, and is the last rank of each tensor-parallel size. It parses each config,
chooses a scheme and a kernel for each fused layer, creates its parameters, and loads the tensors
into them. Experts are only created. Nothing is multiplied.
"""

import itertools
import json
import sys
from pathlib import Path
from unittest import mock

import torch
import vllm.platforms
from safetensors.torch import load_file
from vllm.platforms.interface import DeviceCapability, Platform, PlatformEnum

FUSED = {"qkv_proj": ["q_proj", "k_proj", "v_proj"], "gate_up_proj": ["gate_proj", "up_proj"]}


class Pretence(Platform):
    """Until the imports are done it is no platform, since those would look for a driver."""

    _enum = PlatformEnum.UNSPECIFIED
    device_type = "cpu"
    capability = 90

    @classmethod
    def get_device_capability(cls, device_id=0):
        return DeviceCapability(*divmod(cls.capability, 10))


def pretend_to_have_a_gpu():
    """With the libraries and the compiler of vLLM's own image."""
    from vllm.model_executor.layers.quantization import get_quantization_config

    for method in ("compressed-tensors", "awq", "gptq", "fp8"):
        get_quantization_config(method)
    Pretence._enum = PlatformEnum.CUDA

    class From:
        def __init__(self, capability):
            self.capability = capability

        def __bool__(self):
            return Pretence.capability >= self.capability

    answers = {
        "cutlass_fp8_supported": lambda: bool(From(89)),
        "CUTLASS_BLOCK_FP8_SUPPORTED": From(90),
        "cutlass_fp4_supported": lambda: bool(From(100)),
        "is_deep_gemm_supported": lambda: bool(From(90)),
        "is_flashinfer_fp8_blockscale_gemm_supported": lambda: Pretence.capability == 90,
        "_import_b12x_blockscaled": lambda: None,
        # These two would load Humming, which needs a driver. By default neither rules a kernel out.
        "_check_activation_fallback": lambda *_: None,
        "quant_key_to_input_schema": lambda *_: None,
    }
    for library in ("humming", "flashinfer", "flashinfer_cutedsl", "flashinfer_bf16_fp4"):
        answers[f"has_{library}"] = lambda: True
    for name, module in list(sys.modules.items()):
        if not name.startswith("vllm."):
            continue
        for key in answers.keys() & vars(module).keys():
            setattr(module, key, answers[key])
        for kind in list(vars(module).values()):
            if isinstance(kind, type) and kind.__name__.endswith("LinearKernel"):
                kind.__init__ = lambda self, config, *_, **__: setattr(self, "config", config)
                kind.input_quant_key = lambda self: None


def first_block(config, quantization):
    """Each layer of a Llama's first block, and the shard that each of its parts fills."""
    from vllm.model_executor.layers import linear

    width, inner = config["hidden_size"], config["intermediate_size"]
    heads = config["head_dim"], config["num_attention_heads"], config["num_key_value_heads"]
    for name, kind, sizes, shards in [
        ("self_attn.qkv_proj", linear.QKVParallelLinear, (width, *heads), "qkv"),
        ("self_attn.o_proj", linear.RowParallelLinear, (heads[0] * heads[1], width), [None]),
        ("mlp.gate_up_proj", linear.MergedColumnParallelLinear, (width, [inner, inner]), [0, 1]),
        ("mlp.down_proj", linear.RowParallelLinear, (inner, width), [None]),
    ]:
        if name.startswith("mlp") and "moe_intermediate_size" in config:
            continue
        prefix = f"model.layers.0.{name}"
        parent, leaf = prefix.rsplit(".", 1)
        parts = [f"{parent}.{part}" for part in FUSED.get(leaf, [leaf])]
        layer = kind(*sizes, bias=False, quant_config=quantization, prefix=prefix)
        yield layer, dict(zip(parts, shards, strict=True))


def build_experts(config, quantization, settings):
    """Those of a Qwen3's first block. Their tensors are not loaded. Returns how many layers."""
    from vllm.model_executor.layers.fused_moe import FusedMoEFactory

    count = config.get("num_experts") or config["num_local_experts"]
    settings.compilation_config.static_forward_context.clear()
    FusedMoEFactory(
        num_experts=count,
        top_k=config["num_experts_per_tok"],
        hidden_size=config["hidden_size"],
        intermediate_size=config["moe_intermediate_size"],
        quant_config=quantization,
        prefix="model.layers.0.mlp.experts",
    )
    return 3 * count


def load(folder, tensors, settings):
    from vllm.model_executor.layers.quantization import get_quantization_config

    config = json.loads((folder / "config.json").read_text())
    section = config["quantization_config"]
    quantization = get_quantization_config(section["quant_method"]).from_config(section)
    quantization.packed_modules_mapping = FUSED
    quantization.maybe_update_config(str(folder))
    if Pretence.capability < quantization.get_min_capability():
        raise ValueError("The GPU is too old for this method")
    half = Pretence.capability < 80 or config["dtype"] == "float16"
    settings.model_config.dtype = torch.float16 if half else torch.bfloat16
    torch.set_default_dtype(settings.model_config.dtype)
    verdict = {"schemes": [], "kernels": []}
    for layer, shards in first_block(config, quantization):
        parameters = dict(layer.named_parameters())
        parameters.pop("w_zp", None)  # Marlin's placeholder.
        if empty := [suffix for suffix in parameters if parameters[suffix].numel() == 0]:
            raise ValueError(f"This rank has no room for any of {empty}")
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
        scheme = getattr(layer, "scheme", layer.quant_method)
        verdict["schemes"].append(type(scheme).__name__)
        kinds = (type(value).__name__ for value in vars(scheme).values())
        verdict["kernels"] += [kind for kind in kinds if kind.endswith("Kernel")] * len(shards)
    if "moe_intermediate_size" in config:
        verdict["kernels"] += ["fused MoE"] * build_experts(config, quantization, settings)
    return verdict


def main():
    vllm.platforms.current_platform = Pretence()
    from vllm.config import VllmConfig, set_current_vllm_config
    from vllm.config.device import DeviceConfig
    from vllm.distributed import parallel_state

    settings = VllmConfig(device_config=DeviceConfig("cpu"))
    settings.model_config = mock.MagicMock(
        is_moe=False, quantization_config=None, hf_config=object(), hf_text_config=object()
    )
    for group in ("_DP", "_PCP", "_EP", "_PP", "_DCP"):
        setattr(parallel_state, group, mock.Mock(world_size=1, rank_in_group=0))
    pretend_to_have_a_gpu()
    capabilities, sizes = ([int(word) for word in text.split(",")] for text in sys.argv[1:3])
    verdicts = {}
    with set_current_vllm_config(settings):
        for folder in map(Path, sys.argv[3:]):
            tensors = load_file(folder / "model.safetensors")
            for Pretence.capability, size in itertools.product(capabilities, sizes):
                parallel_state._TP = mock.Mock(world_size=size, rank_in_group=size - 1)
                try:
                    verdict = load(folder, tensors, settings)
                except Exception as error:
                    verdict = {"error": f"{type(error).__name__}: {error}"}
                verdicts[f"{folder.name} {Pretence.capability} {size}"] = verdict
    print("\n" + json.dumps(verdicts))


if __name__ == "__main__":
    main()
