"""Finds the files of a folder that hold the same rows as others, in any format."""

import json
import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from pathlib import Path

from burnish._companion.layouts import IMAGE_COLUMNS, is_given, plain, unquoted
from burnish._companion.tables import Record, Table
from burnish._errors import InputError

COMPARED_ROWS = 64


def content_of(record: Record, known: Collection[str]) -> int:
    """A hash of what a row holds, which is the same from CSV, JSON and Parquet."""
    row = record.value if isinstance(record.value, dict) else {"text": record.value}
    row = {key.strip().lower(): value for key, value in row.items() if is_given(value)}
    row = {key: row[key] for key in row if key in known} or row
    values = {
        key: str(v) if isinstance(v, int) else plain(unquoted(v), True) for key, v in row.items()
    }
    folder = "" if row.keys().isdisjoint(IMAGE_COLUMNS) else record.folder  # Paths start there.
    return hash((folder, json.dumps(values, sort_keys=True, default=repr)))


def without_copies(
    groups: list[list[Path]], open_files: Callable[[list[Path]], Table], known: Collection[str]
) -> set[Path]:
    """The files of those groups whose rows are not the same as another's, or as its first rows.

    Groups that start alike are compared at rows spread over the length of the shorter.
    """

    def contents(group: list[Path], indices: Sequence[int]) -> list[int]:
        return [content_of(record, known) for record in open_files(group).take(indices)]

    def size(group: list[Path]) -> int:
        return open_files(group).size_up_to(sys.maxsize)

    by_start: dict[object, list[list[Path]]] = {}
    for group in groups:
        start: object = group[0]
        with suppress(InputError):  # A broken row is reported if it is drawn.
            if len(groups) > 1 and open_files(group).size_up_to(1):
                start = contents(group, [0])[0]
        by_start.setdefault(start, []).append(group)
    files: set[Path] = set()
    for alike in by_start.values():
        kept: list[list[Path]] = []
        for group in sorted(alike, key=size, reverse=True) if len(alike) > 1 else alike:
            last = size(group) - 1 if kept else 0
            rows = sorted({last * i // COMPARED_ROWS for i in range(COMPARED_ROWS + 1)})
            if not any(contents(group, rows) == contents(other, rows) for other in kept):
                kept.append(group)
        files.update(*kept)
    return files
