"""Splits a loaded peft model into a base model and an adapter, for the core to merge.

The adapter's layers sit inside the transformers model, whether that model is wrapped in a
`PeftModel` or got them from its own `load_adapter`. So these functions work on the transformers
model.
"""

import copy
import json
import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from burnish._errors import InputError

# These attributes mark a model with adapters. With the second, save_pretrained saves only adapters.
ADAPTER_ATTRIBUTES = ("peft_config", "_hf_peft_config_loaded")


def possible_bases(folder: Path) -> list[Path]:
    """Returns where the core looks for the base model, if the folder holds an adapter."""
    with suppress(OSError, ValueError, LookupError, TypeError):  # The core reports a bad config.
        name = json.loads((folder / "adapter_config.json").read_bytes())["base_model_name_or_path"]
        return [Path(name).absolute(), folder / name] if name else []
    return []


def unwrap(model: Any) -> Any:
    """Returns the transformers model inside peft's wrappers, or any other object unchanged."""
    if "peft" not in sys.modules:
        return model
    import peft
    from peft.tuners.tuners_utils import BaseTuner

    if isinstance(model, peft.PeftModel | peft.PeftMixedModel):
        for config in model.peft_config.values():
            require_lora(config)
        model = model.base_model
    return model.model if isinstance(model, BaseTuner) else model


def require_lora(config: Any) -> None:
    if config.peft_type != "LORA":
        raise InputError(
            f"The loaded model has a {config.peft_type.value} adapter, and only LORA adapters can "
            "be merged. If peft's merge_and_unload() can merge it, pass the result of that."
        )


def wrapped_modules(parent: Any) -> Iterator[tuple[Any, str, Any, Any]]:
    """Yields the parent, name, wrapper and original of each module that peft has wrapped."""
    from peft.tuners.tuners_utils import BaseTunerLayer
    from peft.utils import AuxiliaryTrainingWrapper

    for name, child in list(parent.named_children()):
        original = child.original_module if isinstance(child, AuxiliaryTrainingWrapper) else child
        if isinstance(original, BaseTunerLayer):
            original = original.get_base_layer()
        if original is not child:
            yield parent, name, child, original
        yield from wrapped_modules(original)


def has_adapter(model: Any) -> bool:
    return "peft" in sys.modules and hasattr(model, "modules") and any(wrapped_modules(model))


def active_adapter(model: Any) -> str:
    """Returns the active adapter's name.

    Raises InputError unless the model computes what its base and that adapter's config describe.
    """
    from peft.tuners.tuners_utils import BaseTunerLayer

    layers = [each for each in model.modules() if isinstance(each, BaseTunerLayer)]
    if any(layer.merged for layer in layers):
        raise InputError(
            "The loaded model's adapter is merged already, but still attached. Call "
            "unmerge_adapter() first, or pass the result of merge_and_unload()."
        )
    names = {
        name for layer in layers if not layer.disable_adapters for name in layer.active_adapters
    }
    if len(names) != 1:
        raise InputError(
            f"The loaded model has {len(names)} active adapters; expected one. Choose it with "
            "set_adapter(), or combine several with add_weighted_adapter(). To compress the base "
            "model alone, pass the result of unload()."
        )
    name: str = names.pop()
    require_lora(model.peft_config[name])
    for layer in layers:
        if name not in getattr(layer, "scaling", {}):
            continue
        divisor = math.sqrt(layer.r[name]) if layer.use_rslora[name] else layer.r[name]
        if not math.isclose(layer.scaling[name], layer.lora_alpha[name] / divisor):
            raise InputError(
                "The loaded model's adapter was rescaled after it was made, and its config does "
                "not say so. Pass the result of merge_and_unload()."
            )
    return name


def save_adapter(model: Any, folder: Path) -> list[str]:
    """Saves the active adapter for the current base weights. Returns the other adapters' names."""
    from peft import get_peft_model_state_dict
    from safetensors.torch import save_file

    if getattr(model, "hf_quantizer", None) is not None:
        raise InputError(
            "The loaded model's base is quantized, as in QLoRA, and an adapter can only be merged "
            "into dense weights. Save the adapter, and call oneshot(DENSE_BASE, adapter=FOLDER)."
        )
    name = active_adapter(model)
    config = copy.deepcopy(model.peft_config[name])
    # Methods such as PiSSA have already changed the loaded base weights, which are what is saved.
    config.init_lora_weights = True
    config.save_pretrained(folder)
    tensors = get_peft_model_state_dict(model, adapter_name=name, save_embedding_layers=False)
    # Tied tensors share their memory, which safetensors does not allow.
    copies = {key: x.detach().to("cpu", copy=True).contiguous() for key, x in tensors.items()}
    save_file(copies, folder / "adapter_model.safetensors")
    return sorted(set(model.peft_config) - {name})


@contextmanager
def adapters_removed(model: Any, permanently: bool = False) -> Iterator[None]:
    """Strips a model's adapters. They are restored unless `permanently`, and on any error."""
    if not has_adapter(model):
        yield
        return
    wrapped = list(wrapped_modules(model))
    for parent, name, _, original in wrapped:
        setattr(parent, name, original)
    marks = {name: vars(model).pop(name) for name in ADAPTER_ATTRIBUTES if name in vars(model)}
    if marks.get("_hf_peft_config_loaded"):
        # `load_adapter` leaves the adapter's renamings here, which saving would reverse.
        marks["_weight_conversions"] = vars(model).pop("_weight_conversions", None)
    restores = True
    try:
        yield
        restores = not permanently
    finally:
        if restores:
            for parent, name, wrapper, _ in wrapped:
                setattr(parent, name, wrapper)
            vars(model).update(marks)
