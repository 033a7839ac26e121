"""Builds vLLM's whole model class for a checkpoint, runs its own loader, and says what it got.

A load changes the state of the model's classes, so give each architecture a fork (forks.py).
"""

import contextlib
import functools
import importlib
import json
import re
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import pretended_gpu
import torch
import transformers_loader
import vllm_weights
from pretended_gpu import PretenceError

_MARKER = 0x0F  # Every byte of an integer parameter, until it is loaded.
_KV_SCALE = re.compile(r"(^|\.)(q|k|v|prob)_(scale|zero_point)$")
_SHARED_WITH_MAIN_MODEL = re.compile(r"(embed_tokens|lm_head|shared_head\.head)$")  # In a draft.
_ACTIVATION_SCALE = re.compile(r"input_(global_scale|scale|zero_point)$")


@dataclass
class Question:
    """One call of the quantization config's `get_quant_method`."""

    prefix: str  # What the model passed as the layer's name.
    kind: str  # The layer's class.
    names: list[str] = field(default_factory=list)  # What is matched against `ignore`, in order.
    module: str | None = None  # The layer's name in the model, or None if it was thrown away.
    method: str | None = None  # The class of the chosen scheme or method.


@dataclass
class Loaded:
    model: torch.nn.Module
    config: (
        object  # The VllmConfig. Its quant_config has `ignore` and targets as vLLM renamed them.
    )
    unfilled: list[str]
    questions: list[Question]

    def weights(self) -> dict[str, torch.Tensor]:
        """Float32 values under the names of a dense load, without activation and KV scales."""
        return {
            f"{path}.{name}".lstrip("."): value
            for path, module in self.model.named_modules()
            for name, value in vllm_weights.decode(module).items()
            if not _KV_SCALE.search(name) and not _ACTIVATION_SCALE.search(name)
        }


def _poison(model):
    for parameter in model.parameters():
        if parameter.is_floating_point():
            parameter.data.fill_(float("nan"))
        elif parameter.dtype != torch.bool:
            parameter.data.fill_(int.from_bytes([_MARKER] * parameter.element_size()))


