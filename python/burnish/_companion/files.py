"""Opens a user's file as a table, with the library for its format."""

import bz2
import csv
import gzip
import io
import json
import lzma
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from enum import Enum
from itertools import accumulate, chain, islice, tee
from pathlib import Path
from typing import IO, Any

from burnish._companion.layouts import IMAGE_COLUMNS, SHEET_COLUMNS, is_chat
from burnish._companion.tables import Batch, FileTable, Indexed, Record, Table
from burnish._companion.token_set import write_errors
from burnish._errors import Error, InputError, MachineError, reason

MAX_LINE = 100_000_000
JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
ARROW_SUFFIXES = (".parquet", ".arrow", ".feather")
TABLE_SUFFIXES = (*JSON_SUFFIXES, ".csv", ".tsv", *ARROW_SUFFIXES)
TEXT_SUFFIXES = (".txt", ".text", ".md", ".rst", ".raw", "")
SEPARATORS = ",;\t|"
# Matches an object with its first key, alone or inside arrays, or an array of strings.
JSON_START = re.compile(r"""[\[\s]*\{\s*["'][^"'\n]*["']\s*:|\[\s*"(\\.|[^"\\\n])*"\s*,\s*["]""")


def open_zstd(path: Path) -> IO[bytes]:
    import pyarrow

    return io.BufferedReader(pyarrow.input_stream(path, compression="zstd"))


def only_member(path: Path) -> str | None:
    """Returns the name of the file in a zip archive, or None unless it holds exactly one."""
    with suppress(OSError, zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.search("^__MACOSX/|/$", name)]
        return names[0] if len(names) == 1 else None
    return None


def open_zip(path: Path) -> IO[bytes]:
    with zipfile.ZipFile(path) as archive:
        if (name := only_member(path)) is None:
            raise InputError(f"{path} is named as one file, but holds several. Unpack it.")
        return archive.open(name)


DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": open_zstd,
    ".zstd": open_zstd,
    ".zip": open_zip,
}


def is_compressed(path: Path) -> bool:
    return path.suffix.lower() in DECOMPRESSORS


def unpacked_name(path: Path) -> Path:
    return path.with_suffix("") if is_compressed(path) else path


def format_of(path: Path) -> str:
    """Returns the suffix that names a file's format: `.jsonl` for `data.jsonl.gz`."""
    suffix = unpacked_name(path).suffix.lower()
    if path.suffix.lower() == ".zip" and suffix not in TABLE_SUFFIXES:
        return Path(only_member(path) or path).suffix.lower()
    return suffix


@contextmanager
def read_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from error
    except Exception as error:  # The decoders raise many exception types.
        raise InputError(f"{path} cannot be read: {reason(error)}.") from error


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    decompress = DECOMPRESSORS.get(path.suffix.lower())
    with read_errors(path), decompress(path) if decompress else path.open("rb") as file:
        yield file


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    with open_bytes(path) as file, io.TextIOWrapper(file, "utf-8-sig") as text:
        yield text


class Lines:
    """Numbers a text file's lines, and refuses an overlong line without reading all of it."""

    def __init__(self, path: Path, file: IO[str], number: int = 0) -> None:
        self.path, self.file, self.number, self.characters = path, file, number, 0

    def __iter__(self) -> Iterator[str]:
        while line := self.file.readline(MAX_LINE):
            self.number += 1
            self.characters += len(line)
            if len(line) == MAX_LINE:
                raise InputError(
                    f"{self.path} line {self.number} is longer than the limit of {MAX_LINE:,} "
                    "characters. Write one sample per line."
                )
            yield line


class LineTable(FileTable):
    """A JSON Lines file. A position is a file offset and the number of lines before it."""

    BATCH_CHARACTERS = 32_768

    def rows(self, lines: Lines) -> Iterator[tuple[int, Any]]:
        """Yields the first line's number and the content of each row that is not blank."""
        return ((lines.number, line) for line in lines if not line.isspace())

    def parse(self, line: int, row: Any) -> Any:
        return parse_json(row.rstrip(), self.path, line)

    def batches(self, position: Any) -> Iterator[Batch]:
        with open_text(self.path) as file:
            lines, batch, seeks = Lines(self.path, file), [], not is_compressed(self.path)
            if position:
                file.seek(position[0])
                lines.number = position[1]
            for row in self.rows(lines):
                batch.append(row)
                if lines.characters >= self.BATCH_CHARACTERS:
                    yield batch, (file.tell(), lines.number) if seeks else None
                    batch, lines.characters = [], 0
            yield batch, None

    def record(self, batch: Any, offset: int, index: int) -> Record:
        line, row = batch[offset]
        return Record(f"{self.path} line {line}", self.parse(line, row), self.path.parent)


