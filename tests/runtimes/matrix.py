"""Compresses each tiny architecture in several ways, and holds what Burnish says of each output to
what vLLM and transformers really do with it.

Usage: matrix.py [--jobs N] [--sample N] [ARCHITECTURE...]

A run of all the architectures that finds no fault rewrites the table of docs/runtimes.md.
"""

import argparse
import json
import os
import random
import re
import shutil
import subprocess
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import architectures
import forks
import loads
import published
import table
import vllm_loader
from loads import LOADS, MISREADS, RUNTIMES, UNKNOWN
from safetensors.torch import load_file

EXECUTABLE = Path(__file__).parents[2] / ".venv/bin/burnish"
ROUNDING = 0.005  # A dense copy has BF16's rounding, which vLLM's own parameters lack.
QUANTIZATION = 0.2
FIRST_BLOCK, SECOND_BLOCK = r"re:\D*\.0\.", r"re:\D*\.1\."
ATTENTION, EXPERTS = r"re:.*([aA]tt(n|ention)|mixer\.[qkvo]_proj)", r"re:.*\.experts\."
# For each scheme: the layers to ignore, the layers that get another scheme, and that scheme. A
# model that has no such layers gets its first block treated so.
VARIATIONS = {
    "W4A16": (SECOND_BLOCK, SECOND_BLOCK, "W8A16"),
    "FP8_DYNAMIC": (ATTENTION, ATTENTION, "W4A16"),
    "NVFP4A16": (EXPERTS, ATTENTION, "FP8_DYNAMIC"),
}


@dataclass
class Cell:
    scheme: str
    variation: str
    refused: bool = False
    loaded_by: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


def burnish(*arguments):
    command = [EXECUTABLE, *arguments, "--json", "--quiet", "--threads", "1"]
    result = subprocess.run([str(each) for each in command], capture_output=True, text=True)
    return result.returncode, json.loads(result.stdout or "null"), result.stderr.strip()


def statuses(result):
    return {each["name"].lower(): each["status"] for each in result["runtimes"]}


def flags_of(source):
    """Yields each cell, with the flags that ask for it."""
    _, plan, _ = burnish("compress", source, "--scheme=FP8_DYNAMIC", "--runtime=none", "--dry-run")
    layers = [each["name"] for each in plan["modules"] if each["method"]]

    def some_of(pattern):
        count = sum(re.match(pattern.removeprefix("re:"), each) is not None for each in layers)
        return pattern if 0 < count < len(layers) else FIRST_BLOCK

    for scheme, (ignored, other_layers, other_scheme) in VARIATIONS.items():
        for variation, flags in {
            "plain": [],
            "ignore": ["--ignore", some_of(ignored)],
            "mixed": ["--layer-scheme", f"{some_of(other_layers)}={other_scheme}"],
        }.items():
            yield Cell(scheme, variation), ["--scheme", scheme, *flags]


def faults_of_dense_copy(source, dense):
    """It has the source's own config and layout, and nearly its values."""
    configs = [json.loads((each / "config.json").read_text()) for each in (source, dense)]
    before, after = (load_file(each / "model.safetensors") for each in (source, dense))
    if configs[0] != configs[1]:
        yield "the dense copy has another config"
    for name in sorted(before.keys() ^ after.keys())[:1]:
        yield f"only one of the source and the dense copy has {name}"
    for name in sorted(before.keys() & after.keys()):
        if not loads.is_close(after[name].float(), before[name].float(), QUANTIZATION):
            yield f"the dense copy has other values in {name}"
            break


def copy_in_published_layout(output):
    """A dense copy for a runtime that does not load the experts as the source has them."""
    plain, dense = output.with_name("plain"), output.with_name("published")
    config = json.loads(
        (shutil.copytree(output, plain, dirs_exist_ok=True) / "config.json").read_text()
    )
    config["quantization_config"].get("source_experts", {}).pop("stacks", None)
    (plain / "config.json").write_text(json.dumps(config))
    burnish("convert", plain, "-o", dense, "--to=dense")
    return dense


def observe(runtime, output, dense):
    got = loads.load(runtime, output)
    expected = loads.Load() if got.error else loads.load(runtime, dense)
    if expected.error:
        expected = loads.load(runtime, copy_in_published_layout(output))
    if expected.error:  # Only the values are left unchecked.
        return (MISREADS, got.unfilled[0]) if got.unfilled else (UNKNOWN, expected.error)
    return loads.compare(got, loads.Load(weights=expected.weights), ROUNDING)


def fill(cell, source, flags, has_draft, scratch):
    output, dense = scratch / "output", scratch / "dense"
    status, result, refusal = burnish("compress", source, "-o", output, *flags)
    cell.refused = status != 0
    if cell.refused and "To write this output anyway" in refusal:
        # The refusal has to be true, and `check` has to know that of the same output.
        status, result, _ = burnish("compress", source, "-o", output, *flags, "--runtime=none")
    if status != 0:
        return [] if "do not split into groups" in refusal else [refusal]
    _, checked, _ = burnish("check", output)
    said = statuses(checked)
    faults = [] if said == statuses(result) else [f"compress says {statuses(result)}, check {said}"]
    if not cell.refused:
        faults += [each["message"] for each in checked["findings"] if each["severity"] == "fault"]
    if (converted := burnish("convert", output, "-o", dense, "--to=dense"))[0] != 0:
        return [*faults, converted[2]]
    if "--dataset" not in flags:  # Calibration rescales norms, and moves weights on purpose.
        faults += faults_of_dense_copy(source, dense)
    for runtime in RUNTIMES:
        found, reason = observe(runtime, output, dense)
        if cell.refused:
            agrees = said[runtime] == UNKNOWN or (found == LOADS) == (said[runtime] == LOADS)
        else:
            agrees = found != MISREADS and said[runtime] in (found, UNKNOWN)
        if not agrees:
            faults.append(f"{runtime}: we say {said[runtime]}, but it {found}. {reason}")
        if found == LOADS and not cell.refused:
            cell.loaded_by.append(runtime)
    if has_draft and "vllm" in cell.loaded_by:
        found, reason = observe("draft", output, dense)
        faults += [f"vLLM {found} the MTP layers. {reason}"] if found != LOADS else []
    return faults


def cells_of(name):
    source = architectures.cached(name)
    vllm_loader.prepare([source])
    has_draft = name in published.MTP and not loads.load("draft", source).error
    cells = []
    for cell, flags in flags_of(source):
        with tempfile.TemporaryDirectory() as scratch:
            cell.faults = fill(cell, source, flags, has_draft, Path(scratch))
        cells.append(cell)
    return cells


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="ARCHITECTURE")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--sample", type=int, default=0, help="so many more, by a fixed seed")
    options = parser.parse_args()
    others = [each for each in architectures.names() if each not in options.names]
    names = options.names + random.Random(0).sample(others, options.sample) or others
    vllm_loader.prepare()
    results, faults = {}, 0
    for name, outcome in forks.each(cells_of, names, workers=options.jobs, timeout=900):
        results[name] = outcome.value or []
        lines = [f"{x.scheme} {x.variation}: {fault}" for x in results[name] for fault in x.faults]
        lines += [outcome.trace or outcome.error] if outcome.error else []
        print(
            f"{name}: {len(results[name])} cells in {outcome.seconds:.0f} s", *lines, sep="\n    "
        )
        sys.stdout.flush()
        faults += len(lines)
    print(f"{sum(map(len, results.values()))} cells, {faults} faults")
    if len(names) == len(architectures.names()) and not faults:
        table.rewrite(results, list(VARIATIONS))
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
