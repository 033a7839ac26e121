"""Loads a checkpoint with transformers' plain `from_pretrained`, and says what it got."""

import contextlib
import importlib
import json
import os
from dataclasses import dataclass
from pathlib import Path

os.environ.setdefault("HF_HUB_OFFLINE", "1")
os.environ.setdefault("HF_DEACTIVATE_ASYNC_LOAD", "1")

import torch
import transformers

_QUANTIZATION = tuple(
    f"{tensor}_{part}"
    for tensor in ("weight", "input", "output")
    for part in ("scale", "zero_point", "global_scale", "shape", "g_idx")
)


def _stack_llama4_experts(weights, path, count):
    """transformers splits them for a quantized load, and stacks them for a dense one."""
    gate, up, down = (
        torch.stack([weights.pop(f"{path}.{at}.{part}_proj.weight").T for at in range(count)])
        for part in ("gate", "up", "down")
    )
    weights[f"{path}.gate_up_proj"] = torch.cat([gate, up], -1)
    weights[f"{path}.down_proj"] = down


@dataclass
class Loaded:
    model: torch.nn.Module
    missing: list[str]
    unexpected: list[str]
    mismatched: list[str]

    def outputs(self) -> torch.Tensor:
        """The logits, or the last hidden states, for seeded inputs. Images are not given."""
        model = getattr(self.model, "thinker", self.model)
        generator = torch.Generator().manual_seed(0)
        ids = torch.randint(5, 100, (1, 12), generator=generator)
        inputs = {"input_ids": ids}
        if model.config.model_type == "whisper":
            shape = (1, model.config.num_mel_bins, 2 * model.config.max_source_positions)
            inputs = {"input_features": torch.randn(shape, generator=generator).bfloat16()}
        if model.config.is_encoder_decoder:
            inputs["decoder_input_ids"] = ids
        with torch.no_grad():
            result = model(**inputs, use_cache=False)
        return (result["logits"] if "logits" in result else result[0]).float()

    def weights(self) -> dict[str, torch.Tensor]:
        """Float values under the names of a dense load. This decompresses the model in place."""
        if hasattr(self.model, "ct_decompress_hook"):  # The first forward pass would do the same.
            self.model.hf_quantizer.compressor.decompress_model(self.model)
        weights = {
            name: tensor.float()
            for name, tensor in self.model.state_dict().items()
            if name.rpartition(".")[2] not in _QUANTIZATION
        }
        for path, module in self.model.named_modules():
            if type(module).__name__ == "SequentialLlama4TextExperts":
                _stack_llama4_experts(weights, path, len(module))
        return weights


def _model_class(folder):
    config = json.loads((Path(folder) / "config.json").read_text())
    if kind := getattr(transformers, config["architectures"][0], None):
        return kind
    # The name is that of the publisher's own code.
    if "vision_config" in config:
        return transformers.AutoModelForImageTextToText
    return transformers.AutoModelForCausalLM


def prepare(folders=()) -> None:
    """Imports what loading these folders needs. Call it once, before forking."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for module in (
        "compressed_tensors",
        "transformers.modeling_utils",
        "transformers.integrations.compressed_tensors",
        "transformers.models.auto.modeling_auto",
    ):
        importlib.import_module(module)
    importlib.import_module("transformers.conversion_mapping").get_checkpoint_conversion_mapping("")
    for folder in folders:
        with contextlib.suppress(Exception):  # `load` raises it again.
            _model_class(folder)


def load(folder, dequantize=False) -> Loaded:
    """Raises what transformers raises, which includes its refusal of mismatched shapes."""
    options = {}
    if dequantize:
        options["quantization_config"] = transformers.CompressedTensorsConfig(dequantize=True)
    model, report = _model_class(folder).from_pretrained(
        folder, dtype=torch.bfloat16, output_loading_info=True, **options
    )
    return Loaded(
        model,
        missing=sorted(report["missing_keys"]),
        unexpected=sorted(report["unexpected_keys"]),
        mismatched=sorted(entry[0] for entry in report["mismatched_keys"]),
    )
