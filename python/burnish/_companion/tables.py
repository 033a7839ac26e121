"""Rows that are read only when they are asked for."""

import re
import sys
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path
from typing import Any, NamedTuple

from burnish._errors import InputError, reason


class Record(NamedTuple):
    place: str  # For messages.
    value: Any
    folder: Path | None = None  # Where its relative paths start.


class Table(ABC):
    size = 0
    continuous = False  # Whether the rows are pieces of running text.

    def size_up_to(self, most: int) -> int:
        """A file is not read beyond so many rows."""
        return min(self.size, most)

    def count(self) -> int | None:
        """Unknown for a stream."""
        return self.size_up_to(sys.maxsize)

    @abstractmethod
    def take(self, indices: Sequence[int]) -> Iterator[Record]:
        """The indices rise. A stream is asked for its rows in order, and may end."""


class Indexed(Table):
    """A list, a `datasets.Dataset`, or the like."""

    def __init__(self, name: str, rows: Any, folder: Path | None = None, first: int = 0) -> None:
        self.name, self.rows, self.folder, self.first = name, rows, folder, first
        self.size = len(rows)

    def take(self, indices: Sequence[int]) -> Iterator[Record]:
        for index in indices:
            place = f"{self.name} row {self.first + index + 1}"
            try:
                row = self.rows[index]
            except (OSError, ValueError) as error:  # `datasets` decodes its images here.
                raise InputError(f"{place} cannot be read: {reason(error)}.") from error
            yield Record(place, row, self.folder)


class Stream(Table):
    def __init__(self, records: Iterable[Record]) -> None:
        self.records = iter(records)

    def count(self) -> None:
        return None

    def take(self, indices: Sequence[int]) -> Iterator[Record]:
        return islice(self.records, len(indices))


def numbered(name: str, rows: Iterable[Any]) -> Iterator[Record]:
    return (Record(f"{name} row {number}", row) for number, row in enumerate(rows, start=1))


def named_failures(name: str, rows: Iterable[Any]) -> Iterator[Any]:
    """`datasets` decodes a row's images as it gives the row."""
    number = 1
    try:
        for row in rows:
            yield row
            number += 1
    except OSError as error:
        raise InputError(f"{name} row {number} cannot be read: {reason(error)}.") from error


def records_of(table: Table, step: int = 256) -> Iterator[Record]:
    """All of them, in order."""
    if isinstance(table, Stream):
        yield from table.records
    for first in count(0, step):
        if not (indices := range(first, table.size_up_to(first + step))):
            return
        yield from table.take(indices)


class Run(Table):
    """Some consecutive rows of another table."""

    def __init__(self, table: Table, rows: range) -> None:
        self.table, self.rows = table, rows
        self.size, self.continuous = len(rows), table.continuous

    def take(self, indices: Sequence[int]) -> Iterator[Record]:
        return self.table.take([self.rows[index] for index in indices])


class Joined(Table):
    """Other tables, one after another."""

    def __init__(self, tables: list[Table]) -> None:
        self.tables = tables
        self.continuous = all(table.continuous for table in tables)

    def size_up_to(self, most: int) -> int:
        total = 0
        for table in self.tables:
            total += table.size_up_to(most - total)
        return total

    def take(self, indices: Sequence[int]) -> Iterator[Record]:
        end = 0
        for table in self.tables if indices else ():
            first, end = end, end + table.size_up_to(indices[-1] + 1 - end)
            if own := indices[bisect_left(indices, first) : bisect_left(indices, end)]:
                yield from table.take([index - first for index in own])


BOUND = r"\s*(-?\d{1,18}%?)?\s*"
SLICE = re.compile(rf"\s*([\w.-]*)\s*(?:\[{BOUND}:{BOUND}\]\s*)?")


@dataclass
class Slice:
    """`name[start:end]`. A bound may be absent, negative or a percentage."""

    name: str
    start: str | None
    end: str | None

    def of_table(self, table: Table) -> Run:
        size = table.size_up_to(int(self.end) if self.end and not self.needs_count else sys.maxsize)

        def place(bound: str | None) -> int | None:
            if bound is None:
                return None
            if not bound.endswith("%"):
                return int(bound)
            share = int(bound[:-1])
            return max(round(share * size / 100) + (size if share < 0 else 0), 0)

        return Run(table, range(size)[place(self.start) : place(self.end)])

    @property
    def needs_count(self) -> bool:
        return not all(bound is None or bound.isdigit() for bound in (self.start, self.end))

    def of_stream(self, records: Iterator[Record]) -> Iterator[Record]:
        if self.needs_count:
            raise InputError(
                "A stream has no known length, so --split takes neither percentages nor negative "
                "bounds there. Give numbers of rows."
            )
        return islice(records, int(self.start or 0), int(self.end) if self.end else None)


def read_slices(split: str) -> list[Slice]:
    matches = [SLICE.fullmatch(part) for part in split.split("+")] if len(split) < 4096 else [None]
    slices = [
        Slice(*match.groups()) for match in matches if match and (match[0].strip() or not split)
    ]
    if len(slices) < len(matches):
        raise InputError(
            f'--split is "{split[:80]}"; expected a name, a slice such as `test[:512]` or '
            "`train[10%:15%]`, or a sum of those."
        )
    return slices
