"""Finds each stored matrix among a runtime's parameters, and so the names that it has there."""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from unittest import mock

import torch
from probes import EXPERT, PROJECTIONS


@dataclass
class Trace:
    names: dict[str, list[str]] = field(default_factory=dict)  # By the stored module.
    kinds: dict[str, str] = field(default_factory=dict)
    linears: set[str] = field(default_factory=set)  # Every name that the config is matched against.
    projections: tuple[str, ...] = ()  # What vLLM calls an expert's layers.


def _row_keys(matrix):
    """Whole numbers make each sum exact, whatever the order of its terms."""
    rows = matrix.reshape(-1, matrix.shape[-1]).double()
    generator = torch.Generator().manual_seed(0)
    return (rows @ torch.randint(2**24, rows.shape[1:], generator=generator).double()).tolist()


def _parameters_of(matrices, weights):
    """For each matrix, the parameters that hold its first row, in either orientation."""
    modules = {_row_keys(matrix[:1])[0]: module for module, matrix in matrices.items()}
    found = defaultdict(list)
    for name, tensor in weights.items():
        for view in (tensor, tensor.mT) if tensor.ndim > 1 and tensor.numel() else ():
            for key in modules.keys() & _row_keys(view):
                found[modules[key]].append(name)
    return found


def _names_of_member(names, leaf, leaves):
    """Of the names of a fused module and its parts, those that concern one of its stored layers."""
    parts = {name.rpartition(".")[2]: name for name in names[1:]}
    unclaimed = [name for part, name in parts.items() if part not in leaves]
    if leaf in parts:
        return [names[0], parts[leaf], *unclaimed]
    # If the other layers are all of its parts, vLLM fuses this one only while they are dense.
    return [] if parts and not unclaimed else names[:1] + unclaimed


def trace_vllm(matrices, loaded, weights):
    questions = {each.module: each for each in loaded.questions if each.names}
    trace = Trace(linears={name for each in loaded.questions for name in each.names})
    trace.linears -= {
        name for each in questions.values() if "Embedding" in each.kind for name in each.names
    }
    owners = {
        module: names[0].rpartition(".")[0]
        for module, names in _parameters_of(matrices, weights).items()
    }
    members = defaultdict(list)
    for module, owner in owners.items():
        members[owner].append(module.rpartition(".")[2])
    for module, owner in owners.items():
        names = list(dict.fromkeys(questions[owner].names)) if owner in questions else []
        expert = EXPERT.match(module)
        if expert and names:
            trace.projections = tuple(name.rpartition(".")[2] for name in names)
            prefix = names[0].rsplit(".", 2)[0]
            leaves = [expert[3]] if expert[3] in trace.projections else trace.projections
            names = [f"{prefix}.{expert[2]}.{leaf}" for leaf in leaves]
        elif len(members[owner]) > 1:
            names = _names_of_member(names, module.rpartition(".")[2], members[owner])
        trace.names[module] = names
    return trace


def trace_transformers(matrices, projections, loaded, weights):
    modules = dict(loaded.model.named_modules(remove_duplicate=False))
    trace = Trace(
        linears={name for name, each in modules.items() if isinstance(each, torch.nn.Linear)}
    )
    usual = dict(zip(projections[::-1], PROJECTIONS[::-1], strict=False))
    for module, names in _parameters_of(matrices, weights).items():
        owner = names[0].rpartition(".")[0]
        if isinstance(modules[owner], torch.nn.Linear):
            kind = "linear"
        elif isinstance(modules[owner], torch.nn.Embedding):
            kind = "embedding"
        elif (expert := EXPERT.match(module)) and weights[names[0]].ndim == 3:
            # These are the names that llm-compressor's recipes have for them.
            kind, owner = "stacked", f"{owner}.{expert[2]}.{usual.get(expert[3], expert[3])}"
        else:
            kind = "conv1d" if type(modules[owner]).__name__ == "Conv1D" else "parameter"
        trace.names[module], trace.kinds[module] = [owner], kind
    return trace


def recording_renames(function):
    """Calls `function` with a list, which gains the rules by which vLLM renames `targets`."""
    from vllm.model_executor.layers.quantization.compressed_tensors.compressed_tensors import (
        CompressedTensorsConfig,
    )

    rules, real = [], CompressedTensorsConfig.apply_vllm_mapper

    def spy(config, mapper):
        found = [(old.pattern, new) for old, new in mapper.orig_to_new_regex.items()]
        for form, table in (("{}", "substr"), ("^{}", "prefix"), ("{}$", "suffix")):
            table = getattr(mapper, f"orig_to_new_{table}")
            found += [(form.format(re.escape(old)), new) for old, new in table.items()]
        rules.extend(
            [old, re.sub(r"\\(?:g<)?(\d+)>?", r"${\1}", new)]
            for old, new in found
            if isinstance(new, str) and old != re.escape(new)
        )
        return real(config, mapper)

    with mock.patch.object(CompressedTensorsConfig, "apply_vllm_mapper", spy):
        return function(rules)


def split_indices(name):
    parts = name.split(".")
    indices = [int(part) for part in parts if part.isdigit()]
    return ".".join("#" if part.isdigit() else part for part in parts), indices


def name_pattern(name, indices, blocks):
    """`name` with `#` for each of `indices` in turn, or `@` for the first of them plus `blocks`."""
    parts, left = name.split("."), list(indices)
    for place, part in enumerate(parts):
        if not part.isdigit() or not left:
            continue
        is_first = len(left) == len(indices)
        marks = {left[0] + blocks: "@"} if is_first and blocks else {}
        if mark := (marks | {left[0]: "#"}).get(int(part)):
            parts[place] = mark
            left.pop(0)
        else:
            break
    return ".".join(parts)