def parse_json(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{path} line {first_line + error.lineno - 1} is not valid JSON: {error.msg} at column "
            f"{error.colno}. Write one object per line, or one array of objects."
        ) from error
    except (RecursionError, ValueError) as error:
        raise InputError(
            f"{path} line {first_line} nests too deeply, or has a number that is too long."
        ) from error


def rows_of_json(value: Any, known: Collection[str]) -> list[Any]:
    """Returns the rows of a single JSON value: an array, a wrapper object or a pandas table."""
    if not isinstance(value, dict) or not value:
        return value if isinstance(value, list) else [value]
    members, names = list(value.values()), {key.lower() for key in value}
    lists = [each for each in members if isinstance(each, list)]
    objects = [each for each in members if isinstance(each, dict) and "bytes" not in each]
    is_named = not names.isdisjoint(known)
    if not is_named and (
        all(map(str.isdigit, names))
        or (objects == members and any(key.lower() in known for key in members[0]))
    ):
        return members  # pandas' orient "index".
    if {"columns", "data"} <= value.keys() <= {"columns", "data", "index"}:
        frame = value  # pandas' orient "split".
    elif objects == members or (
        lists == members
        and any(
            isinstance(column[0], str if key.lower() in {"text", *SHEET_COLUMNS} else list)
            for key, column in value.items()
            if key.lower() in known and column
        )
    ):
        frame = {"data": value}  # pandas' default orient "columns", or a list per column.
    else:
        lists = [each for each in lists if each and isinstance(each[0], dict)] or lists
        return lists[0] if len(lists) == 1 and not is_named and not is_chat(lists[0]) else [value]
    import pandas

    return list(pandas.DataFrame(**frame, dtype=object).to_dict("records"))


class Quoting(Enum):
    """The ways in which a CSV file may use quotes, in the order in which they are tried."""

    DOUBLED = "doubles the quotes in its cells"
    ESCAPED = "escapes quotes with a backslash, as Spark does"
    NONE = "does not quote its cells as CSV does, so its quotes are text"
    DOUBLED_ACROSS_ROWS = "has quoted cells whose lines look like rows"


def with_doubled_quotes(lines: Iterator[str]) -> Iterator[str]:
    """Rewrites Spark's escapes. The `escapechar` of `csv` drops backslashes outside quotes too."""
    is_quoted = False

    def rewrite(match: re.Match[str]) -> str:
        nonlocal is_quoted
        is_quoted ^= match[0] == '"'
        return {'\\"': '""', "\\\\": "\\"}.get(match[0], match[0]) if is_quoted else match[0]

    return (re.sub(r'\\[\\"]|"', rewrite, line) for line in lines)


