"""Writes the facts about architectures that Burnish embeds, from the installed runtimes.

Usage: derive.py [--jobs N] [--verbose] [--output FILE] [ARCHITECTURE...]

With names, it derives only those anew, and keeps the rest of the file.
"""

import argparse
import importlib.metadata
import json
import os
import re
import sys
from pathlib import Path

import architectures
import forks
import probes
import transformers
import vllm_loader
from prober import Prober

FACTS = Path(__file__).parents[2] / "src/burnish/quant/names/architectures.json"


def types_whose_code_has(pattern):
    """The model types whose modeling file in transformers matches a regular expression."""
    from transformers.models.auto import configuration_auto as auto

    files = Path(transformers.__file__).parent.glob("models/*/modeling_*.py")
    modules = {path.parent.name for path in files if re.search(pattern, path.read_text())}
    types = auto.CONFIG_MAPPING_NAMES
    return sorted(each for each in types if auto.model_type_to_module_name(each) in modules)


def about_runtimes():
    from vllm.model_executor.models import registry

    return {
        "vllm": {
            "release": importlib.metadata.version("vllm"),
            "classes": sorted(registry.ModelRegistry.get_supported_archs()),
            "dropped_classes": sorted(registry._PREVIOUSLY_SUPPORTED_MODELS),
        },
        "transformers": {
            "release": transformers.__version__,
            "compressed_tensors": importlib.metadata.version("compressed-tensors"),
            "conv1d_types": types_whose_code_has(r"= Conv1D\("),
            "transposed_stack_types": types_whose_code_has(
                r"@use_experts_\w+\(.*is_transposed=True"
            ),
        },
    }


def text_of(value, key=None, depth=0):
    """JSON with one layer, rule or class on each line, so that a new release is a readable diff."""
    in_lines = ("vllm_renames", "dense_layouts", "classes", "dropped_classes", "weightless")
    is_table = isinstance(value, dict) and (depth < 3 or key in ("layers", "experts")) and depth < 4
    if is_table:
        lines = [f"{json.dumps(name)}: {text_of(x, name, depth + 1)}" for name, x in value.items()]
    elif key in in_lines:
        lines = [json.dumps(each) for each in value]
    else:
        return json.dumps(value)
    start, end = "{}" if is_table else "[]"
    body = ",\n".join(" " * (depth + 1) + line for line in lines)
    return f"{start}\n{body}\n{' ' * depth}{end}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="ARCHITECTURE")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    parser.add_argument("--verbose", action="store_true", help="print why each probe failed")
    parser.add_argument("--output", type=Path, default=FACTS, help="write there instead")
    options = parser.parse_args()
    vllm_loader.prepare()
    facts = about_runtimes()
    interleaved_types = types_whose_code_has(r"@use_experts_\w+\(.*is_concatenated=False")

    def derive(name):
        folder = architectures.cached(name)
        vllm_loader.prepare([folder])
        model_type = name.partition(":")[0]
        has_conv1d = model_type in facts["transformers"]["conv1d_types"]
        remarks = []
        model = probes.Model(folder, has_conv1d, model_type in interleaved_types)
        # transformers saves these variants in a layout that vLLM is known not to take.
        is_expected = model.config["architectures"][0] in facts["vllm"]["classes"]
        prober = Prober(model, remarks.append, is_expected and not name.endswith(":saved"))
        prober.run()
        return prober.facts(), remarks

    known = json.loads(FACTS.read_text())["architectures"] if options.names else {}
    failed = False
    names = options.names or architectures.names()
    for name, outcome in forks.each(derive, names, workers=options.jobs, timeout=1800):
        print(f"{name}: {outcome.trace or outcome.error or f'{outcome.seconds:.0f} s'}", flush=True)
        failed |= outcome.error is not None
        if outcome.value:
            known[name], remarks = outcome.value
            print(
                "".join(f"    {each}\n" for each in remarks if options.verbose), end="", flush=True
            )
            options.output.write_text(
                text_of(facts | {"architectures": dict(sorted(known.items()))}) + "\n"
            )
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
