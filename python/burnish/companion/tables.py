"""Rows that are read only when they are asked for."""

import re
from abc import ABC, abstractmethod
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from burnish._errors import InputError, reason


class Record(NamedTuple):
    place: str  # For messages.
    value: Any
    folder: Path | None = None  # Where its relative paths start.


class Table(ABC):
    count: int | None = None  # Unknown for a stream.
    continuous = False  # Whether the rows are pieces of running text.

    @abstractmethod
    def take(self, indices: Sequence[int]) -> Iterator[Record]:
        """The indices rise. A stream is asked for its rows in order, and may end."""


class Indexed(Table):
    """A list, a `datasets.Dataset`, or the like."""

    def __init__(self, name: str, rows: Any, folder: Path | None = None, first: int = 0) -> None:
        self.name, self.rows, self.folder, self.first = name, rows, folder, first
        self.count = len(rows)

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

    def take(self, indices: Sequence[int]) -> Iterator[Record]:
        return islice(self.records, len(indices))


def numbered(name: str, rows: Iterable[Any]) -> Iterator[Record]:
    return (Record(f"{name} row {number}", row) for number, row in enumerate(rows, start=1))


def records_of(table: Table, step: int = 256) -> Iterator[Record]:
    """All of them, in order."""
    if isinstance(table, Stream):
        yield from table.records
    for first in range(0, table.count or 0, step):
        yield from table.take(range(table.count or 0)[first : first + step])


class Joined(Table):
    """Runs of the rows of other tables, one after another."""

    def __init__(self, runs: list[tuple[Table, range]]) -> None:
        self.runs = runs
        self.count = sum(len(run) for _, run in runs)
        self.continuous = all(table.continuous for table, _ in runs)

    def take(self, indices: Sequence[int]) -> Iterator[Record]:
        first = 0
        for table, run in self.runs:
            own = indices[bisect_left(indices, first) : bisect_left(indices, first + len(run))]
            if own:
                yield from table.take([run[index - first] for index in own])
            first += len(run)


def joined(tables: list[Table]) -> Table:
    return Joined([(table, range(table.count or 0)) for table in tables])


BOUND = r"\s*(-?\d{1,18}%?)?\s*"
SLICE = re.compile(rf"\s*([\w.-]*)\s*(?:\[{BOUND}:{BOUND}\]\s*)?")


@dataclass
class Slice:
    """`name[start:end]`. A bound may be absent, negative or a percentage."""

    name: str
    start: str | None
    end: str | None

    def within(self, count: int) -> range:
        def place(bound: str | None) -> int | None:
            if bound is None:
                return None
            if not bound.endswith("%"):
                return int(bound)
            share = int(bound[:-1])
            return max(round(share * count / 100) + (count if share < 0 else 0), 0)

        return range(count)[place(self.start) : place(self.end)]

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
