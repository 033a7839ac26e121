"""Converts parameters and options to the form that the core reads."""

import inspect
import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import torch

from burnish import _core

Named = tuple[str, torch.Tensor]
Filter = Callable[[str, torch.Tensor], bool]

VERBOSE = 15
LOGGER = logging.getLogger("burnish.sparse")


def log(level: int, message: str) -> None:
    """Logs a core message. At the verbose level, a group's parameter names replace their count."""
    severity = (VERBOSE, logging.INFO, logging.WARNING)[level]
    if severity != logging.INFO or not LOGGER.isEnabledFor(VERBOSE):
        LOGGER.log(severity, "%s", message)


def subclasses_by_name(base: Any, suffix: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for kind in base.__subclasses__():
        if not inspect.isabstract(kind):
            found[kind.__name__.lower().replace(suffix, "")] = kind
        found |= subclasses_by_name(kind, suffix)
    return found


class HyperParameterSchedule(ABC):
    """Base class of custom schedules.

    `{"type": "step", **arguments}` constructs the subclass named `Step` or `StepSchedule`.
    """

    @abstractmethod
    def __call__(self, step: int) -> float: ...


def describe(named: Iterable[Named]) -> list[_core.Parameter]:
    return [
        _core.Parameter(name, list(param.shape), bool(getattr(param, "requires_dense", False)))
        for name, param in named
    ]


def default_sparse_param_filter(name: str, param: torch.Tensor) -> bool:
    """True for a matrix, unless its name is that of an embedding, a norm, a head or a router."""
    return _core.default_filter(describe([(name, param)])[0])


def core_filter(named: list[Named], chosen: Filter | None) -> Callable[[_core.Parameter], bool]:
    params = dict(named)
    chosen = chosen or default_sparse_param_filter
    return lambda parameter: bool(chosen(parameter.name, params[parameter.name]))


class Encoder:
    """Encodes options as JSON, in which each function is replaced by a generated name."""

    def __init__(self) -> None:
        self.functions: dict[str, Callable[..., Any]] = {}

    def __call__(self, value: Any) -> str:
        return json.dumps(self._plain(value, None), ensure_ascii=False)

    def _plain(self, value: Any, key: Any) -> Any:
        if isinstance(value, Mapping):
            return {str(own): self._plain(entry, own) for own, entry in value.items()}
        if isinstance(value, list | tuple | range):
            return [self._plain(entry, None) for entry in value]
        if callable(value):
            name = f"{getattr(value, '__name__', type(value).__name__)} {len(self.functions) + 1}"
            self.functions[name] = value
            return name if key == "init_method" else {"type": name}
        return value.tolist() if hasattr(value, "tolist") else value

    def decode(self, text: str) -> Any:
        def restore(entry: dict[str, Any]) -> Any:
            if isinstance(name := entry.get("init_method"), str):
                entry["init_method"] = self.functions.get(name, name)
            return self.functions.get(str(entry.get("type")), entry)

        return json.loads(text, object_hook=restore)

    def schedules(self) -> dict[str, Callable[[str], Callable[[int], float]]]:
        def construct(text: str) -> Callable[[int], float]:
            arguments = json.loads(text)
            name = arguments.pop("type")
            schedule = self.functions.get(name) or classes[name](**arguments)
            return lambda step: float(schedule(torch.tensor(step)))

        classes = subclasses_by_name(HyperParameterSchedule, "schedule")
        return dict.fromkeys([*self.functions, *classes], construct)


def sparsity_param_groups(
    named_parameters: Iterable[Named],
    param_name_patterns: Any = None,
    sparse_param_filter: Filter | None = None,
) -> list[Any]:
    """Returns the selected `(name, param)` pairs.

    If `param_name_patterns` is a mapping, it returns each pattern's options and `params` instead.
    """
    named = list(named_parameters)
    encode = Encoder()
    groups = _core.select(
        encode(param_name_patterns), describe(named), core_filter(named, sparse_param_filter), log
    )
    if not isinstance(param_name_patterns, Mapping):
        return [named[index] for group in groups for index in group.parameters]
    return [
        {**encode.decode(group.options), "params": [named[index] for index in group.parameters]}
        for group in groups
    ]
