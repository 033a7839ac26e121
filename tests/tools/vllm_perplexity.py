"""Measures the perplexity of checkpoints in vLLM's CPU build.

    vllm_perplexity.py JOBS.json RESULTS.json

JOBS.json maps each job's name to {"model": a folder, "samples": lists of token ids}, and optionally
"engine": more arguments for vllm.LLM. As in `burnish eval`, each sample is a sequence of its own,
and every token but its first is predicted.

RESULTS.json maps each name to {"perplexity", "tokens", "kernels", "listening", "replaced"}, or to
{"error"}. On some processors, vLLM's int4 matrix multiplications are missing and its int8 one is
wrong. PyTorch's then takes their place, so that vLLM's loader and model still run, and "replaced"
lists the reasons.
"""

import json
import math
import multiprocessing
import os
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import psutil

# vLLM reads these when it is imported.
os.environ.update(
    VLLM_NO_USAGE_STATS="1",
    HF_HUB_OFFLINE="1",
    # Even with one rank, Gloo listens on a port. These two keep it on the loopback interface.
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    VLLM_ENABLE_V1_MULTIPROCESSING="0",
    VLLM_CPU_OMP_THREADS_BIND="nobind",
    OMP_NUM_THREADS="1",
    TORCHDYNAMO_DISABLE="1",
    # With AMX, vLLM would otherwise quantize the activations of W4A16 layers too.
    VLLM_CPU_INT4_W4A8="0",
)


import torch
import vllm.entrypoints.llm
import vllm.v1.worker.cpu_worker
from vllm import _custom_ops as ops
from vllm.model_executor.layers.fused_moe.experts import cpu_moe


def unpack(words):
    return (words[..., None] >> torch.arange(0, 32, 4) & 15).flatten(-2)


def replace_int4_kernel_if_missing(reasons):
    if hasattr(torch.ops._C, "cpu_gemm_wna16"):
        return

    def multiply(input, q_weight, scales, zeros, bias, **_):
        reasons.add("vLLM's int4 kernel is not built for processors without AVX-512")
        # vLLM has rearranged the codes to [outputs / 16, inputs, 16].
        codes = unpack(q_weight).unflatten(1, (-1, 16)).transpose(0, 1).flatten(1)
        groups = codes.unflatten(0, (len(scales), -1))
        zero_points = 8 if zeros is None else unpack(zeros)[:, None]
        weight = ((groups - zero_points) * scales[:, None]).flatten(0, 1)
        product = input.float() @ weight.float()
        return (product if bias is None else product + bias).to(input.dtype)

    ops.cpu_gemm_wna16 = multiply


def replace_expert_kernel_if_missing(reasons):
    if torch.cpu._is_amx_tile_supported():
        return

    def linear(x, words, scales):
        """`words` is [inputs / 8, outputs], and `scales` is [groups, outputs]."""
        groups = unpack(words.T).unflatten(1, (len(scales), -1))
        return x @ ((groups - 8) * scales.T[..., None].float()).flatten(1).T

    def multiply(output, x, w13, w2, weights, chosen, _, w13_scales, w2_scales, *__):
        reasons.add("vLLM's kernel for int4 experts needs AMX")
        total = torch.zeros(x.shape)
        for expert in chosen.unique():
            tokens, slots = torch.where(chosen == expert)
            gate, up = linear(x[tokens].float(), w13[expert], w13_scales[expert]).chunk(2, dim=1)
            result = linear(torch.nn.functional.silu(gate) * up, w2[expert], w2_scales[expert])
            total.index_add_(0, tokens, result * weights[tokens, slots, None])
        output.copy_(total)

    cpu_moe.CPUExpertsInt4._supports_current_device = staticmethod(lambda: True)
    cpu_moe.convert_weight_packed_scale_zp = lambda words, zeros, scales, _: (words, zeros, scales)
    cpu_moe.fused_experts_cpu = multiply


def replace_int8_kernel_if_wrong(reasons):
    codes, scales = torch.full((64, 64), 127, dtype=torch.int8), torch.ones(64, 1)
    product = torch.empty(64, 64)
    handler = ops.create_onednn_scaled_mm(codes.t(), scales, torch.float32, True, False)
    ops.onednn_scaled_mm(handler, codes, product, scales, None, None, None)
    found, exact = product[0, 0].item(), 64 * 127 * 127
    if found == exact:
        return

    def prepare(weight, weight_scales, *_):
        return SimpleNamespace(n=weight.shape[1], weight=weight * weight_scales.flatten())

    def multiply(handler, x, output, input_scale, input_zero_point, _, bias):
        assert input_zero_point is None
        reasons.add(
            "vLLM's int8 kernel saturates on this processor, as oneDNN does without VNNI: "
            f"it gives {found:.0f} for a dot product of {exact}"
        )
        product = x.float() @ handler.weight * input_scale
        return output.copy_(product if bias is None else product + bias)

    ops.create_onednn_scaled_mm, ops.onednn_scaled_mm = prepare, multiply


def kernels_of(model):
    """The class names of the kernels that run the quantized linear layers."""
    methods = [
        getattr(module, "scheme", None) or getattr(module, "quant_method", None)
        for module in model.modules()
    ]
    names = {
        type(member).__name__ for method in methods if method for member in vars(method).values()
    }
    return sorted(name for name in names if name.endswith("Kernel"))


def listening_addresses():
    sockets = psutil.Process().net_connections("inet")
    return sorted({socket.laddr.ip for socket in sockets if socket.status == psutil.CONN_LISTEN})


def measure(model, samples, engine=None):
    replaced = set()
    replace_int4_kernel_if_missing(replaced)
    replace_expert_kernel_if_missing(replaced)
    replace_int8_kernel_if_wrong(replaced)
    context = max(map(len, samples)) + 1
    llm = vllm.LLM(
        model,
        skip_tokenizer_init=True,
        enforce_eager=True,
        enable_prefix_caching=False,
        max_model_len=context,
        max_num_seqs=4,
        max_num_batched_tokens=4 * context,
        kv_cache_memory_bytes=64 << 20,
        gpu_memory_utilization=0.02,  # On the CPU, the share of all memory that must be free.
        **(engine or {}),
    )
    request = vllm.SamplingParams(max_tokens=1, prompt_logprobs=0, temperature=0, detokenize=False)
    outputs = llm.generate([vllm.TokensPrompt(prompt_token_ids=ids) for ids in samples], request)
    losses = [
        -output.prompt_logprobs[position][token].logprob
        for output in outputs
        for position, token in enumerate(output.prompt_token_ids)
        if position > 0
    ]
    return {
        "perplexity": math.exp(sum(losses) / len(losses)),
        "tokens": len(losses),
        "kernels": llm.apply_model(kernels_of)[0],
        "listening": listening_addresses(),
        "replaced": sorted(replaced),
    }


def main(jobs_path, results_path):
    # An engine cannot be shut down completely, so each gets a process. A fork inherits the imports,
    # which take longer than a small model does.
    results = {}
    for name, job in json.loads(Path(jobs_path).read_text()).items():
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
            try:
                results[name] = process.submit(measure, **job).result()
            except Exception:
                results[name] = {"error": traceback.format_exc()}
    Path(results_path).write_text(json.dumps(results))


if __name__ == "__main__":
    main(*sys.argv[1:])