class CsvTable(LineTable):
    """A CSV or TSV file, read with Python's `csv`, the only reader here that refuses a stray quote.

    pyarrow and pandas drop the quotes of `"Hello," she said`, and join the rows after a quote that
    is never closed.
    """

    NO_SEPARATOR = "\x1f"  # For a single column, whose commas need no quotes.
    MOST_TITLE_LINES = 20
    FENCE = "```"  # A Markdown code fence, which a copied table may still have around it.

    def __init__(self, path: Path, known: Collection[str], note: Callable[[str], None]) -> None:
        super().__init__(path)
        csv.field_size_limit(MAX_LINE)
        self.note, self.columns, self.header_line, self.fenced = note, [""], 0, False
        self.dialect: dict[str, Any] = {"delimiter": self.NO_SEPARATOR, "strict": True}
        with open_text(path) as file, suppress(csv.Error):  # Reading the rows reports the error.
            self.find_header(enumerate(Lines(path, file), start=1), known)
        self.quoting = Quoting.DOUBLED
        self.has_tabs = self.dialect["delimiter"] == "\t" or (
            format_of(path) == ".tsv" and len(self.columns) == 1
        )
        names = [name.lower() for name in self.columns if name.lower() in known]
        if twice := [name for name in known if names.count(name) > 1]:
            raise InputError(f"{path} has two columns named `{twice[0]}`. Rename one.")
        if self.header_line > 1:
            note(f"{path}: taking line {self.header_line} as the header.")

    def find_header(self, lines: Iterator[tuple[int, str]], known: Collection[str]) -> None:
        """Takes as the header the first row that names a `known` column, or else the widest."""
        best = (False, 0)
        for _ in range(self.MOST_TITLE_LINES):
            number, line = next(lines, (0, ""))
            if line.startswith(self.FENCE) and not self.header_line:
                self.fenced = True
                continue
            for separator in "" if line.lower().startswith("sep=") else SEPARATORS:
                reader = csv.reader([line], delimiter=separator, skipinitialspace=True)
                cells = [cell.strip() for cell in next(reader, [])]
                # A data row may hold a word such as "text", but then usually holds a number too.
                is_data = best[1] >= len(cells) and any(cell.isdigit() for cell in cells)
                score = not is_data and any(cell.lower() in known for cell in cells), len(cells)
                if any(cells) and score > best:
                    best, self.columns, self.header_line = score, cells, number
                    self.dialect |= {
                        "delimiter": separator if len(cells) > 1 else self.NO_SEPARATOR,
                        "skipinitialspace": 0 < len(cells) - 1 <= line.count(f"{separator} "),
                    }
            if best[0]:
                return
            lines, ahead = tee(lines)
            with suppress(csv.Error):  # Skips the rest of a quoted cell, if its quote is closed.
                next(csv.reader(chain([line], (text for _, text in ahead)), **self.dialect))
                lines = ahead

    def rows(self, lines: Lines) -> Iterator[tuple[int, Any]]:
        start = max(lines.number, self.header_line) + 1
        texts: Iterator[str] = islice(lines, start - 1 - lines.number, None)
        texts = with_doubled_quotes(texts) if self.quoting is Quoting.ESCAPED else texts
        quote = None if self.quoting is Quoting.NONE else '"'
        try:
            for cells in csv.reader(texts, quotechar=quote, **self.dialect):
                if any(map(str.strip, cells)) and not (self.fenced and cells == [self.FENCE]):
                    if self.has_tabs:
                        self.check_tabs(cells, lines.number > start)
                    yield start, cells
                start = lines.number + 1
        except csv.Error as error:
            raise InputError(
                f"{self.path} line {lines.number} is not valid CSV: {reason(error)}. Close each "
                'quoted cell, and write a quote inside one as "".'
            ) from error

    def check_tabs(self, cells: list[str], spans_lines: bool) -> None:
        """Detects two stray quotes that join the rows between them, as many TSVs quote nothing."""
        width = len(self.columns)
        if self.quoting is Quoting.NONE and (len(cells) < width or any(cells[width:])):
            raise csv.Error("its cells do not match the header")
        if spans_lines and width > 1 and self.quoting is not Quoting.DOUBLED_ACROSS_ROWS:
            lines = filter(None, "\t".join(cells).split("\n"))
            if all(line.count("\t") == width - 1 for line in lines):
                raise csv.Error("a pair of quotes joins several rows")

    def size_up_to(self, most: int) -> int:
        """Counts rows, and retries with the next quoting style if they do not parse."""
        first, errors = self.quoting, list[InputError]()
        ways = list(Quoting) if self.has_tabs else [Quoting.DOUBLED, Quoting.ESCAPED]
        for quoting in ways[ways.index(first) :]:
            if errors:
                self.quoting = quoting
                super().__init__(self.path)
            try:
                size = super().size_up_to(most)
            except InputError as error:
                if type(error.__cause__) is not csv.Error:
                    raise
                errors.append(error)
                continue
            if errors:
                self.note(f"{self.path} {quoting.value}.")
            return size
        self.quoting = first
        super().__init__(self.path)
        raise errors[0]

    def parse(self, line: int, row: Any) -> Any:
        if any(row[len(self.columns) :]):
            raise InputError(
                f"{self.path} line {line} has {len(row)} cells, and the header "
                f"{len(self.columns)}. Put quotes around a cell that holds "
                f"{self.dialect['delimiter']!r}."
            )
        cells = chain(row, [""] * len(self.columns))
        return {name: cell for name, cell in zip(self.columns, cells, strict=False) if name}


