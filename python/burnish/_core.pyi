from collections.abc import Callable, Mapping
from pathlib import Path

class Array:
    def __init__(self) -> None: ...
    @property
    def dtype(self) -> str: ...
    def lend(self, dtype: str, /) -> object: ...

class ArrayScheme:
    def __init__(self, name: str, group_size: int | None, /) -> None: ...

class Runtime:
    def __init__(self, threads: int, /) -> None: ...

def borrow(array: object, dtype: str | None, /) -> Array: ...
def borrow_to_write(array: object, dtype: str | None, /) -> Array: ...
def pack(
    weight: Array, scheme: ArrayScheme, out: dict[str, Array], runtime: Runtime, /
) -> dict[str, Array]: ...
def unpack(
    tensors: dict[str, Array], scheme: ArrayScheme, out: Array, runtime: Runtime, /
) -> Array: ...
def pack_fp4(values: Array, out: Array, runtime: Runtime, /) -> Array: ...
def unpack_fp4(packed: Array, out: Array, runtime: Runtime, /) -> Array: ...
def pack_int(codes: Array, bits: int, out: Array, runtime: Runtime, /) -> Array: ...
def unpack_int(
    packed: Array, bits: int, columns: int, out: Array, runtime: Runtime, /
) -> Array: ...
def pack_sparse(values: Array, format: str, runtime: Runtime, /) -> dict[str, Array]: ...
def unpack_sparse(tensors: dict[str, Array], out: Array, runtime: Runtime, /) -> Array: ...

class Parameter:
    name: str
    def __init__(self, name: str, shape: list[int], requires_dense: bool, /) -> None: ...

class MaskRequest:
    name: str
    mask: Array
    sparsity: float

class Group:
    parameters: list[int]
    pattern: str
    algorithm: str
    options: str

_MaskFunction = Callable[[MaskRequest], Array]
_Filter = Callable[[Parameter], bool]
_Listener = Callable[[int, str], None]

class Algorithm:
    def __init__(self, update_mask: _MaskFunction, needs_gradient: bool, /) -> None: ...

class Extensions:
    def __init__(
        self,
        filter: _Filter,
        algorithms: Mapping[str, Algorithm],
        init_methods: Mapping[str, _MaskFunction],
        schedules: Mapping[str, Callable[[str], Callable[[int], float]]],
        /,
    ) -> None: ...

class Sparsifier:
    def __init__(
        self, config: str, parameters: list[Parameter], extensions: Extensions, log: _Listener, /
    ) -> None: ...
    def groups(self) -> list[Group]: ...
    def target(self, group: int, /) -> float: ...
    def needs_gradient(self, parameter: int, /) -> bool: ...
    def step(self) -> int: ...
    def advance(self) -> None: ...
    def is_due(self, parameter: int, /) -> bool: ...
    def next_mask(
        self, parameter: int, weight: Array, mask: Array, gradient: Array, /
    ) -> Array: ...
    def state(self) -> str: ...
    def restore(self, state: str, /) -> None: ...

def default_filter(parameter: Parameter, /) -> bool: ...
def top_k(scores: Array, sparsity: float, /) -> Array: ...
def drop_minimum(scores: Array, mask: Array, drop_fraction: float, /) -> Array: ...
def grow_maximum(scores: Array, mask: Array, sparsity: float, /) -> Array: ...
def select(
    patterns: str, parameters: list[Parameter], filter: _Filter, log: _Listener, /
) -> list[Group]: ...

class DatasetOptions:
    split: str
    subset: str
    text_column: str
    dvc_repository: str
    streaming: bool
    concatenate: bool

class CompressOptions:
    model: str
    adapter: str
    output: str
    overwrite: bool
    recipe: str
    fit: str
    dataset: str
    reading: DatasetOptions
    samples: int | None
    seq_len: int | None
    eval_samples: int
    seed: int
    runtime: str
    mtp: bool
    keep_quantized: bool
    expert_tokens: str
    config: str
    steps: int | None
    teacher: str
    max_kl: float | None

class Evaluation:
    perplexity: float
    kl: float | None
    verdict: str
    verdict_text: str

class RuntimeSupport:
    name: str
    status: str

class CompressResult:
    input_bytes: int
    output_bytes: int
    calibration_tokens: int
    quantized_layers: int
    sparse_layers: int
    evaluation: Evaluation | None
    runtimes: list[RuntimeSupport]
    warnings: list[str]

def compress(host: object, options: CompressOptions, /) -> CompressResult: ...
def decode(host: object, model: Path, output: Path, /) -> None: ...
def copy_model(host: object, model: Path, output: Path, edits: str, /) -> None: ...
def require_writable(host: object, model: str, adapter: str, output: Path, /) -> None: ...
def require_not_source(host: object, output: Path, source: Path, /) -> None: ...
def copy_side_files(host: object, model: str, revision: str, folder: Path, /) -> None: ...
def download_model(host: object, hub_id: str, revision: str, /) -> Path: ...
