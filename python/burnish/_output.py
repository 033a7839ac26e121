"""What `oneshot` gives back: a checkpoint, and perhaps a loaded model that follows it."""

import os
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from burnish._errors import InputError

PROCESSOR_PATTERNS = [
    "*token*",
    "vocab.*",
    "merges.txt",
    "tekken.json",
    "chat_template.*",
    "*processor_config.json",
]


@dataclass
class CompressedModel:
    """A checkpoint that `oneshot` wrote. Without `output_dir`, it goes with this object."""

    folder: Path
    input_bytes: int
    output_bytes: int
    calibration_tokens: int
    perplexity: float | None  # These two are None unless the run measured them.
    kl: float | None
    warnings: list[str]
    _scratch: object = field(default=None, repr=False)

    def save_pretrained(self, save_directory: str | os.PathLike[str], **ignored: Any) -> None:
        """Copies it, replacing the weights of any model that is there. The config comes last."""
        target = Path(save_directory)
        if target.resolve() == self.folder.resolve():
            return
        target.mkdir(parents=True, exist_ok=True)
        for pattern in (
            "config.json",
            "model.safetensors",
            "model.safetensors.index.json",
            "model-*-of-*.safetensors",
        ):
            for stale in target.glob(pattern):
                stale.unlink()
        skipped = shutil.ignore_patterns("checkpoint-*")
        shutil.copytree(
            self.folder,
            target,
            dirs_exist_ok=True,
            ignore=lambda at, names: (
                skipped(at, names) | ({"config.json"} if Path(at) == self.folder else set())
            ),
        )
        shutil.copy(self.folder / "config.json", target)


def save_loaded(model: Any, processor: Any, folder: Path) -> None:
    """With the processor's files from where the model came, or else with those of `processor`."""
    from huggingface_hub import snapshot_download

    if getattr(model, "hf_quantizer", None) is not None:
        raise InputError("The loaded model is quantized. Pass its folder or hub id instead.")
    type(model).save_pretrained(model, folder)
    origin = str(model.name_or_path)
    if origin and not Path(origin).is_dir():
        try:
            origin = snapshot_download(origin, allow_patterns=PROCESSOR_PATTERNS)
        except (OSError, ValueError):  # If text needs them, that is reported then.
            origin = ""
    files = {
        path
        for pattern in PROCESSOR_PATTERNS
        for path in Path(origin).glob(pattern)
        if origin and path.is_file()
    }
    for path in files:
        shutil.copyfile(path, folder / path.name)
    if processor is not None and not files:
        processor.save_pretrained(folder)


def update_in_place(model: Any, dense: Path) -> None:
    """Gives a loaded model the weights of a dense checkpoint of its own kind."""
    fresh, report = type(model).from_pretrained(dense, dtype=model.dtype, output_loading_info=True)
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"transformers does not find {missing[0]} among the decoded weights.")

    def layout(each: Any) -> dict[str, Any]:
        return {name: parameter.shape for name, parameter in each.named_parameters()}

    if layout(fresh) == layout(model) and not any(each.is_meta for each in model.parameters()):
        model.load_state_dict(fresh.state_dict())
        return
    # It has lost experts, or its head is no longer tied.
    fresh.to(model.device if model.device.type != "meta" else "cpu").train(model.training)
    fresh.config.name_or_path = model.config.name_or_path
    for name, child in fresh.named_children():
        setattr(model, name, child)
    model.config = fresh.config


def attach(model: Any, compressed: CompressedModel) -> None:
    def save_pretrained(
        save_directory: str | os.PathLike[str], save_compressed: bool = True, **options: Any
    ) -> None:
        if save_compressed:
            compressed.save_pretrained(save_directory)
        else:
            type(model).save_pretrained(model, save_directory, **options)

    model.save_pretrained = save_pretrained
    model.burnish = compressed
