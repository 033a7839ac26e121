"""The modifier classes that make up a recipe. They only hold fields, which the core checks."""

from collections.abc import Mapping, Sequence
from enum import Enum
from typing import Any, TypedDict

from typing_extensions import Unpack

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


class Fields:
    """Holds only the fields that were given, because an omitted field can differ from None."""

    def __init__(self, **fields: object) -> None:
        vars(self).update(fields)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{k}={v!r}' for k, v in vars(self).items())})"


class Modifier(Fields):
    """One step of a recipe; see docs/recipes.md."""


class ArgsFields(TypedDict, total=False):
    num_bits: int
    type: str
    symmetric: bool
    strategy: str | None
    group_size: int | None
    block_structure: Sequence[int] | str | None
    dynamic: bool | str
    actorder: bool | str | None
    scale_dtype: object
    zp_dtype: object
    observer: str | None
    observer_kwargs: Mapping[str, Any]


class QuantizationArgs(Fields):
    def __init__(self, **fields: Unpack[ArgsFields]) -> None:
        super().__init__(**fields)


Args = QuantizationArgs | Mapping[str, Any] | None


class SchemeFields(TypedDict, total=False):
    targets: Selectors
    weights: Args
    input_activations: Args
    output_activations: Args
    format: str | None


class QuantizationScheme(Fields):
    def __init__(self, **fields: Unpack[SchemeFields]) -> None:
        super().__init__(**fields)


class Targeted(TypedDict, total=False):
    targets: Selectors
    ignore: Selectors


class Quantizing(Targeted, total=False):
    scheme: str | Mapping[str, Selectors] | None
    config_groups: Mapping[str, QuantizationScheme | Mapping[str, Any] | Selectors] | None
    kv_cache_scheme: Args
    weight_observer: str | None
    input_observer: str | None
    output_observer: str | None
    bypass_divisibility_checks: bool


class QuantizationModifier(Modifier):
    def __init__(self, **fields: Unpack[Quantizing]) -> None:
        super().__init__(**fields)


class SearchModifier(Modifier):
    def __init__(self, **fields: Unpack[Quantizing]) -> None:
        super().__init__(**fields)


class RefineModifier(Modifier):
    def __init__(self, **fields: Unpack[Quantizing]) -> None:
        super().__init__(**fields)


class DistillModifier(Modifier):
    def __init__(self, **fields: Unpack[Quantizing]) -> None:
        super().__init__(**fields)


class GPTQFields(Quantizing, total=False):
    dampening_frac: float
    block_size: int
    actorder: bool | str | None
    sequential_targets: Selectors | None
    offload_hessians: bool


class GPTQModifier(Modifier):
    def __init__(self, **fields: Unpack[GPTQFields]) -> None:
        super().__init__(**fields)


class AutoRoundFields(Quantizing, total=False):
    iters: int
    batch_size: int
    lr: float | None


class AutoRoundModifier(Modifier):
    def __init__(self, **fields: Unpack[AutoRoundFields]) -> None:
        super().__init__(**fields)


class AWQMapping(Fields):
    def __init__(self, smooth_layer: str, balance_layers: Sequence[str], **fields: str) -> None:
        super().__init__(smooth_layer=smooth_layer, balance_layers=balance_layers, **fields)


class AWQFields(Quantizing, total=False):
    mappings: Sequence[AWQMapping | Mapping[str, Any]] | None
    duo_scaling: bool | str
    n_grid: int


class AWQModifier(Modifier):
    def __init__(self, **fields: Unpack[AWQFields]) -> None:
        super().__init__(**fields)


class SmoothingFields(TypedDict, total=False):
    smoothing_strength: float
    algorithm: str
    mappings: Sequence[Sequence[Selectors]] | None
    ignore: Selectors


class SmoothQuantModifier(Modifier):
    def __init__(self, **fields: Unpack[SmoothingFields]) -> None:
        super().__init__(**fields)


class LogarithmicEqualizationModifier(SmoothQuantModifier):
    pass


class RotationFields(Targeted, total=False):
    rotations: Sequence[str]
    transform_type: str
    transform_block_size: int | None
    precision: object


class SpinQuantModifier(Modifier):
    def __init__(self, **fields: Unpack[RotationFields]) -> None:
        super().__init__(**fields)


class QuIPModifier(Modifier):
    def __init__(self, **fields: Unpack[RotationFields]) -> None:
        super().__init__(**fields)


class PruningFields(Targeted, total=False):
    sparsity: float | Sequence[float] | Mapping[str, float]
    mask_structure: str
    sparsity_profile: str | None
    owl_m: float | None
    owl_lmbda: float | None


class WandaPruningModifier(Modifier):
    def __init__(self, **fields: Unpack[PruningFields]) -> None:
        super().__init__(**fields)


class RefinePruningModifier(Modifier):
    def __init__(self, **fields: Unpack[PruningFields]) -> None:
        super().__init__(**fields)


class SparseGPTFields(PruningFields, total=False):
    block_size: int
    dampening_frac: float
    preserve_sparsity_mask: bool


class SparseGPTModifier(Modifier):
    def __init__(self, **fields: Unpack[SparseGPTFields]) -> None:
        super().__init__(**fields)


class Scheduled(Targeted, total=False):
    start: float
    end: float
    update: float


class MagnitudeFields(Scheduled, total=False):
    init_sparsity: float
    final_sparsity: float
    mask_structure: str
    update_scheduler: str
    scheduler_args: Mapping[str, Any]


class MagnitudePruningModifier(Modifier):
    def __init__(self, **fields: Unpack[MagnitudeFields]) -> None:
        super().__init__(**fields)


class ConstantPruningModifier(Modifier):
    def __init__(self, **fields: Unpack[Scheduled]) -> None:
        super().__init__(**fields)


class DistillationFields(TypedDict, total=False):
    targets: Selectors
    comparison: str
    comparison_args: Mapping[str, Any]
    orig_scale: float
    distill_scale: float
    start: float
    end: float


class OutputDistillationModifier(Modifier):
    def __init__(self, **fields: Unpack[DistillationFields]) -> None:
        super().__init__(**fields)


class REAPFields(TypedDict, total=False):
    sparsity: float
    ignore: Selectors
    report_path: str | None


class REAPPruningModifier(Modifier):
    def __init__(self, **fields: Unpack[REAPFields]) -> None:
        super().__init__(**fields)


class StorageFields(Targeted, total=False):
    format: str


class SparseStorageModifier(Modifier):
    def __init__(self, **fields: Unpack[StorageFields]) -> None:
        super().__init__(**fields)
