"""Users' files as tables. They find where their rows are, and keep none of them."""

import csv
import json
import re
from array import array
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import Any

from burnish._companion.tables import Indexed, Record, Table
from burnish._errors import InputError, reason

MAX_LINE = 100_000_000
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
TABLE_SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv", ".parquet")
TEXT_SUFFIXES = (".txt", ".text", ".md", ".rst", ".raw", "")
# An array, or an object that is spread over lines.
DOCUMENT_START = re.compile(r"\[|\{[ \t]*[\r\n]")


class Lines:
    """The lines of a UTF-8 file, with or without a byte order mark, and with any kind of end."""

    def __init__(self, path: Path, stream: Any) -> None:
        self.path, self.stream = path, stream
        self.offset = self.number = 0  # The bytes and the lines so far.

    def seek(self, offset: int, number: int) -> None:
        self.stream.seek(offset)
        self.offset, self.number = offset, number

    def __iter__(self) -> Iterator[str]:
        while line := self.stream.readline(MAX_LINE):
            self.number += 1
            if len(line) == MAX_LINE:
                raise InputError(
                    f"{self.path} line {self.number} is longer than the limit of {MAX_LINE:,} "
                    "characters. Write one row a line."
                )
            self.offset += len(line) if line.isascii() else len(line.encode())
            if line.endswith(("\r\n", "\r")):
                line = line.rstrip("\r\n") + "\n"
            yield line.removeprefix("\ufeff") if self.number == 1 else line


@contextmanager
def open_lines(path: Path) -> Iterator[Lines]:
    with path.open(encoding="utf-8", newline="") as stream:
        lines = Lines(path, stream)
        try:
            yield lines
        except UnicodeDecodeError as error:
            raise InputError(
                f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8."
            ) from error
        except csv.Error as error:
            raise InputError(
                f"{path} line {lines.number} is not valid CSV: {reason(error)}. Close each quoted "
                'cell, and write a quote inside one as "".'
            ) from error


class LineTable(Table):
    """Remembers the byte and the line at which each row starts."""

    def __init__(self, path: Path, start: tuple[int, int] = (0, 0)) -> None:
        self.path = path
        self.offsets, self.numbers = array("q"), array("q")
        self.unscanned = start

    def size_up_to(self, most: int) -> int:
        if len(self.offsets) < most:
            with open_lines(self.path) as lines:
                lines.seek(*self.unscanned)
                for has_content in self.scan(lines):
                    if has_content:
                        self.offsets.append(self.unscanned[0])
                        self.numbers.append(self.unscanned[1])
                    self.unscanned = lines.offset, lines.number
                    if len(self.offsets) == most:
                        break
        return min(len(self.offsets), most)

    def scan(self, lines: Lines) -> Iterator[bool]:
        """Reads a row at a time, and says whether it is more than blanks."""
        return (bool(line) and not line.isspace() for line in lines)

    def read(self, lines: Lines, place: str) -> Any:
        return parse_json(next(iter(lines)).rstrip(), self.path, lines.number)

    def take(self, indices: Sequence[int]) -> Iterator[Record]:
        with open_lines(self.path) as lines:
            for index in indices:
                lines.seek(self.offsets[index], self.numbers[index])
                place = f"{self.path} line {lines.number + 1}"
                yield Record(place, self.read(lines, place), self.path.parent)


def parse_json(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path} line {first_line + error.lineno - 1} is not valid JSON: {error.msg} at column "
            f"{error.colno}. Write one object a line, or one array of objects."
        ) from error
    except (RecursionError, ValueError) as error:
        raise InputError(
            f"{path} line {first_line} nests too deeply, or has a number that is too long."
        ) from error


def open_json(path: Path, known: Collection[str]) -> Table:
    with open_lines(path) as lines:
        start = lines.stream.read(4096).lstrip("\ufeff \t\r\n")
        if not DOCUMENT_START.match(start):
            return LineTable(path)
        if path.stat().st_size > MAX_LINE:
            raise InputError(
                f"{path} is one JSON value of over {MAX_LINE:,} bytes. Save it as JSON Lines."
            )
        lines.seek(0, 0)
        rows = parse_json("".join(lines), path, 1)
    if isinstance(rows, dict):  # It wraps the rows, as in {"data": [...]}, or is the only one.
        lists = [value for value in rows.values() if isinstance(value, list)]
        wraps = len(lists) == 1 and not any(key.lower() in known for key in rows)
        rows = lists[0] if wraps else [rows]
    return Indexed(str(path), rows, path.parent)


