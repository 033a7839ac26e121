"""Tiny random BF16 checkpoints of many architectures, laid out as the published ones are."""

import json
import os
import zlib
from pathlib import Path

import published
import torch
import transformers
from catalog import ENCODERS, OVERRIDES
from safetensors.torch import load_file, save_file
from tiny_configs import tiny_config
from transformers.models.auto import modeling_auto

_HEADS = {
    "base": ["MODEL"],
    "classifier": ["MODEL_FOR_SEQUENCE_CLASSIFICATION"],
    "tokens": ["MODEL_FOR_TOKEN_CLASSIFICATION"],
    "questions": ["MODEL_FOR_QUESTION_ANSWERING"],
    "masked": ["MODEL_FOR_MASKED_LM"],
}
_GENERATORS = [
    "MODEL_FOR_MULTIMODAL_LM",
    "MODEL_FOR_SPEECH_SEQ_2_SEQ",
    "MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM",
    "MODEL_FOR_CAUSAL_LM",
]


def names() -> list[str]:
    return sorted(OVERRIDES)


def _model_class(model_type, variant):
    usual = ["MODEL"] if model_type in ENCODERS else _GENERATORS
    for head in _HEADS.get(variant, usual):
        if name := getattr(modeling_auto, f"{head}_MAPPING_NAMES").get(model_type):
            return getattr(transformers, name)
    raise KeyError(f"transformers has no class for {model_type} with this head")


def _randomize(model):
    """Vectors stay near their initial values, since some must be positive or close to one."""
    for tensor in model.state_dict().values():
        if not tensor.is_floating_point():
            continue
        tensor.nan_to_num_(posinf=10, neginf=-10)  # Gemma 4's bounds for clipping.
        noise = torch.randn(tensor.shape)
        tensor.copy_(noise * 0.05 if tensor.ndim > 1 else tensor + noise * 0.1)


def save(name: str, folder) -> None:
    """Writes config.json and model.safetensors. The same name always gives the same tensors."""
    folder = Path(folder)
    model_type, _, variant = name.partition(":")
    torch.manual_seed(zlib.crc32(name.encode()))
    config = tiny_config(model_type, OVERRIDES[name])
    model = _model_class(model_type, variant)._from_config(config, dtype=torch.bfloat16)
    _randomize(model)
    model.save_pretrained(folder)
    (folder / "generation_config.json").unlink(missing_ok=True)
    settings = json.loads((folder / "config.json").read_text())
    tensors = {key: value.clone() for key, value in load_file(folder / "model.safetensors").items()}
    tensors = published.adapt(name, settings, tensors)
    tensors = {key: value.contiguous() for key, value in tensors.items()}
    save_file(tensors, folder / "model.safetensors", metadata={"format": "pt"})
    for path, content in ({"config.json": settings} | published.other_files(name)).items():
        (folder / path).parent.mkdir(exist_ok=True)
        (folder / path).write_text(json.dumps(content, indent=2) + "\n")


def cached(name: str) -> Path:
    """The folder of a checkpoint under build/, which is saved anew when its recipe has changed."""
    here = Path(__file__).parent
    recipes = [here / f"{each}.py" for each in ("catalog", "published", "tiny_configs")]
    stamp = zlib.crc32(b"".join(path.read_bytes() for path in recipes))
    folder = here.parents[1] / f"build/architectures/{transformers.__version__}-{stamp:08x}" / name
    if not folder.exists():
        partial = folder.with_name(f".{name}.{os.getpid()}")
        save(name, partial)
        partial.rename(folder)
    return folder
