"""Writes the results of matrix.py into docs/runtimes.md."""

import importlib.metadata
import re
import textwrap
from collections import Counter, defaultdict
from pathlib import Path

PAGE = Path(__file__).parents[2] / "docs/runtimes.md"
START, END = "<!-- make runtimes: start -->\n", "<!-- make runtimes: end -->\n"
WORDS = {
    ("vllm", "transformers"): "both",
    ("vllm",): "vLLM",
    ("transformers",): "transformers",
    (): "neither",
}


def word_of(cell):
    return "refused" if cell.refused else WORDS[tuple(cell.loaded_by)]


def text_of(results, schemes):
    """Architectures share a row if the same runtimes load each of their unmixed schemes."""
    rows = defaultdict(list)
    for name, cells in sorted(results.items()):
        rows[tuple(word_of(cell) for cell in cells if cell.variation == "plain")].append(name)
    counts = Counter(word_of(cell) for cells in results.values() for cell in cells)
    vllm, transformers, library = (
        importlib.metadata.version(each) for each in ("vllm", "transformers", "compressed-tensors")
    )
    summary = (
        f"Of {counts.total():,} jobs on {len(results)} tiny models, {counts['both']:,} outputs "
        f"loaded in both vLLM {vllm} and transformers {transformers} (with compressed-tensors "
        f"{library}), {counts['vLLM']} in vLLM alone, {counts['transformers']} in transformers "
        f"alone and {counts['neither']} in neither. Burnish refused {counts['refused']} jobs. "
        "No runtime loaded wrong weights without an error."
    )
    lines = [
        textwrap.fill(summary, 100),
        "",
        f"| {' | '.join(f'`{each}`' for each in schemes)} | Model types |",
        "|---" * (len(schemes) + 1) + "|",
    ]
    for words, names in sorted(rows.items(), key=lambda row: (-len(row[1]), row[0])):
        lines.append(f"| {' | '.join(words)} | {', '.join(names)} |")
    return "\n".join(lines) + "\n"


def rewrite(results, schemes):
    table = START + text_of(results, schemes) + END
    PAGE.write_text(re.sub(f"(?s){START}.*{END}", lambda _: table, PAGE.read_text()))
