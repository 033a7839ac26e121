"""`oneshot`, with llm-compressor's interface. It converts the arguments and calls the core."""

import os
import shutil
import sys
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Integral
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Any

from burnish._companion.hub import hub_errors
from burnish._companion.lifecycle import Hooks
from burnish._errors import Error, InputError, QualityError
from burnish._host import DETAIL, NOTE, WARNING, Host, reworded
from burnish._loaded import attach, origin_of, save_loaded, save_processor, update_in_place
from burnish._output import CompressedModel, keep_for_user, require_no_source
from burnish._peft import adapters_removed, has_adapter, possible_bases, save_adapter, unwrap
from burnish._recipe_text import recipe_text

if TYPE_CHECKING:
    from burnish import _core

StrPath = str | os.PathLike[str]

# These arguments change how llm-compressor runs but not its result, so they are ignored.
HINTS = {
    "batch_size",
    "clear_sparse_session",
    "dataloader_num_workers",
    "enable_compile",
    "log_dir",
    "min_tokens_per_module",
    "overwrite_cache",
    "pad_to_max_length",
    "preprocessing_num_workers",
    "quantization_aware_calibration",
    "sequential_offload_device",
    "sequential_prefetch",
    "sequential_targets",
    "sequential_targets_per_subgraph",
    "tracing_ignore",
    "trust_remote_code_model",
}
# Arguments that Burnish does not vary: the values that match its behaviour, and a description.
FIXED: dict[str, tuple[tuple[object, ...], str]] = {
    "config_name": ((None,), "the model's own config is used"),
    "pipeline": ((None, "independent", "sequential", "datafree"), "blocks are calibrated in turn"),
    "precision": (("auto",), "the model keeps its own type"),
    "propagate_error": ((True,), "each block gets the outputs of the compressed ones before it"),
    "tie_word_embeddings": ((True,), "the head is untied only if it changes"),
    "use_loss_mask": ((False,), "all tokens are calibrated on"),
}


def check_others(others: Mapping[str, object], host: Host) -> None:
    for name, value in others.items():
        if name == "remove_columns":
            warnings.warn(
                "remove_columns has no effect: unused columns are always left out.",
                DeprecationWarning,
                stacklevel=3,
            )
        elif name in FIXED and value not in FIXED[name][0]:
            host.say(WARNING, f"{name}={value!r} has no effect: {FIXED[name][1]}.")
        elif name not in HINTS and name not in FIXED:
            raise TypeError(f"oneshot() got an unexpected keyword argument {name!r}")


def check_whole_numbers(**arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, Integral) or int(value) < 0:
            raise InputError(f"{name} is {value!r}; expected a whole number, 0 or more.")


def split_of(splits: str | Sequence[str] | Mapping[str, str] | None) -> str:
    if isinstance(splits, Mapping):
        if not splits.keys() & {"calibration", "train"}:
            raise InputError(
                f"splits has {list(splits)}; expected `calibration`, or a plain string."
            )
        return splits.get("calibration") or splits["train"]
    return splits if isinstance(splits, str) else splits[0] if splits else ""


def load_processor(given: Any) -> Any:
    if not isinstance(given, str | os.PathLike):
        return given
    from transformers import AutoProcessor

    with hub_errors(mistakes=(OSError, ValueError)):
        return AutoProcessor.from_pretrained(given, trust_remote_code=False)


def folder_of(model: Any, revision: str, scratch: Path, host: Host) -> str:
    """Returns the folder or hub id to give the core. A loaded model is saved first."""
    from burnish import _core

    if isinstance(model, CompressedModel):
        return str(model._intact_folder())
    if isinstance(model, str | os.PathLike):
        if revision == "main" or Path(model).exists():
            return os.fspath(model)
        return str(_core.download_model(host, os.fspath(model), revision))
    if not hasattr(model, "named_parameters") or not hasattr(model, "save_pretrained"):
        raise InputError(
            f"model is a {type(model).__name__}; expected a folder, a hub id or a "
            "transformers model."
        )
    return str(save_loaded(model, scratch / "source", host))


def sources_of(*models: Any) -> tuple[Path, ...]:
    """Returns the folders of these models and their base models, which must not be overwritten."""
    names = (
        each.folder if isinstance(each, CompressedModel) else origin_of(each) for each in models
    )
    folders = [Path(name).absolute() for name in names if name and os.path.isdir(name)]
    return (*folders, *(base for folder in folders for base in possible_bases(folder)))


