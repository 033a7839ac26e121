"""Tables whose rows are read only on request. Each row becomes one sample."""

import sys
from abc import ABC, abstractmethod
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

from burnish._errors import InputError, reason


class Record(NamedTuple):
    place: str  # The row's location, for messages.
    value: Any
    folder: Path | None = None  # The folder that the row's paths are relative to.
    padded: bool = False  # Whether Arrow padded the row's objects with the keys of all the others.


class Table(ABC):
    size = 0
    continuous = False  # Whether the rows are pieces of continuous text.

    def size_up_to(self, most: int) -> int:
        """Returns the number of rows, up to `most`. A file is not read any further."""
        return min(self.size, most)

    def count(self) -> int | None:
        """Returns the number of rows, or None for a stream."""
        return self.size_up_to(sys.maxsize)

    @abstractmethod
    def take(self, indices: Sequence[int]) -> Iterator[Record]:
        """Yields the rows at ascending `indices`. A stream is read in order, and may end early."""


class Indexed(Table):
    """A table over a list, a `datasets.Dataset`, or another indexable object."""

    def __init__(
        self, name: str, rows: Any, folder: Path | None = None, padded: bool = False
    ) -> None:
        self.name, self.rows, self.folder, self.padded = name, rows, folder, padded
        self.size = len(rows)

    def take(self, indices: Sequence[int]) -> Iterator[Record]:
        for index in indices:
            place = f"{self.name} sample {index + 1}"
            try:
                row = self.rows[index]
            except (OSError, ValueError) as error:  # `datasets` decodes its images here.
                raise InputError(f"{place} cannot be read: {reason(error)}.") from error
            yield Record(place, row, self.folder, self.padded)


def is_padded(rows: Any) -> bool:
    """Whether these are rows of `datasets` that Arrow holds as structs, and not as JSON text."""
    return hasattr(rows, "features") and "Json(" not in str(rows.features)


# A batch of rows, and the position at which reading can resume after them, if there is one.
Batch = tuple[Any, Any]


class FileTable(Table):
    """A file that is read in batches. It remembers positions in the file, and keeps no rows."""

    def __init__(self, path: Path) -> None:
        self.path, self.size, self.is_counted = path, 0, False
        self.starts = [0]  # The index of the row at each position.
        self.positions: list[Any] = [None]

    @abstractmethod
    def batches(self, position: Any) -> Iterator[Batch]:
        """Yields batches from `position` onward. None is the start of the file."""

    @abstractmethod
    def record(self, batch: Any, offset: int, index: int) -> Record:
        """Decodes one row of a batch. `index` is its number in the file."""

    def size_up_to(self, most: int) -> int:
        if self.size < most and not self.is_counted:
            self.size = self.starts[-1]
            for batch, position in self.batches(self.positions[-1]):
                self.size += len(batch)
                if position is not None:
                    self.starts.append(self.size)
                    self.positions.append(position)
                if self.size >= most:
                    return most
            self.is_counted = True
        return min(self.size, most)

    def take(self, indices: Sequence[int]) -> Iterator[Record]:
        end = -1  # The index of the row after the current batch.
        for index in indices:
            nearest = bisect_right(self.starts, index) - 1
            if self.starts[nearest] > end:
                end, batches = self.starts[nearest], self.batches(self.positions[nearest])
            while index >= end:
                if (following := next(batches, None)) is None:
                    raise InputError(f"{self.path} ends before its row {index + 1}. It is damaged.")
                batch, end = following[0], end + len(following[0])
            yield self.record(batch, index - end + len(batch), index)


class Stream(Table):
    def __init__(self, records: Iterable[Record]) -> None:
        self.records = iter(records)

    def count(self) -> None:
        return None

    def take(self, indices: Sequence[int]) -> Iterator[Record]:
        return islice(self.records, len(indices))


def numbered(name: str, rows: Iterable[Any], padded: bool) -> Iterator[Record]:
    return (Record(f"{name} sample {i}", row, None, padded) for i, row in enumerate(rows, 1))


def named_failures(name: str, rows: Iterable[Any]) -> Iterator[Any]:
    """Yields the rows, and names the one that fails when `datasets` decodes its images."""
    number = 1
    try:
        for row in rows:
            yield row
            number += 1
    except OSError as error:
        raise InputError(f"{name} sample {number} cannot be read: {reason(error)}.") from error


def records_of(table: Table) -> Iterator[Record]:
    """Yields all rows in order. The steps double, since each may read a file from its start."""
    if isinstance(table, Stream):
        yield from table.records
    first = 0
    while indices := range(first, table.size_up_to(2 * first + 256)):
        yield from table.take(indices)
        first = indices.stop


class RowRange(Table):
    """A range of consecutive rows of another table."""

    def __init__(self, table: Table, rows: range) -> None:
        self.table, self.rows = table, rows
        self.size, self.continuous = len(rows), table.continuous

    def take(self, indices: Sequence[int]) -> Iterator[Record]:
        return self.table.take([self.rows[index] for index in indices])


class Joined(Table):
    """The concatenation of several tables."""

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


def row_at(bound: str, size: int) -> int:
    if bound.isdigit():  # The usual slices do not need `datasets`, which is slow to import.
        return min(int(bound), size)
    from datasets import ReadInstruction

    # The sign is handled here, since `datasets` takes all rows for a `[-1%:]` that rounds to none.
    instruction = ReadInstruction.from_spec(f"rows[:{bound.removeprefix('-')}]")
    count: int = instruction.to_absolute({"rows": size})[0].to
    return size - count if bound.startswith("-") else count


class Slice(NamedTuple):
    """One term of `--split`: a name, and bounds such as `[:5%]`."""

    name: str
    bounds: str

    @property
    def needs_count(self) -> bool:
        return "%" in self.bounds or "-" in self.bounds

    def rows(self, size: int = sys.maxsize) -> range:
        """Raises ValueError if the bounds are malformed."""
        start, end = (self.bounds or "[:]").removeprefix("[").removesuffix("]").split(":")
        return range(row_at(start or "0", size), row_at(end, size) if end else size)

    def of_table(self, table: Table) -> RowRange:
        most = sys.maxsize if self.needs_count else self.rows().stop
        return RowRange(table, self.rows(table.size_up_to(most)))

    def of_stream(self, records: Iterator[Record]) -> Iterator[Record]:
        if self.needs_count:
            raise InputError(
                "A stream has no known length, so --split takes neither percentages nor negative "
                "bounds there. Give numbers of samples."
            )
        return islice(records, self.rows().start, self.rows().stop)


def read_slices(split: str) -> list[Slice]:
    terms = [term.partition("[") for term in split.split("+")]
    slices = [Slice(name.strip(), "".join((mark + rest).split())) for name, mark, rest in terms]
    with suppress(ValueError):
        for each in slices:
            each.rows()
        is_complete = (each.bounds.endswith("]") if each.bounds else each.name for each in slices)
        if not split or all(is_complete):
            return slices
    raise InputError(
        f'--split is "{split[:80]}"; expected a name, a slice such as `test[:512]` or '
        "`train[10%:15%]`, or several joined by +."
    )
