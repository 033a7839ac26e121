"""Hands an in-memory model or processor to the core, and loads the result back into the model."""

import json
import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from burnish._errors import Error, InputError
from burnish._host import NOTE, WARNING, Host
from burnish._output import CompressedModel, require_no_source, warn_of_upload

# The dtype and the `bit_sum` of each parameter, by name.
Sums = dict[str, tuple[Any, int | None]]


def origin_of(model: Any) -> str:
    """Returns the folder or hub id that `model` names or was loaded from, or "" if unknown."""
    if isinstance(model, str | os.PathLike):
        return os.fspath(model)
    return str(getattr(model, "name_or_path", ""))


def save_loaded(model: Any, parent: Path, host: Host) -> Path:
    """Saves a loaded model in a new folder, with the tokenizer and other files of its origin."""
    from huggingface_hub import try_to_load_from_cache

    from burnish import _core

    if getattr(model, "hf_quantizer", None) is not None:
        raise InputError("The loaded model is quantized. Pass its folder or hub id instead.")
    if isinstance(earlier := getattr(model, "burnish", None), CompressedModel):
        config = json.loads((earlier._intact_folder() / "config.json").read_text())
        if config.get("quantization_config", {}).get("config_groups"):
            raise InputError(
                "oneshot has quantized the loaded model already, and another run would save those "
                "layers dense. Load it again, and put all the modifiers in one recipe."
            )
    origin = origin_of(model)
    folder = parent / (Path(origin).name.strip(".") or "model")  # The report has this name.
    type(model).save_pretrained(model, folder)
    if not origin:
        return folder
    commit = getattr(model.config, "_commit_hash", None)
    try:
        _core.copy_side_files(host, origin, commit or "", folder)
    except Error:
        if os.path.isdir(origin):
            raise
        # Offline, the cache has what transformers fetched. A missing tokenizer is reported if text
        # needs one.
        with suppress(ValueError):
            cached = try_to_load_from_cache(origin, "config.json", revision=commit)
            if isinstance(cached, str):
                _core.copy_side_files(host, os.path.dirname(cached), "", folder)
    return folder


def save_processor(processor: Any, model: str, folder: Path) -> bool:
    """Saves the processor unless the model has an equivalent one. Returns whether it was saved."""

    def tokens_and_templates(each: Any) -> tuple[object, ...]:
        words = getattr(each, "tokenizer", each)
        if not hasattr(words, "get_vocab"):
            return ()
        return words.get_vocab(), words.special_tokens_map, words.chat_template, each.chat_template

    if not hasattr(processor, "save_pretrained"):
        return False
    with suppress(OSError, ValueError, TypeError):  # The model may have none.
        own = type(processor).from_pretrained(model)
        if tokens_and_templates(own) == tokens_and_templates(processor):
            return False
    processor.save_pretrained(folder)
    return True


def update_in_place(model: Any, dense: Path) -> None:
    """Loads the weights of a dense checkpoint into a loaded model of the same class."""
    fresh, report = type(model).from_pretrained(dense, dtype=model.dtype, output_loading_info=True)
    if missing := sorted(report["missing_keys"]):
        raise InputError(f"transformers does not find {missing[0]} among the decoded weights.")

    def layout(each: Any) -> dict[str, Any]:
        return {name: parameter.shape for name, parameter in each.named_parameters()}

    if layout(fresh) == layout(model) and not any(each.is_meta for each in model.parameters()):
        model.load_state_dict(fresh.state_dict())
        return
    # The structure has changed: experts were pruned, or the head is no longer tied.
    fresh.to(model.device if model.device.type != "meta" else "cpu").train(model.training)
    fresh.config.name_or_path = model.config.name_or_path
    for name, child in fresh.named_children():
        setattr(model, name, child)
    model.config = fresh.config


def bit_sum(values: Any, dtype: Any) -> int | None:
    """Returns a checksum of a parameter's bits in `dtype`, which is the same on any device."""
    import torch

    if values.is_meta:
        return None
    words = getattr(torch, f"int{8 * dtype.itemsize}")
    pieces = values.detach().flatten().split(1 << 20)
    return sum(int(piece.to(dtype).view(words).sum()) for piece in pieces)


def configs_of(model: Any) -> dict[str, Any]:
    configs = {"config.json": model.config}
    if generation := getattr(model, "generation_config", None):
        configs["generation_config.json"] = generation
    return {name: json.loads(each.to_json_string(use_diff=False)) for name, each in configs.items()}


def new_entries(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Returns the entries that differ in `new`. A change of `dtype` does not count as an edit."""
    return {
        key: new_entries(old[key], value)
        if key.endswith(("_config", "config.json")) and old.get(key) and isinstance(value, dict)
        else value
        for key, value in new.items()
        if value != old.get(key) and key != "dtype"
    }


def require_same_weights(model: Any, sums: Sums) -> None:
    """Raises InputError if a parameter has changed. Offloaded parameters cannot be checked."""
    now = dict(model.named_parameters())
    for name in sorted(now.keys() | sums.keys()):
        dtype, before = sums.get(name, (None, None))
        if (
            name not in now
            or dtype is None
            or (before is not None and bit_sum(now[name], dtype) not in (before, None))
        ):
            raise InputError(
                f"`{name}` has changed since oneshot, and the compressed checkpoint lacks that "
                "change. Pass save_compressed=False to save the model as it is now, or call "
                "model.burnish.save_pretrained for the checkpoint."
            )


def save_attached(
    model: Any,
    sums: Sums,
    configs: dict[str, Any],
    save_directory: str | os.PathLike[str],
    save_compressed: bool = True,
    **options: Any,
) -> None:
    """Replaces `save_pretrained`. `sums` and `configs` describe the model as `oneshot` left it."""
    from burnish import _core

    target = Path(save_directory)
    if save_compressed:
        with model.burnish._kept_on_error():
            require_same_weights(model, sums)
        model.burnish._save(target, new_entries(configs, configs_of(model)))
        warn_of_upload(options)
        return
    require_no_source(target, model.burnish._sources)
    with TemporaryDirectory(prefix="burnish-") as scratch:
        folder = Path(scratch, target.resolve().name)  # `push_to_hub` names the repository by it.
        type(model).save_pretrained(model, folder, **options)
        if not (folder / "config.json").exists():  # Only the main process saves.
            return
        if model.burnish.folder.is_dir():
            _core.copy_side_files(Host(WARNING), str(model.burnish.folder), "", folder)
        _core.copy_model(Host(NOTE), folder, target, "{}")


def attach(model: Any, compressed: CompressedModel) -> None:
    sums = {name: (x.dtype, bit_sum(x, x.dtype)) for name, x in model.named_parameters()}
    model.save_pretrained = partial(save_attached, model, sums, configs_of(model))
    model.burnish = compressed
