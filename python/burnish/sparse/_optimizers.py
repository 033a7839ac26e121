"""Applies the core's masks to weights, gradients and an optimizer's state."""

import inspect
import json
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import torch

from burnish import _core
from burnish.sparse._options import (
    Encoder,
    Filter,
    Named,
    core_filter,
    default_sparse_param_filter,
    describe,
    log,
    subclasses_by_name,
)
from burnish.sparse._tensors import as_floats, as_mask, mask_like


class DynamicSparsityOptimizer(ABC):
    """Base class of custom algorithms.

    The type "mine" selects the subclass named `Mine` or `MineSparsityOptimizer`.
    """

    @abstractmethod
    def update_mask(
        self, p: torch.Tensor, mask: torch.Tensor, sparsity: float, group: dict[str, Any]
    ) -> torch.Tensor:
        """Returns the new mask. `group` has the options, and an override may omit it."""


def _seeded(config: Any) -> Any:
    """Adds a seed that follows `torch.manual_seed`, unless the config has its own."""
    if isinstance(config, list | tuple):
        return [_seeded(entry) for entry in config]
    if isinstance(config, int | float):
        config = {"sparsity": config}
    return {"seed": torch.initial_seed() % 2**63, **config} if config else config


class SparsityOptimizer:
    """Holds the masks, in `state[param]["mask"]`, and masks each gradient as it arrives."""

    def __init__(self, config: Any, named: list[Named], sparse_param_filter: Filter | None) -> None:
        self._named, self._indices = named, {name: i for i, (name, _) in enumerate(named)}
        self._optimizers: list[torch.optim.Optimizer] = []
        self._algorithms: dict[str, DynamicSparsityOptimizer] = {}
        self._dense_gradients: dict[int, torch.Tensor] = {}
        encode = Encoder()
        text = encode(_seeded(config))
        # The garbage collector cannot see into the core or a tensor's hooks, so they get a weak
        # reference to this object.
        this = weakref.proxy(self)
        kinds = subclasses_by_name(DynamicSparsityOptimizer, "sparsityoptimizer")
        algorithms = {
            name: _core.Algorithm(partial(SparsityOptimizer._call_algorithm, this, kind), False)
            for name, kind in kinds.items()
        }
        init_methods = {
            name: partial(SparsityOptimizer._call_init_method, this, function)
            for name, function in encode.functions.items()
        }
        extensions = _core.Extensions(
            core_filter(named, sparse_param_filter), algorithms, init_methods, encode.schedules()
        )
        self._core = _core.Sparsifier(text, describe(named), extensions, log)
        self.param_groups: list[dict[str, Any]] = []
        self.state: dict[torch.Tensor, dict[str, torch.Tensor]] = {}
        self._group_of: dict[int, dict[str, Any]] = {}
        for group in self._core.groups():
            options = encode.decode(group.options)
            options["param_names"] = [named[index][0] for index in group.parameters]
            options["params"] = [named[index][1] for index in group.parameters]
            self.param_groups.append(options)
            self._group_of |= dict.fromkeys(group.parameters, options)
        for index, param in self._masked():
            self.state[param] = {"mask": torch.ones_like(param, dtype=torch.bool)}
            if param.requires_grad:
                mask_gradient = partial(SparsityOptimizer._mask_gradient, this, index)
                hook = param.register_hook(mask_gradient)  # type: ignore[no-untyped-call]
                weakref.finalize(self, hook.remove)
        whole = {index: param.detach().to("cpu", copy=True) for index, param in self._masked()}
        self._update_masks()
        # Keep the pruned weights until the first step, since `load_state_dict` may bring other
        # masks.
        self._removed = {
            index: (param._version, whole.pop(index)[~self._mask_of(param).cpu()])
            for index, param in self._masked()
        }

    def _masked(self) -> Iterator[tuple[int, torch.Tensor]]:
        return ((index, self._named[index][1]) for index in self._group_of)

    def _mask_of(self, param: torch.Tensor) -> torch.Tensor:
        """Returns a parameter's mask, moved to the parameter's current device."""
        state = self.state[param]
        state["mask"] = state["mask"].to(param.device)
        return state["mask"]

    def _call_algorithm(self, kind: Any, request: _core.MaskRequest) -> _core.Array:
        index = self._indices[request.name]
        param = self._named[index][1]
        if kind.__name__ not in self._algorithms:
            self._algorithms[kind.__name__] = kind()
        update = self._algorithms[kind.__name__].update_mask
        mask = mask_like(request.mask, param)
        arguments: Any = (param, mask, request.sparsity, self._group_of[index])
        return as_mask(update(*arguments[: len(inspect.signature(update).parameters)]))

    def _call_init_method(
        self, function: Callable[..., torch.Tensor], request: _core.MaskRequest
    ) -> _core.Array:
        param = self._named[self._indices[request.name]][1]
        return as_mask(function(param, request.sparsity, None, param.device))

    def _mask_gradient(self, index: int, gradient: torch.Tensor) -> torch.Tensor:
        if self._core.needs_gradient(index):
            # The model's own `zero_grad` starts a new sum too, as does a step that overflowed.
            earlier = self._dense_gradients.get(index)
            if earlier is not None and self._named[index][1].grad is not None:
                earlier = earlier.where(earlier.isfinite().all(), 0)
                self._dense_gradients[index] = gradient.detach() + earlier
            else:
                self._dense_gradients[index] = gradient.detach().clone()
        return torch.where(self._mask_of(self._named[index][1]), gradient, 0)

    @torch.no_grad()
    def _update_masks(self) -> None:
        due = [
            (index, param)
            for index, param in self._masked()
            if self._core.is_due(index) and (self._core.step() == 0 or param.grad is not None)
        ]
        for index, param in due:
            dense = self._dense_gradients.get(index)
            gradient = _core.Array() if dense is None else as_floats(dense)
            mask = self._core.next_mask(
                index, as_floats(param), as_mask(self._mask_of(param)), gradient
            )
            self.state[param]["mask"] = mask_like(mask, param)
        if due:
            self.apply_sparsity()

    def _mask_weights(self, *_: object) -> None:
        # Write through `data`, or autograd would see an in-place change after an earlier forward
        # pass.
        for _index, param in self._masked():
            param.data.masked_fill_(~self._mask_of(param), 0)

    @torch.no_grad()
    def apply_sparsity(self) -> None:
        """Sets the pruned weights, and their state in the managed optimizers, to zero."""
        for _index, param in self._masked():
            pruned = ~self._mask_of(param)
            param.data.masked_fill_(pruned, 0)
            for optimizer in self._optimizers:
                names = getattr(optimizer, "state_names_to_sparsify", None)
                for name, value in optimizer.state.get(param, {}).items():
                    named = names is None or name in (names() if callable(names) else names)
                    if named and torch.is_tensor(value) and value.shape == param.shape:
                        value.masked_fill_(pruned, 0)

    def hook_module(self, module: torch.nn.Module) -> None:
        """Masks the weights before each forward pass of `module`."""
        hook = module.register_forward_pre_hook(_WeakHook(self._mask_weights))
        weakref.finalize(self, hook.remove)

    def manage_optimizer_state_sparsity(self, optimizer: torch.optim.Optimizer) -> None:
        self._optimizers.append(optimizer)
        self.apply_sparsity()

    def step(self) -> None:
        """Updates and applies the masks. Call it after each step of the real optimizer."""
        self._removed.clear()
        self.apply_sparsity()
        self._core.advance()
        self._update_masks()
        self._dense_gradients.clear()

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._dense_gradients.clear()

    def sparsities(self) -> dict[str, tuple[float, float]]:
        """Returns the target and the actual sparsity of each masked parameter."""
        return {
            name: (self._core.target(i), 1 - int(self.state[param]["mask"].sum()) / param.numel())
            for i, group in enumerate(self.param_groups)
            for name, param in zip(group["param_names"], group["params"], strict=True)
        }

    def state_dict(self) -> dict[str, Any]:
        masks = {self._named[i][0]: dict(self.state[param]) for i, param in self._masked()}
        return {"state": masks, **json.loads(self._core.state())}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        self._core.restore(json.dumps({k: v for k, v in state_dict.items() if k != "state"}))
        for index, param in self._masked():
            version, removed = self._removed.pop(index, (None, None))
            if removed is not None and version == param._version:
                param.data[~self._mask_of(param)] = removed.to(param.device)
            mask = state_dict["state"][self._named[index][0]]["mask"]
            self.state[param]["mask"] = mask.to(param.device, torch.bool).reshape(param.shape)
        self.apply_sparsity()