class ArrowTable(FileTable):
    """An Arrow stream or file. `source` is `path`, or a decompressed copy of it."""

    def __init__(self, path: Path, source: Path) -> None:
        super().__init__(path)
        self.source = source

    def batches(self, position: Any) -> Iterator[Batch]:
        import pyarrow

        with read_errors(self.path), pyarrow.memory_map(str(self.source)) as file:
            if file.read_at(6, 0) == b"ARROW1":
                reader = pyarrow.ipc.open_file(file)
                for number in range(position or 0, reader.num_record_batches):
                    yield reader.get_batch(number), number + 1
            else:
                yield from ((batch, None) for batch in pyarrow.ipc.open_stream(file))

    def record(self, batch: Any, offset: int, index: int) -> Record:
        with read_errors(self.path):
            one = batch.slice(offset, 1)
            one.validate(full=True)  # Arrow trusts the offsets in a file.
            row = one.to_pylist(maps_as_pydicts="strict")[0]
            encoded = [field.name for field in one.schema if "arrow.json" in str(field.type)]
            if encoded:  # `datasets` stores objects whose keys differ as JSON text.
                from datasets import Features

                features = Features.from_arrow_schema(one.schema)
                row |= {name: features.decode_column([row[name]], name)[0] for name in encoded}
        return Record(f"{self.path} row {index + 1}", row, self.path.parent, padded=not encoded)


class ParquetTable(ArrowTable):
    """A Parquet file. A position is the index of a row group."""

    def __init__(self, path: Path, source: Path) -> None:
        from pyarrow import parquet

        super().__init__(path, source)
        with read_errors(path):
            self.footer = parquet.read_metadata(source)
            groups = range(self.footer.num_row_groups)
            self.starts = [0, *accumulate(self.footer.row_group(i).num_rows for i in groups)]
        self.positions, self.size, self.is_counted = list(groups), self.starts.pop(), True

    def batches(self, position: Any) -> Iterator[Batch]:
        from pyarrow import parquet

        options = {"metadata": self.footer, "buffer_size": 1 << 20, "pre_buffer": False}
        with read_errors(self.path), parquet.ParquetFile(self.source, **options) as file:
            for group in self.positions[position:]:
                for batch in file.iter_batches(64, [group], use_threads=False):
                    yield batch, None


