"""The modifier classes that make up a recipe. They only hold fields, which the core checks."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any

from typing_extensions import dataclass_transform

Selectors = str | Sequence[str]


class QuantizationType(str, Enum):
    INT = "int"
    FLOAT = "float"


class QuantizationStrategy(str, Enum):
    TENSOR = "tensor"
    CHANNEL = "channel"
    GROUP = "group"
    BLOCK = "block"
    TOKEN = "token"
    TENSOR_GROUP = "tensor_group"
    ATTN_HEAD = "attn_head"


class Omitted:
    """The default of every field. Reading a field that was not given raises AttributeError."""

    def __get__(self, instance: object, owner: type) -> Any:
        raise AttributeError(f"This field of {owner.__name__} was not given.")


OMITTED: Any = Omitted()


@dataclass_transform(kw_only_default=True, eq_default=False)
class Fields:
    """Holds only the fields that were given, because an omitted field can differ from None.

    A subclass declares its fields for type checkers, as a dataclass does.
    """

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in vars(self).items())})"


class Modifier(Fields):
    """One step of a recipe; see docs/recipes.md."""


class QuantizationArgs(Fields):
    num_bits: int = OMITTED
    type: str = OMITTED
    symmetric: bool = OMITTED
    strategy: str | None = OMITTED
    group_size: int | None = OMITTED
    block_structure: Sequence[int] | str | None = OMITTED
    dynamic: bool | str = OMITTED
    actorder: bool | str | None = OMITTED
    scale_dtype: object = OMITTED
    zp_dtype: object = OMITTED
    observer: str | None = OMITTED
    observer_kwargs: Mapping[str, Any] = OMITTED


Args = QuantizationArgs | Mapping[str, Any] | None


class QuantizationScheme(Fields):
    targets: Selectors = OMITTED
    weights: Args = OMITTED
    input_activations: Args = OMITTED
    output_activations: Args = OMITTED
    format: str | None = OMITTED


class Targeted(Modifier):
    targets: Selectors = OMITTED
    ignore: Selectors = OMITTED


class Quantizing(Targeted):
    scheme: str | Mapping[str, Selectors] | None = OMITTED
    config_groups: Mapping[str, QuantizationScheme | Mapping[str, Any] | Selectors] | None = OMITTED
    kv_cache_scheme: Args = OMITTED
    weight_observer: str | None = OMITTED
    input_observer: str | None = OMITTED
    output_observer: str | None = OMITTED
    bypass_divisibility_checks: bool = OMITTED


class QuantizationModifier(Quantizing):
    """Quantizes with round-to-nearest."""


class SearchModifier(Quantizing):
    """Quantizes with the method `search`; see docs/methods.md."""


class RefineModifier(Quantizing):
    """Quantizes with the method `refine`; see docs/methods.md."""


class DistillModifier(Quantizing):
    """Quantizes with the method `distill`; see docs/methods.md."""


class GPTQModifier(Quantizing):
    dampening_frac: float = OMITTED
    block_size: int = OMITTED
    actorder: bool | str | None = OMITTED
    sequential_targets: Selectors | None = OMITTED
    offload_hessians: bool = OMITTED


class AutoRoundModifier(Quantizing):
    iters: int = OMITTED
    batch_size: int = OMITTED
    lr: float | None = OMITTED


class AWQMapping(Fields):
    def __init__(self, smooth_layer: str, balance_layers: Sequence[str], **fields: str) -> None:
        super().__init__(smooth_layer=smooth_layer, balance_layers=balance_layers, **fields)


class AWQModifier(Quantizing):
    mappings: Sequence[AWQMapping | Mapping[str, Any]] | None = OMITTED
    duo_scaling: bool | str = OMITTED
    n_grid: int = OMITTED


class SmoothQuantModifier(Modifier):
    smoothing_strength: float = OMITTED
    algorithm: str = OMITTED
    mappings: Sequence[Sequence[Selectors]] | None = OMITTED
    ignore: Selectors = OMITTED


class LogarithmicEqualizationModifier(SmoothQuantModifier):
    pass


class Rotating(Targeted):
    rotations: Sequence[str] = OMITTED
    transform_type: str = OMITTED
    transform_block_size: int | None = OMITTED
    precision: object = OMITTED


class SpinQuantModifier(Rotating):
    """Applies SpinQuant's rotations."""


class QuIPModifier(Rotating):
    """Applies QuIP's rotations."""


class Pruning(Targeted):
    sparsity: float | Sequence[float] | Mapping[str, float] = OMITTED
    mask_structure: str = OMITTED
    sparsity_profile: str | None = OMITTED
    owl_m: float | None = OMITTED
    owl_lmbda: float | None = OMITTED


class WandaPruningModifier(Pruning):
    """Prunes with Wanda."""


class RefinePruningModifier(Pruning):
    """Prunes with the method `refine`; see docs/sparsity.md."""


class SparseGPTModifier(Pruning):
    block_size: int = OMITTED
    dampening_frac: float = OMITTED
    preserve_sparsity_mask: bool = OMITTED


class Scheduled(Targeted):
    start: float = OMITTED
    end: float = OMITTED
    update: float = OMITTED


class MagnitudePruningModifier(Scheduled):
    init_sparsity: float = OMITTED
    final_sparsity: float = OMITTED
    mask_structure: str = OMITTED
    update_scheduler: str = OMITTED
    scheduler_args: Mapping[str, Any] = OMITTED


class ConstantPruningModifier(Scheduled):
    """Keeps the zeros of a pruned model during training."""


class OutputDistillationModifier(Modifier):
    targets: Selectors = OMITTED
    comparison: str = OMITTED
    comparison_args: Mapping[str, Any] = OMITTED
    orig_scale: float = OMITTED
    distill_scale: float = OMITTED
    start: float = OMITTED
    end: float = OMITTED


class REAPPruningModifier(Modifier):
    sparsity: float = OMITTED
    ignore: Selectors = OMITTED
    report_path: str | None = OMITTED


class SparseStorageModifier(Targeted):
    format: str = OMITTED