def _is_poisoned(tensor):
    if tensor.is_floating_point():
        return bool(tensor.float().isnan().any())
    marked = tensor.flatten() == int.from_bytes([_MARKER] * tensor.element_size())
    if tensor.element_size() == 1:  # A real byte may equal the marker, but not 16 in a row.
        marked = marked[: len(marked) // 16 * 16].view(-1, 16).all(1)
    return bool(marked.any())


def _is_optional(module, name):
    weights_only = getattr(getattr(module, "quant_method", None), "use_a16", False)
    if name in ("w13_weight_shape", "w2_weight_shape"):  # Nothing reads these.
        return True
    return _KV_SCALE.search(name) or (weights_only and _ACTIVATION_SCALE.search(name))


def _unfilled(model):
    return [
        f"{path}.{name}".lstrip(".")
        for path, module in model.named_modules()
        for name, parameter in module.named_parameters(recurse=False)
        if not _is_optional(module, name) and _is_poisoned(parameter.data)
    ]


def _names_tried(name, fused):
    """Asks vLLM's matcher which names it tries for a layer, with a pattern that matches none."""
    from vllm.model_executor.layers.quantization.compressed_tensors import utils

    tried = []
    spy = {"is_equal_or_regex_match": lambda value, *_, **__: tried.append(value)}
    with mock.patch.dict(utils.find_matching_patterns.__globals__, spy):
        utils.find_matching_patterns(name, [""], fused)
    return tried


@contextlib.contextmanager
def _recording(quantization, asked):
    """Appends a layer and its Question to `asked` for each call, and changes no answer."""
    kind = type(quantization)
    real_method = getattr(kind, "get_quant_method", None)
    real_scheme = getattr(kind, "get_scheme_dict", None)

    def get_quant_method(self, layer, prefix):
        question = Question(prefix, type(layer).__name__)
        asked.append((layer, question))
        method = real_method(self, layer, prefix)
        chosen = getattr(layer, "scheme", None) or method
        question.method = chosen and type(chosen).__name__
        return method

    def get_scheme_dict(self, layer, layer_name=None):
        if not asked or asked[-1][0] is not layer:
            asked.append((layer, Question(layer_name, type(layer).__name__)))
        if layer_name is not None:
            asked[-1][1].names += _names_tried(layer_name, self.packed_modules_mapping)
        return real_scheme(self, layer, layer_name)

    with contextlib.ExitStack() as stack:
        for spy in (get_quant_method, get_scheme_dict):
            if hasattr(kind, spy.__name__):
                stack.enter_context(mock.patch.object(kind, spy.__name__, spy))
        yield


def _import_model(folder):
    """Some models choose their code by the platform on import, so it must be a GPU then."""
    from vllm.model_executor.models.registry import ModelRegistry

    config = json.loads((Path(folder) / "config.json").read_text())
    for name in ModelRegistry.models.keys() & set(config.get("architectures") or ()):
        ModelRegistry.models[name].load_model_cls()


def _configure(folder, draft):
    from vllm import config

    pretended_gpu.be_a_gpu(None)
    model = config.ModelConfig(str(folder), skip_tokenizer_init=True, enforce_eager=True)
    parallel = config.ParallelConfig()
    speculation = None
    if draft:
        speculation = config.SpeculativeConfig(
            method="mtp",
            num_speculative_tokens=1,
            target_model_config=model,
            target_parallel_config=parallel,
        )
    return config.VllmConfig(
        model_config=model,
        parallel_config=parallel,
        speculative_config=speculation,
        device_config=config.DeviceConfig("cpu"),
        compilation_config=config.CompilationConfig(mode=0),
    )


def _load(folder, capability, draft):
    from vllm.config import set_current_vllm_config
    from vllm.model_executor.model_loader import get_model_loader
    from vllm.model_executor.model_loader.utils import initialize_model
    from vllm.utils.torch_utils import set_default_torch_dtype

    pretended_gpu.be_a_gpu(capability)
    _import_model(folder)
    config = _configure(folder, draft)
    model_config = config.speculative_config.draft_model_config if draft else config.model_config
    pretended_gpu.be_a_gpu(capability)
    asked = []
    with set_current_vllm_config(config), set_default_torch_dtype(model_config.dtype):
        if draft:  # The main model comes first, and renames things in the shared quant_config.
            with pretended_gpu.OnTheCpu():
                initialize_model(config)
            config = config.speculative_config.apply_draft_overrides(config)
        with _recording(config.quant_config, asked), pretended_gpu.OnTheCpu():
            model = initialize_model(config, model_config=model_config)
        _poison(model)
        get_model_loader(config.load_config).load_weights(model, model_config)
    paths = {id(module): path for path, module in model.named_modules()}
    for layer, question in asked:
        question.module = paths.get(id(layer))
    for path, module in list(model.named_modules()) if draft else ():
        if _SHARED_WITH_MAIN_MODEL.search(path):
            module._parameters.clear()
    return Loaded(model, config, _unfilled(model), [question for _, question in asked])


@functools.cache
def _start():
    pretended_gpu.start()
    from vllm.model_executor.models import nano_nemotron_vl, registry
    from vllm.model_executor.models.transformers.multimodal import MultiModalProcessingInfo

    # vLLM asks the checkpoint's processor, and the tiny checkpoints have none.
    MultiModalProcessingInfo._get_supported_modalities = lambda self: ["image"]
    nano_nemotron_vl.cached_tokenizer_from_config = lambda _: mock.Mock(encode=lambda *_, **__: [0])
    # vLLM inspects a class in a new interpreter, and caches the answer by a hash of its source.
    registry._LazyRegisteredModel.inspect_model_cls = lambda self: (
        registry._ModelInfo.from_model_cls(self.load_model_cls())
    )


def prepare(folders=()) -> None:
    """Imports what loading these folders needs. Call it once, before forking."""
    _start()
    for module in (
        "vllm.model_executor.models.expert_substitution",
        "vllm.v1.executor",
    ):
        importlib.import_module(module)
    transformers_loader.prepare(folders)  # vLLM runs many architectures with transformers' code.
    for folder in folders:
        with contextlib.suppress(Exception):  # `load` raises it again.
            _import_model(folder)


def load(folder, capability=90, draft=False) -> Loaded:
    """Raises what vLLM raises, or PretenceError if the pretended GPU is at fault.

    With `draft`, it loads the model for multi-token prediction, as speculative decoding does.
    That model's embeddings and head are left out, since vLLM gives it those of the main model.
    """
    _start()
    try:
        return _load(folder, capability, draft)
    except Exception as error:
        if pretended_gpu.is_pretence_failure(error):
            raise PretenceError(f"{type(error).__name__}: {error}") from error
        raise
