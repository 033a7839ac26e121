"""Lets vLLM build and load whole models without a GPU. Nothing can be multiplied.

The stand-ins are for the device, the process groups, the attention backends and compiled kernels.
None of them decides a name, a scheme or where a tensor goes.
"""

import functools
import importlib
import os
import re
import sys
import types
from pathlib import Path
from unittest import mock

os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")
os.environ.setdefault("HF_HUB_OFFLINE", "1")
sys.path.append(str(Path(__file__).parents[1] / "tools"))

import torch
import vllm.platforms
from vllm.platforms.interface import PlatformEnum
from vllm_load import Pretence, pretend_to_have_a_gpu


class PretenceError(Exception):
    """vLLM needed more of a GPU than is pretended here. It says nothing about the checkpoint."""


_NEEDS_A_GPU = re.compile(
    r"NVIDIA driver|libcuda|CUDA (driver|error|GPUs)|active drivers|Mock|_OpNamespace|NVML"
    r"|'(Group|WholePretence)' object|requires the CUDA|No module named"
    r"|cannot import name|_vllm_fa\d_C"
)


def is_pretence_failure(error):
    while error is not None:
        if isinstance(error, PretenceError) or _NEEDS_A_GPU.search(str(error)):
            return True
        error = error.__cause__ or error.__context__
    return False


class WholePretence(Pretence):
    @classmethod
    def get_attn_backend_cls(cls, selected_backend, attn_selector_config, **_):
        if not attn_selector_config.use_mla:
            return "vllm.v1.attention.backends.triton_attn.TritonAttentionBackend"
        return f"{__name__}.{'Sparse' if attn_selector_config.use_sparse else 'Dense'}Latent"

    @classmethod
    def get_mla_prefill_backend_cls(cls, *_, **__):
        return mock.MagicMock()

    @classmethod
    def num_compute_units(cls, device_id=0):
        return 132

    @classmethod
    def get_device_name(cls, device_id=0):
        return "Pretended GPU"

    @classmethod
    def get_device_total_memory(cls, device_id=0):
        return 80 << 30

    @classmethod
    def current_device(cls):
        return torch.device("cpu")

    @classmethod
    def is_pin_memory_available(cls):
        return False


class Group:
    """A process group of one."""

    world_size = 1
    rank = local_rank = rank_in_group = first_rank = last_rank = 0
    ranks = (0,)
    is_first_rank = is_last_rank = True
    device = torch.device("cpu")
    device_communicator = None
    device_group = cpu_group = types.SimpleNamespace(size=lambda: 1, rank=lambda: 0)


class OnTheCpu(torch.overrides.TorchFunctionMode):
    """Puts on the CPU what a constructor asks to have on the GPU."""

    def __torch_function__(self, function, kinds, arguments=(), options=None):
        options = options or {}
        device = options.get("device")
        if isinstance(device, int) or str(device).startswith("cuda"):
            options["device"] = "cpu"
        options.pop("pin_memory", None)
        return arguments[0] if function is torch.Tensor.cuda else function(*arguments, **options)


# The compiled library's answers to whether it has a kernel.
_CAPABILITIES = {
    "cutlass_group_gemm_supported": range(90, 110),
    "cutlass_scaled_mm_supports_fp8": range(89, 130),
    "cutlass_scaled_mm_supports_block_fp8": range(90, 130),
    "cutlass_scaled_mm_supports_fp4": range(100, 130),
}


class _Kernel:
    def __init__(self, name):
        self.name, self.default, self.out = name, self, self

    def __call__(self, *_, **__):
        if self.name in _CAPABILITIES:
            return Pretence.capability in _CAPABILITIES[self.name]
        raise PretenceError(f"vLLM ran the kernel {self.name}")


def _stand_in_for_kernels():
    namespace = type(torch.ops._C)
    find = namespace.__getattr__

    def find_or_pretend(self, name):
        try:
            return find(self, name)
        except AttributeError:
            if self.name not in ("_C", "_moe_C") or name.startswith("__"):
                raise
            # A module that is being imported would register what it finds with torch.
            if sys._getframe(1).f_code.co_name == "<module>" and _registers(sys._getframe(1)):
                raise
            return _Kernel(name)

    namespace.__getattr__ = find_or_pretend


def _registers(frame):
    return "register_fake" in frame.f_code.co_names


def _stand_in_for_latent_attention():
    from vllm.v1.attention.backends.mla.triton_mla import TritonMLABackend, TritonMLAImpl

    class Dense(TritonMLAImpl):
        def __init__(self, *arguments, **options):
            known = {
                key: value
                for key, value in options.items()
                if not re.search("indices|index_|sink", key)
            }
            super().__init__(*arguments, **known)

    class Sparse(Dense):
        is_sparse = True

    for name, kind in (("DenseLatent", Dense), ("SparseLatent", Sparse)):
        members = {
            "get_impl_cls": staticmethod(lambda kind=kind: kind),
            "is_sparse": classmethod(lambda _, kind=kind: kind is Sparse),
        }
        globals()[name] = type(name, (TritonMLABackend,), members)


@functools.cache
def start():
    """Call this before anything else of vLLM is imported."""
    vllm.platforms.current_platform = WholePretence()
    from vllm.distributed import parallel_state

    for group in ("_WORLD", "_TP", "_PP", "_DP", "_EP", "_PCP", "_DCP", "_ETP"):
        setattr(parallel_state, group, Group())
    for module in (
        "vllm.model_executor.model_loader",
        "vllm.model_executor.layers.attention",
        "vllm.model_executor.layers.mamba.ops.ssd_combined",  # On a GPU it needs a real Triton.
        "vllm.v1.attention.backends.triton_attn",
    ):
        importlib.import_module(module)
    _stand_in_for_latent_attention()
    pretend_to_have_a_gpu()
    _stand_in_for_kernels()
    from vllm.model_executor.custom_op import CustomOp
    from vllm.model_executor.layers.sparse_attn_indexer import SparseAttnIndexer
    from vllm.v1.attention.backends import fa_utils

    for name in (
        "compile_flash_attn_varlen_func_from_specs",
        "flash_attn_varlen_func",
        "get_scheduler_metadata",
        "reshape_and_cache_flash",
    ):
        vars(fa_utils).setdefault(name, _Kernel(name))
    CustomOp.dispatch_forward = lambda self, *_, **__: self.forward_native
    SparseAttnIndexer.__init__ = lambda self, *_, **__: torch.nn.Module.__init__(self)
    torch.cuda.Stream = torch.cuda.Event = torch.Event = mock.MagicMock
    torch.cuda.current_stream = mock.MagicMock
    torch.cuda.current_device = torch.accelerator.current_device_index = lambda: 0
    torch.cuda.get_device_capability = lambda *_: divmod(Pretence.capability, 10)


def be_a_gpu(capability):
    """With None, vLLM has no platform, as it must while it checks its config against one."""
    Pretence._enum = PlatformEnum.CUDA if capability else PlatformEnum.UNSPECIFIED
    Pretence.capability = capability or Pretence.capability