def adapter_of(model: Any, adapter: StrPath, scratch: Path, host: Host) -> str:
    """Returns the folder or hub id of the adapter to merge, or "" if there is none."""
    if not has_adapter(model):
        return os.fspath(adapter)
    if adapter:
        raise InputError("The loaded model has an adapter already. Leave out `adapter`.")
    if others := save_adapter(model, scratch / "adapter"):
        host.say(
            WARNING,
            f"Only the active adapter is merged. The others ({', '.join(others)}) do not fit the "
            "result, and will be removed from the loaded model.",
        )
    return str(scratch / "adapter")


def name_for_core(source: Any, hooks: Hooks) -> str:
    """Returns the dataset's name for the core.

    The core reads some files itself, which would bypass the hooks. So a dataset with hooks gets a
    name that the core cannot open.
    """
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else None
    if name == "self" or (name and hooks == Hooks(processor=hooks.processor)):
        return name
    if name and name.lower().endswith(".safetensors"):
        raise InputError(
            f"{name} is a token set, whose samples are drawn at random as they are. Leave out "
            "preprocessing_func, data_collator, shuffle_calibration_samples and raw_kwargs."
        )
    hooks.source = source
    return "<dataset>"


def oneshot(
    model: Any,
    *,
    recipe: Any = None,
    dataset: StrPath | Iterable[Any] | None = None,
    output_dir: StrPath | None = None,
    num_calibration_samples: int | None = None,
    max_seq_length: int | None = None,
    splits: str | Sequence[str] | Mapping[str, str] | None = None,
    text_column: str | None = "text",
    preprocessing_func: Callable[[Any], Any] | None = None,
    data_collator: Callable[[list[Any]], Any] | str | None = None,
    concatenate_data: bool = False,
    shuffle_calibration_samples: bool = True,
    streaming: bool = False,
    dataset_config_name: str | None = None,
    dataset_path: StrPath | None = None,
    dvc_data_repository: str | None = None,
    raw_kwargs: Mapping[str, Any] | None = None,
    processor: Any = None,
    tokenizer: Any = None,
    model_revision: str = "main",
    stage: str | None = None,
    recipe_args: Sequence[str] | Mapping[str, Any] | None = None,
    moe_calibrate_all_experts: bool | None = None,
    save_compressed: bool = True,
    adapter: StrPath = "",
    fit: int | str = "",
    mtp: bool = False,
    keep_quantized: bool = False,
    runtime: str = "",
    seed: int = 0,
    eval_samples: int = 8,
    max_kl: float | None = None,
    steps: int | None = None,
    config: StrPath = "",
    teacher: StrPath = "",
    device: object = "cpu",
    threads: int = 0,
    memory: int | str = "",
    quiet: bool = False,
    verbose: bool = False,
    **others: Any,
) -> Any:
    """Compresses a model with a recipe, or to the size `fit`; see docs/python-api.md.

    A loaded model is updated in place with the dequantized weights and is returned. Its
    `save_pretrained` then writes the compressed checkpoint. For a folder or a hub id, the result is
    a `CompressedModel`.
    """
    from burnish import _core

    check_whole_numbers(
        num_calibration_samples=num_calibration_samples or 0,
        max_seq_length=max_seq_length or 0,
        steps=steps or 0,
        seed=seed,
        eval_samples=eval_samples,
        threads=threads,
    )
    if not callable(preprocessing_func or print):
        raise InputError(
            "preprocessing_func must be a function. Pass the function itself, not its name."
        )
    if isinstance(data_collator, str) and data_collator not in ("truncation", "padding"):
        raise InputError(
            f'data_collator is "{data_collator}"; expected a function, "truncation" or "padding".'
        )
    hooks = Hooks(
        processor=load_processor(tokenizer if processor is None else processor),
        preprocess=preprocessing_func,
        collate=data_collator if callable(data_collator) else None,
        in_order=not shuffle_calibration_samples,
        hub_arguments=raw_kwargs or {},
    )
    level = WARNING if quiet else DETAIL if verbose else NOTE
    host = Host(level, hooks, threads)
    host.device, host.memory = str(device), str(memory or "")
    copier = Host(WARNING, threads=threads)  # For the steps around the job, which need no device.
    check_others(others, host)

    options = _core.CompressOptions()
    options.fit = str(fit or "")
    if recipe is not None or not fit:
        options.recipe = recipe_text(recipe, stage, recipe_args)
    source = dataset if dataset_path is None else dataset_path
    if source is not None:
        options.dataset = name_for_core(source, hooks)
    usual_samples = None if source is None else 512
    options.samples = usual_samples if num_calibration_samples is None else num_calibration_samples
    options.seq_len, options.seed, options.eval_samples = max_seq_length, seed, eval_samples
    options.steps, options.config, options.teacher = steps, os.fspath(config), os.fspath(teacher)
    options.max_kl, options.overwrite = max_kl, True
    options.mtp, options.keep_quantized = mtp, keep_quantized
    # No runtime has to load a checkpoint that is written only to be dequantized.
    options.runtime = runtime or ("" if save_compressed or output_dir is None else "none")
    if moe_calibrate_all_experts is not None:
        options.expert_tokens = "all" if moe_calibrate_all_experts else "routed"
    reading = options.reading
    reading.split, reading.subset = split_of(splits), dataset_config_name or ""
    reading.text_column = "" if text_column == "text" else text_column or ""
    reading.dvc_repository = dvc_data_repository or ""
    reading.streaming, reading.concatenate = streaming, concatenate_data

    temporary = TemporaryDirectory(prefix="burnish-")
    scratch = Path(temporary.name)
    target = None if output_dir is None else Path(output_dir, stage or "")
    given, model = model, unwrap(model)
    sources = sources_of(model, teacher, adapter)
    if target:
        require_no_source(target, sources)
    options.adapter = adapter_of(model, adapter, scratch, host)
    with adapters_removed(model):
        options.model = folder_of(model, model_revision, scratch, Host(level, threads=threads))
    if save_processor(hooks.processor, os.fspath(adapter) or options.model, scratch / "processor"):
        host.processor_folder = copier.processor_folder = str(scratch / "processor")
    written = target if target and save_compressed else scratch / "compressed"
    if target and written != target:
        _core.require_writable(copier, options.model, options.adapter, target)
    options.output = str(written)
    result = run(options, host, scratch)
    for name in ("source", "adapter"):
        shutil.rmtree(scratch / name, ignore_errors=True)
    measured = result.evaluation
    compressed = CompressedModel(
        written.absolute(),
        result.input_bytes,
        result.output_bytes,
        result.calibration_tokens,
        measured.perplexity if measured else None,
        measured.kl if measured else None,
        [reworded(each) for each in result.warnings],
        measured.verdict if measured else None,
        {each.name: each.status for each in result.runtimes},
        _sources=sources,
        _scratch=None if written == target else temporary,
    )

    is_dense = result.quantized_layers + result.sparse_layers == 0
    if target and written != target:
        compressed._save(target, {}, decoder=None if is_dense else copier)
    if isinstance(model, str | os.PathLike | CompressedModel):
        return compressed
    try:
        dense = written if is_dense else scratch / "dense"
        if not is_dense:
            _core.decode(copier, written, dense)
        with adapters_removed(model, permanently=True):
            update_in_place(model, dense)
    except InputError as error:
        host.say(
            WARNING,
            f"The loaded model keeps its old weights, though save_pretrained writes the new "
            f"ones: {error}",
        )
    shutil.rmtree(scratch / "dense", ignore_errors=True)
    attach(model, compressed)
    given.save_pretrained = model.save_pretrained  # A PeftModel's own would save an empty adapter.
    return model


def run(options: "_core.CompressOptions", host: Host, scratch: Path) -> "_core.CompressResult":
    from burnish import _core

    result = None
    try:
        result = _core.compress(host, options)
    except Error as error:
        message = reworded(str(error))
        if Path(options.model).is_relative_to(scratch):
            message = message.replace(options.model, "the loaded model")
        message = message.replace(str(scratch / "adapter"), "the loaded adapter")
        if isinstance(error, QualityError) and Path(options.output).is_relative_to(scratch):
            message = message.replace(options.output, str(keep_for_user(Path(options.output))))
            message = message.replace("with max_kl=", "with that output_dir and max_kl=")
        raise type(error)(message) from None
    finally:
        shown = host.least_level <= NOTE
        host.finish(done=result is not None)
    if shown:
        summary = f"{result.input_bytes / 1e6:,.1f} MB became {result.output_bytes / 1e6:,.1f} MB."
        measured = result.evaluation
        print(summary + (f" {measured.verdict_text}" if measured else ""), file=sys.stderr)
    return result