class CsvTable(LineTable):
    """Its header is the first row that names a `known` column, and shows the separator."""

    SEPARATORS = ",;\t|"
    NO_SEPARATOR = "\x1f"  # For a single column, whose commas need no quotes.
    MOST_TITLE_LINES = 20
    FENCE = "```"  # Around a table that was copied from Markdown.

    def __init__(self, path: Path, known: Collection[str]) -> None:
        csv.field_size_limit(MAX_LINE)
        self.path, self.known = path, known
        self.columns: list[str] = []
        self.separator = self.NO_SEPARATOR
        self.padded = self.fenced = False
        with open_lines(path) as lines:
            super().__init__(path, self.read_header(lines))
        self.header_line = self.unscanned[1]

    def read_header(self, lines: Lines) -> tuple[int, int]:
        best = (False, 0)
        start = 0, 0
        for line in islice(lines, self.MOST_TITLE_LINES):
            if line.startswith(self.FENCE) and not self.columns:
                self.fenced = True
                continue
            for separator in self.SEPARATORS:
                reader = csv.reader([line], delimiter=separator, skipinitialspace=True)
                cells = [cell.strip() for cell in next(reader, [])]
                # A row of data may hold a word such as "text", and then mostly a number too.
                is_data = best[1] >= len(cells) and any(cell.isdigit() for cell in cells)
                merit = (
                    not is_data and any(cell.lower() in self.known for cell in cells),
                    len(cells),
                )
                if any(cells) and merit > best and not line.lower().startswith("sep="):
                    best, self.columns, start = merit, cells, (lines.offset, lines.number)
                    self.separator = separator if len(cells) > 1 else self.NO_SEPARATOR
                    self.padded = 0 < len(cells) - 1 <= line.count(f"{separator} ")
            if best[0]:
                break
            self.finish_row(line, lines)
        counts = Counter(name.lower() for name in self.columns)
        if twice := [name for name, count in counts.items() if name in self.known and count > 1]:
            raise InputError(f"{self.path} has two columns named `{twice[0]}`. Rename one.")
        return start

    def finish_row(self, line: str, lines: Lines) -> None:
        """A quoted cell may go on over more lines, none of which is a header."""
        position = lines.offset, lines.number
        try:
            next(self.rows(chain([line], lines)))
        except csv.Error:  # A title may open a quote and never close it.
            lines.seek(*position)

    def rows(self, lines: Iterable[str]) -> Iterator[list[str]]:
        return csv.reader(
            lines, delimiter=self.separator, skipinitialspace=self.padded, strict=True
        )

    def scan(self, lines: Lines) -> Iterator[bool]:
        for cells in self.rows(lines):
            yield any(cell.strip() for cell in cells) and not (
                self.fenced and cells == [self.FENCE]
            )

    def read(self, lines: Lines, place: str) -> Any:
        cells = next(self.rows(lines))
        if any(cells[len(self.columns) :]):
            raise InputError(
                f"{place} has {len(cells)} cells, and the header {len(self.columns)}. Put quotes "
                f"around a cell that holds {self.separator!r}."
            )
        cells += [""] * (len(self.columns) - len(cells))
        return {name: cell for name, cell in zip(self.columns, cells, strict=False) if name}


class ParquetTable(Table):
    BATCH_ROWS = 64

    def __init__(self, path: Path) -> None:
        from pyarrow import parquet

        self.path = path
        with self.errors():
            self.file = parquet.ParquetFile(path, buffer_size=1 << 20, pre_buffer=False)
        self.size = self.file.metadata.num_rows

    @contextmanager
    def errors(self) -> Iterator[None]:
        from pyarrow import ArrowException

        try:
            yield
        except (ArrowException, OSError) as error:
            raise InputError(f"{self.path} is not sound Parquet: {reason(error)}.") from error

    def take(self, indices: Sequence[int]) -> Iterator[Record]:
        left = list(reversed(indices))
        end = 0
        for group in range(self.file.num_row_groups):
            first, end = end, end + self.file.metadata.row_group(group).num_rows
            batches = self.file.iter_batches(self.BATCH_ROWS, [group], use_threads=False)
            while left and left[-1] < end:
                with self.errors():
                    batch = next(batches)
                while left and left[-1] < first + len(batch):
                    index = left.pop()
                    row = batch.slice(index - first, 1).to_pylist()[0]
                    yield Record(f"{self.path} row {index + 1}", row, self.path.parent)
                first += len(batch)


class TextTable(Table):
    """One document. A large one is in pieces, so that rows come from all over it."""

    WHOLE_BYTES = 8_000_000
    PIECE_BYTES = 65_536
    continuous = True

    def __init__(self, path: Path) -> None:
        self.path = path
        size = path.stat().st_size
        self.piece = self.PIECE_BYTES if size > self.WHOLE_BYTES else self.WHOLE_BYTES
        self.size = -(-size // self.piece)

    def start_of(self, index: int, file: Any) -> int:
        """Past a line's end, or failing that between two characters."""
        file.seek(index * self.piece)
        ahead = file.read(self.piece // 2) if index > 0 else b""
        within = next((i for i, byte in enumerate(ahead) if byte & 0xC0 != 0x80), len(ahead))
        return index * self.piece + (ahead.find(b"\n") + 1 or within)

    def take(self, indices: Sequence[int]) -> Iterator[Record]:
        with open_lines(self.path) as lines:
            file = lines.stream.buffer
            for index in indices:
                start, end = self.start_of(index, file), self.start_of(index + 1, file)
                file.seek(start)
                text = file.read(end - start).decode("utf-8-sig")
                if "\0" in text:
                    raise InputError(
                        f"{self.path} holds NUL bytes, so it is not text. Save it as UTF-8."
                    )
                text = text.replace("\r\n", "\n").replace("\r", "\n")
                yield Record(f"{self.path} from byte {start:,}", {"text": text})


def open_file(path: Path, known: Collection[str]) -> Table:
    """`known` has the names, in lower case, of the columns that would be of use."""
    suffix = path.suffix.lower()
    if suffix in JSON_SUFFIXES:
        return open_json(path, known)
    if suffix in (".csv", ".tsv"):
        return CsvTable(path, known)
    if suffix == ".parquet":
        return ParquetTable(path)
    if suffix in TEXT_SUFFIXES:
        return TextTable(path)
    raise InputError(f'{path}: cannot read a "{suffix}" file as a dataset. Save it as .jsonl.')
