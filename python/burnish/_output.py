"""What `oneshot` gives back: a checkpoint, and perhaps a loaded model that follows it."""

import json
import os
import shutil
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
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


def stamp_of(folder: Path) -> dict[str, tuple[int, int]]:
    return {
        path.name: (path.stat().st_size, path.stat().st_mtime_ns)
        for path in folder.glob("model*.safetensors")
    }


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

    def __post_init__(self) -> None:
        self._stamp = stamp_of(self.folder)

    def _intact_folder(self) -> Path:
        if stamp_of(self.folder) != self._stamp:
            raise InputError(
                f"{self.folder} no longer holds what oneshot wrote there. Run it again, with an "
                "output_dir of its own."
            )
        return self.folder

    def save_pretrained(self, save_directory: str | os.PathLike[str], **ignored: Any) -> None:
        """Copies it, replacing the weights of any model that is there. The config comes last."""
        target = Path(save_directory)
        if target.resolve() == self._intact_folder().resolve():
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
    if isinstance(earlier := getattr(model, "burnish", None), CompressedModel):
        config = json.loads((earlier._intact_folder() / "config.json").read_text())
        if config.get("quantization_config", {}).get("config_groups"):
            raise InputError(
                "oneshot has quantized the loaded model already, and another run would save those "
                "layers dense. Load it again, and put all the modifiers in one recipe."
            )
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


def keep_edits(processor: Any, folder: Path) -> bool:
    """Saves it over the folder's own if its tokens or templates differ. Says whether they do."""

    def essence(each: Any) -> tuple[object, ...]:
        words = getattr(each, "tokenizer", each)
        return words.get_vocab(), words.special_tokens_map, words.chat_template, each.chat_template

    if not hasattr(getattr(processor, "tokenizer", processor), "get_vocab"):
        return False
    with suppress(OSError, ValueError):  # The folder may have none.
        if essence(type(processor).from_pretrained(folder)) == essence(processor):
            return False
    # transformers no longer writes these, but would read them first.
    stale = ["special_tokens_map.json", "added_tokens.json"]
    for name in stale + (["chat_template.json"] if hasattr(processor, "tokenizer") else []):
        (folder / name).unlink(missing_ok=True)
    processor.save_pretrained(folder)
    return True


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


def save_attached(
    model: Any, save_directory: str | os.PathLike[str], save_compressed: bool = True, **options: Any
) -> None:
    if save_compressed:
        model.burnish.save_pretrained(save_directory)
    else:
        type(model).save_pretrained(model, save_directory, **options)


def attach(model: Any, compressed: CompressedModel) -> None:
    model.save_pretrained = partial(save_attached, model)
    model.burnish = compressed
