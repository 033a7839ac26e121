"""Converts a recipe, in any form that a script gives, to the path or text that the core reads."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from enum import Enum
from pathlib import Path
from typing import Any

from burnish._errors import InputError, listed, reason
from burnish._modifiers import Fields


def plain(value: Any) -> Any:
    """Converts to plain YAML values, including llm-compressor's and compressed-tensors' objects."""
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, Fields) or dataclasses.is_dataclass(value):
        return plain(vars(value))
    if hasattr(value, "model_fields_set"):
        return {name: plain(getattr(value, name)) for name in sorted(value.model_fields_set)}
    if isinstance(value, Mapping):
        return {str(key): plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple | set):
        return [plain(item) for item in value]
    if hasattr(value, "item"):  # A NumPy scalar.
        return value.item()
    return value if isinstance(value, str | int | float | None) else str(value)


def text_of(recipe: Any) -> str:
    import yaml

    if isinstance(recipe, str | os.PathLike):
        return os.fspath(recipe)
    if not isinstance(recipe, Mapping):
        groups: list[dict[str, Any]] = [{}]
        is_list = isinstance(recipe, list | tuple)
        for modifier in recipe if is_list else getattr(recipe, "modifiers", [recipe]):
            name = type(modifier).__name__
            if not name.endswith("Modifier"):
                raise InputError(f"The recipe holds a {name}; expected a modifier, a path or YAML.")
            if name in groups[-1]:  # A modifier's name can repeat only in another group.
                groups.append({})
            groups[-1][name] = modifier
        names = ["default", *(f"group_{i}" for i in range(1, len(groups)))]
        stage = {f"{name}_modifiers": group for name, group in zip(names, groups, strict=True)}
        recipe = {"default_stage": stage}
    text: str = yaml.safe_dump(plain(recipe), sort_keys=False)
    return text


def recipe_text(
    recipe: Any, stage: str | None, arguments: Sequence[str] | Mapping[str, Any] | None
) -> str:
    """Returns the recipe with only the stages that start with `stage`, and `arguments` set."""
    import yaml

    text = text_of(recipe)
    if not stage and not arguments:
        return text
    if not isinstance(arguments, Mapping):
        arguments = dict(each.partition("=")[::2] for each in arguments or ())
    try:
        # Work on YAML nodes, since loading the values would turn `2:4` into a number.
        is_path = "\n" not in text and not text.startswith("{")
        documents = yaml.compose_all(Path(text).read_bytes() if is_path else text, yaml.SafeLoader)
        document = next(documents, None)
        values = {k.strip(): yaml.compose(str(v), yaml.SafeLoader) for k, v in arguments.items()}
    except (OSError, yaml.YAMLError, RecursionError) as error:
        raise InputError(f"The recipe cannot be read: {reason(error)}.") from error
    members = document.value if isinstance(document, yaml.MappingNode) else []
    stages = [key.value for key, value in members if isinstance(value, yaml.MappingNode)]
    if stage and not any(name.startswith(stage) for name in stages):
        raise InputError(f"The recipe has no stage `{stage}`, but {listed(stages)}.")
    if unknown := sorted(values.keys() - {key.value for key, _ in members}):
        raise InputError(
            f"recipe_args sets {listed(unknown)}, which the recipe does not have at its top."
        )
    kept = [
        (key, values.get(key.value, value))
        for key, value in members
        if key.value not in stages or key.value.startswith(stage or "")
    ]
    chosen: str = yaml.serialize(yaml.MappingNode("tag:yaml.org,2002:map", kept))
    return chosen