class TextTable(FileTable):
    """A text document. A large one is split into pieces, so that samples come from all of it."""

    WHOLE_BYTES = 8_000_000
    PIECE_BYTES = 65_536
    continuous = True

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with open_bytes(path) as file:
            size = len(file.read(self.WHOLE_BYTES + 1)) if is_compressed(path) else file.seek(0, 2)
        self.piece = self.PIECE_BYTES if size > self.WHOLE_BYTES else self.WHOLE_BYTES
        if not is_compressed(path):
            self.starts = list(range(-(-size // self.piece)))
            self.positions, self.size, self.is_counted = self.starts, len(self.starts), True

    def start_in(self, block: bytes) -> int:
        """Returns where a piece starts: after a newline, or else at a character boundary."""
        ahead = block[: self.piece // 2]
        within = next((i for i, byte in enumerate(ahead) if byte & 0xC0 != 0x80), len(ahead))
        return ahead.find(b"\n") + 1 or within

    def batches(self, position: Any) -> Iterator[Batch]:
        with open_bytes(self.path) as file:
            offset = file.seek(position * self.piece) if position else 0
            block = file.read(self.piece)
            while block:
                start, after = self.start_in(block) if offset else 0, file.read(self.piece)
                yield [(offset + start, block[start:] + after[: self.start_in(after)])], None
                block, offset = after, offset + self.piece

    def record(self, batch: Any, offset: int, index: int) -> Record:
        start, piece = batch[0]
        with read_errors(self.path):
            text = io.TextIOWrapper(io.BytesIO(piece), "utf-8-sig").read()
        if "\0" in text:
            raise InputError(f"{self.path} holds NUL bytes, so it is not text. Save it as UTF-8.")
        return Record(f"{self.path} from byte {start:,}", {"text": text})


class CaptionFiles(Table):
    """Image files, each with an optional caption in a .txt file of the same name."""

    def __init__(self, images: list[Path]) -> None:
        self.images, self.size = images, len(images)

    def take(self, indices: Sequence[int]) -> Iterator[Record]:
        for index in indices:
            image = self.images[index]
            row = {"image": image.name}
            if image.with_suffix(".txt").is_file():
                with open_text(image.with_suffix(".txt")) as file:
                    row["caption"] = file.read().strip()
            yield Record(f"{image.parent} sample {index + 1}", row, image.parent)


def unzip(path: Path, scratch: Path) -> Path:
    with read_errors(path), write_errors(scratch), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > shutil.disk_usage(scratch).free:
            raise MachineError(
                f"{path} unpacks to {size:,} bytes, more than {scratch} has room for. Set "
                "TMPDIR to a larger disk."
            )
        folder = Path(tempfile.mkdtemp(dir=scratch), path.name)
        archive.extractall(folder)
    return folder


def head_of(path: Path) -> str:
    with open_bytes(path) as file:
        return file.read(65_536).decode("utf-8-sig", "replace").lstrip(" \r\n")


@dataclass
class Opener:
    known: Collection[str]  # The lowercase names of the columns that can be used.
    note: Callable[[str], None]
    scratch: Path

    def open(self, path: Path) -> Table:
        suffix = format_of(path)
        if suffix in JSON_SUFFIXES:
            return self.open_json(path)
        if suffix in ARROW_SUFFIXES:
            return (ParquetTable if suffix == ".parquet" else ArrowTable)(path, self.unpack(path))
        if suffix not in (*TABLE_SUFFIXES, *TEXT_SUFFIXES):
            raise InputError(
                f'{path}: cannot read a "{suffix}" file as a dataset. Save it as .jsonl.'
            )
        if suffix in TABLE_SUFFIXES:
            return CsvTable(path, self.known, self.note)
        if JSON_START.match(head := head_of(path)):
            raise InputError(
                f"{path} is named as plain text, but starts as JSON Lines or JSON. Give it the "
                "extension .jsonl, or its syntax would be tokenized too."
            )
        return CsvTable(path, self.known, self.note) if self.is_table(head) else TextTable(path)

    def is_table(self, head: str) -> bool:
        """Whether a text shows at least two of three signs of CSV.

        The signs are a header of plain names, a known column, and rows as wide as the header.
        """
        for separator in SEPARATORS:
            rows: list[list[str]] = []
            with suppress(csv.Error):
                reader = csv.reader(io.StringIO(head, None), delimiter=separator)
                rows += islice(filter(None, reader), 20)
            if not rows or len(names := [cell.lower() for cell in rows[0]]) < 2:
                continue
            # pandas gives its index no name. The last row may be cut off.
            are_names = all(re.fullmatch(r"\w*", name, re.ASCII) for name in names)
            whole = rows[: max(3, len(rows) - 1)]
            are_even = len(rows) > 2 and all(len(row) == len(names) for row in whole)
            is_known = any(name in self.known for name in names)
            if are_names + are_even + is_known >= 2 or names[0].strip() in IMAGE_COLUMNS:
                return True
        return False

    def open_json(self, path: Path) -> Table:
        with open_text(path) as file:
            first = next((line for line in Lines(path, file) if not line.isspace()), "").strip()
            is_spread = first.startswith("[") or first.endswith(("{", "[", ","))
            if not is_spread and not (first and all(map(str.isspace, Lines(path, file)))):
                return LineTable(path)
        with open_text(path) as file:
            if len(text := file.read(MAX_LINE + 1)) > MAX_LINE:
                raise InputError(
                    f"{path} is one JSON value of over {MAX_LINE:,} characters. Save it as JSON "
                    "Lines."
                )
            value = parse_json(text.rstrip(), path, 1)
            rows = rows_of_json(value, self.known)
        is_one_line = not is_spread and rows == [value]
        return LineTable(path) if is_one_line else Indexed(str(path), rows, path.parent)

    def unpack(self, path: Path) -> Path:
        """Decompresses a Parquet or Arrow file into a copy, since both need random access."""
        if not is_compressed(path):
            return path
        with write_errors(self.scratch):
            copy = Path(tempfile.mkdtemp(dir=self.scratch), unpacked_name(path).name)
        with open_bytes(path) as packed, write_errors(copy), copy.open("wb") as file:
            shutil.copyfileobj(packed, file)
        return copy