class _WeakHook:
    """A weakly bound hook. A deep or pickled copy of the module gets a hook that does nothing."""

    def __init__(self, method: Callable[..., None] | None = None) -> None:
        self._method = weakref.WeakMethod(method) if method else lambda: None

    def __call__(self, *arguments: object) -> None:
        if method := self._method():
            method(*arguments)

    def __reduce__(self) -> tuple[type, tuple[()]]:
        return _WeakHook, ()


class SparsityWrapper(torch.optim.Optimizer):
    """Wraps `optimizer`, and steps `sparsity` after each of its steps."""

    def __init__(self, optimizer: torch.optim.Optimizer, sparsity: SparsityOptimizer) -> None:
        self.optimizer, self.sparsity = optimizer, sparsity
        sparsity.manage_optimizer_state_sparsity(optimizer)

    def __getattr__(self, name: str) -> Any:
        # A GradScaler that saw this attribute would rely on `step` to skip a non-finite gradient.
        if name in ("optimizer", "_step_supports_amp_scaling"):
            raise AttributeError(name)
        return getattr(self.optimizer, name)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("param_groups", "defaults", "state"):
            return setattr(self.optimizer, name, value)
        return super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError("A sparsity wrapper cannot be copied or pickled. Save its `state_dict()`.")

    def step(self, closure: Any = None) -> Any:
        loss = self.optimizer.step(closure) if closure else self.optimizer.step()
        self.sparsity.step()
        return loss

    def zero_grad(self, set_to_none: bool = True) -> None:
        self.optimizer.zero_grad(set_to_none)
        self.sparsity.zero_grad(set_to_none)

    def state_dict(self) -> dict[str, Any]:
        return {**self.optimizer.state_dict(), "sparsity": self.sparsity.state_dict()}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if "sparsity" not in state_dict:
            raise ValueError("The state has no `sparsity`. Load it before wrapping the optimizer.")
        self.optimizer.load_state_dict({k: v for k, v in state_dict.items() if k != "sparsity"})
        self.sparsity.load_state_dict(state_dict["sparsity"])


