"""Finds the files in a folder that duplicate the rows of other files, in any format."""

import json
import sys
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from operator import eq
from pathlib import Path
from typing import TypeVar

from burnish._companion.layouts import IMAGE_COLUMNS, is_given, plain, unquoted
from burnish._companion.tables import Joined, Record, Table
from burnish._errors import InputError

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

COMPARED_ROWS = 64


def content_of(record: Record, known: Collection[str]) -> int:
    """Hashes a row's content, with the same result for CSV, JSON and Parquet."""
    row = record.value if isinstance(record.value, dict) else {"text": record.value}
    row = {key.strip().lower(): value for key, value in row.items() if is_given(value)}
    row = {key: row[key] for key in row if key in known} or row
    values = {
        key: str(v) if isinstance(v, int) else plain(unquoted(v), True) for key, v in row.items()
    }
    # Image paths are relative to the folder.
    folder = "" if row.keys().isdisjoint(IMAGE_COLUMNS) else record.folder
    return hash((folder, json.dumps(values, sort_keys=True, default=repr)))


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def copies_among(
    groups: list[list[Path]], open_file: Callable[[Path], Table], known: Collection[str]
) -> set[Path]:
    """Returns the files of each group whose rows are also in another group, at least as long.

    A copy starts at the first row of the longer group, or where another copy ends, as shards do.
    Groups with the same first row are compared at rows spread evenly over the shorter group.
    """
    if len(groups) < 2:
        return set()
    tables = [Joined([open_file(file) for file in group]) for group in groups]

    def contents(table: Table, rows: Sequence[int]) -> Iterator[int]:
        return (content_of(record, known) for record in table.take(rows))

    def size(table: Table) -> int:
        return table.size_up_to(sys.maxsize)

    def holds(whole: Table, start: int, part: Table) -> bool:
        rows = sorted({(size(part) - 1) * i // COMPARED_ROWS for i in range(COMPARED_ROWS + 1)})
        theirs = contents(whole, [start + row for row in rows])
        return start + size(part) <= size(whole) and all(map(eq, contents(part, rows), theirs))

    by_first_row: dict[int, list[Table]] = {}
    for table in tables:
        with suppress(InputError):  # A broken row is reported if it is drawn.
            if table.size_up_to(1):
                by_first_row.setdefault(next(contents(table, [0])), []).append(table)
    alike = [table for own in by_first_row.values() if len(own) > 1 for table in own]
    kept: set[Table] = set()
    copies: set[Table] = set()
    for whole in sorted(alike, key=size, reverse=True):
        if whole in copies:
            continue
        kept.add(whole)
        starts = {0}
        while starts and (start := min(starts)) < size(whole):
            starts.remove(start)
            for part in by_first_row.get(next(contents(whole, [start])), []):
                if part not in kept and part not in copies and holds(whole, start, part):
                    copies.add(part)
                    starts.add(start + size(part))
    pairs = zip(groups, tables, strict=True)
    return {file for group, table in pairs if table in copies for file in group}