def configure_sparsity_optimizer(
    sparsity_type: Any = None,
    named_parameters: Iterable[Named] = (),
    param_name_patterns: Any = None,
    sparse_param_filter: Filter | None = None,
    **options: Any,
) -> SparsityOptimizer:
    """Returns a `SparsityOptimizer` for the named parameters.

    `sparsity_type` is an algorithm's name, or a whole `sparsity:` block. A bad config raises
    ValueError.
    """
    given = {"param_name_patterns": param_name_patterns} if param_name_patterns is not None else {}
    if isinstance(sparsity_type, str):
        config = {"type": sparsity_type, **given, **options}
    elif sparsity_type is None or isinstance(sparsity_type, Mapping):
        config = {**(sparsity_type or {}), **given, **options}
    elif given or options:
        raise ValueError("A number or a list is the whole config, and takes no other options.")
    else:
        config = sparsity_type
    return SparsityOptimizer(config, list(named_parameters), sparse_param_filter)


def configure_sparsity_wrapper(
    model: torch.nn.Module,
    optimizer: torch.optim.Optimizer,
    sparsity_type: Any = None,
    param_name_patterns: Any = None,
    sparse_param_filter: Filter | None = None,
    **options: Any,
) -> SparsityWrapper:
    """Sets up sparse training for a whole model. Use the result in place of `optimizer`.

    The other arguments are those of `configure_sparsity_optimizer`.
    """

    def parameters_of(chosen: Callable[[torch.nn.Module], bool]) -> set[int]:
        return {id(p) for module in model.modules() if chosen(module) for p in module.parameters()}

    def by_default(name: str, param: torch.Tensor) -> bool:
        return id(param) not in tables and default_sparse_param_filter(name, param)

    tables = parameters_of(
        lambda module: isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag)
    )
    dense = parameters_of(lambda module: getattr(module, "requires_dense", False))
    named = [(name, param) for name, param in model.named_parameters() if id(param) not in dense]
    sparsity = configure_sparsity_optimizer(
        sparsity_type, named, param_name_patterns, sparse_param_filter or by_default, **options
    )
    sparsity.hook_module(model)
    return SparsityWrapper(optimizer, sparsity)
