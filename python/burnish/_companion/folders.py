"""Decides which of a folder's files are its dataset, and how they form splits.

Files are sorted into kinds by their content, and one kind is read. If that would leave out more
data than it reads, the user has to choose.

The file patterns of `datasets` are not used, because they take `how_to_train_a_dog.txt` as the
whole training split, and read only the files of the most common format.
"""

import os
import re
from collections.abc import Callable, Iterable, Mapping
from enum import IntEnum
from functools import cache, partial
from pathlib import Path

from burnish._companion.copies import copies_among, grouped
from burnish._companion.files import (
    TABLE_SUFFIXES,
    TEXT_SUFFIXES,
    CaptionFiles,
    Opener,
    format_of,
    head_of,
    is_compressed,
    unpacked_name,
)
from burnish._companion.images import IMAGE_SUFFIXES, looks_like_image
from burnish._companion.layouts import IMAGE_COLUMNS, unquoted
from burnish._companion.tables import Joined, Table
from burnish._errors import InputError

Splits = Mapping[str, Callable[[], Table]]

HELD_OUT = ("test", "val", "valid", "validation", "eval")
# The last three words are common in other names, so they name a split only beside a training split.
SPLIT_WORDS = ("train", *HELD_OUT, "testing", "evaluation", "dev")
SHARD_NUMBER = re.compile(r"[-_.]\d+(-of-\d+)?(-[0-9a-f]{16})?$")
SHARD_WORDS = {"part", "shard", "chunk", "of"}
HASH = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}([-.]c\d+)?|(?<![a-z])(?=[a-f]*\d)[0-9a-f]{6,}(?![a-z])"
)
HIDDEN = re.compile(r"\.|__|_(temporary|spark_metadata)$|dataset_infos?\.json|cache-\w{16}.*arrow")
# Delta Lake, Hudi and Iceberg keep the files of deleted rows, and list the live files in such logs.
TABLE_LOG = re.compile(r"_delta_log|\.hoodie|(v\d+|\d{5}-[-0-9a-f]{36})\.metadata\.json")
README = re.compile(r"(readme|licen[cs]e)([\W_].*)?")
NOTES = re.compile(r"notes?|notice|changelog|citation|metadata|manifest|requirements|\w+sums")
COMPRESSION_RATIO = 3  # Roughly, for text.
IMAGE_BYTES = 1000  # This many bytes of text give about as many tokens as an image.


class Kind(IntEnum):
    """What a file holds. A series of shards has the highest kind among its first files."""

    IGNORED = 0
    UNREADABLE = 1
    NOTE = 2
    JSON_OBJECT = 3  # Usually settings or statistics, but some datasets have one per sample.
    OTHER_TABLE = 4  # An index, or data that needs --text-column.
    IMAGE = 5
    DOCUMENT = 6
    SAMPLES = 7


def words_of(name: str) -> list[str]:
    """Returns the words of a name, without the numbers and hashes that tell shards apart."""
    words = re.findall("[a-z]+", HASH.sub("", name.lower()))
    return [word for word in words if word not in SHARD_WORDS]


def is_held_out(name: str) -> bool:
    return any(word in HELD_OUT for word in words_of(name))


def stem_of(file: Path) -> str:
    """Returns a file's stem, also without Spark's codec name or a remaining format suffix."""
    return re.sub(r"\.(snappy|zstd|gz|lz4|jsonl?|[ct]sv|parquet)$", "", unpacked_name(file).stem)


def series_of(file: Path) -> tuple[str, ...]:
    """Returns a key that all the shards of one table share."""
    return str(file.parent), format_of(file), *words_of(stem_of(file))


def can_open(file: Path) -> bool:
    """Whether a file's format is readable. Without an extension, only Spark's files count."""
    suffix = format_of(file)
    return suffix in TABLE_SUFFIXES + TEXT_SUFFIXES if suffix else file.name.startswith("part-")


def size_of(files: Iterable[Path]) -> int:
    """Estimates the files' total size in bytes after decompression."""

    def ratio(file: Path) -> int:
        is_packed = is_compressed(file) and format_of(file) != ".zip"
        return COMPRESSION_RATIO if is_packed or format_of(file) == ".parquet" else 1

    return sum(file.stat().st_size * ratio(file) for file in files if file.exists())


def files_in(folder: Path) -> list[Path]:
    """Lists files recursively, a folder's own first. Links never lead into a folder twice."""

    def fail(error: OSError) -> None:
        raise error

    files, seen = [], set()
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        if os.path.realpath(parent) in seen:
            folders.clear()
            continue
        seen.add(os.path.realpath(parent))
        if log := next(filter(TABLE_LOG.fullmatch, folders + names), None):
            raise InputError(
                f"{parent} has `{log}`, so it belongs to a versioned table whose files may hold "
                "deleted rows. Export the table's current rows as Parquet."
            )
        folders[:] = sorted(name for name in folders if not HIDDEN.match(name))
        files += [Path(parent, name) for name in sorted(names) if not HIDDEN.match(name)]
    return [file for file in files if file.is_file() or not file.exists()]  # No pipes.


class Folder:
    """A dataset's folder, `root`. Messages use `name`, which differs for an unpacked archive."""

    def __init__(self, root: Path, opener: Opener, name: Path) -> None:
        self.root, self.opener, self.name = root, opener, name
        self.open = cache(opener.open)
        files = files_in(root)
        images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
        captions = {image.with_suffix(each) for image in images for each in (".txt", ".json")}
        self.files = [file for file in files if file not in captions]
        self.kinds: dict[Path, Kind] = {}
        for series in grouped(self.files, series_of).values():
            self.kinds |= dict.fromkeys(series, max(map(self.kind_of, series[:3])))
        # `a.pdf` beside `a.txt`, `a.tar` beside `a/` and `a.csv.md5` beside `a.csv` add no data.
        readable = {*images, *filter(can_open, self.files)}
        names = readable | {each for f in readable for each in (f.with_suffix(""), f.parent)}
        for file in set(self.files) - readable:
            if file.with_suffix("") in names:
                self.kinds[file] = Kind.IGNORED

    def kind_of(self, file: Path) -> Kind:
        suffix, stem = format_of(file), stem_of(file).lower()
        if file.suffix.lower() in IMAGE_SUFFIXES:
            return Kind.IMAGE
        if suffix not in TABLE_SUFFIXES and README.fullmatch(stem):
            return Kind.IGNORED
        if not can_open(file) and file.with_suffix("").suffix not in TABLE_SUFFIXES:
            return Kind.UNREADABLE
        try:
            table = self.open(file)
            if table.continuous:
                return Kind.NOTE if NOTES.fullmatch(stem) else Kind.DOCUMENT
            rows = [record.value for record in table.take(range(table.size_up_to(2)))]
        except InputError:  # A broken shard must not be skipped. Reading it reports the error.
            return Kind.SAMPLES if suffix not in TEXT_SUFFIXES else Kind.DOCUMENT
        if not rows:
            return Kind.IGNORED
        if len(rows) == 1 and isinstance(rows[0], dict) and suffix == ".json":
            return Kind.JSON_OBJECT
        return Kind.SAMPLES if any(map(self.is_sample, rows)) else Kind.OTHER_TABLE

    def is_sample(self, row: object) -> bool:
        """Whether a row is a sample. A bare string or a `filename` column is not enough."""
        if not isinstance(row, dict):
            return isinstance(row, list)
        names = {str(key).strip().lower() for key in row}.difference(IMAGE_COLUMNS)
        has_image = any(looks_like_image(unquoted(value)) for value in row.values())
        return has_image or not names.isdisjoint(self.opener.known)

    def splits(self) -> Splits:
        """Returns the folder's splits by name. The default split has the empty name."""
        usable = [file for file in self.files if self.kinds[file] > Kind.UNREADABLE]
        if not (kinds := grouped(usable, self.kinds.__getitem__)):
            raise InputError(
                f"{self.name} holds no dataset: no JSON, CSV, Parquet, Arrow or text files, and no "
                f"images. It has {self.shown(self.files) or 'no other files'}."
            )
        data = kinds.get(Kind.SAMPLES) or max(kinds.values(), key=self.amount_of_text)
        # --split can also name a format, a file without its shard number, or a subfolder.
        depth, others = len(self.root.parts), [f for f in usable if self.kinds[f] != Kind.IMAGE]
        groups = grouped(usable, lambda file: f"*{format_of(file)}")
        groups |= grouped(others, lambda file: SHARD_NUMBER.sub("", stem_of(file)))
        for files in (usable, data):
            groups |= grouped((f for f in files if f.parent != self.root), lambda f: f.parts[depth])
        named = self.named_splits(data)
        unnamed = named.pop("", [])
        splits = {name: partial(self.read, files) for name, files in (groups | named).items()}
        if not unnamed and "train" not in named:  # There are only held-out splits.
            return splits | ({"": partial(self.read, data)} if len(named) == 1 else {})
        default = partial(self.read_default, named, unnamed)
        return splits | {"": default} | ({} if "train" in named else {"train": default})

    def amount_of_text(self, files: list[Path]) -> int:
        return IMAGE_BYTES * len(files) if self.kinds[files[0]] == Kind.IMAGE else size_of(files)

    def split_name(self, file: Path) -> tuple[str, list[str]]:
        """Returns the split word that starts or ends a name in the path, and that name's other
        words.

        A name that consists only of a split word is preferred, and then the last name in the path.
        """
        found = []
        for name in (*file.parent.parts[len(self.root.parts) :], stem_of(file)):
            words = ["train" if word == "training" else word for word in words_of(name)]
            if word := next((each for each in words[-1:] + words[:1] if each in SPLIT_WORDS), ""):
                found.append((word, [each for each in words if each != word]))
        return next((each for each in found if not each[1]), found[-1] if found else ("", []))

    def named_splits(self, files: list[Path]) -> dict[str, list[Path]]:
        """Returns the files of each split. Files that are in no split are under the empty name."""
        names = {file: self.split_name(file) for file in files}
        words = {word for word, _ in names.values()}
        counted = SPLIT_WORDS if "train" in words else HELD_OUT
        splits = grouped(files, lambda file: names[file][0] if names[file][0] in counted else "")
        unnamed, has_both = splits.get("", []), "train" in words and bool(words - {"", "train"})
        may_be_subjects = unnamed and self.kinds[files[0]] in (Kind.DOCUMENT, Kind.IMAGE)
        if may_be_subjects and not (has_both and 2 * size_of(unnamed) < size_of(files)):
            return {"": files}  # Such as `train.md` among a manual's pages.
        for word, own in splits.items():
            rests = grouped(own, lambda file: " ".join(names[file][1]))
            splits[word] = (word and (rests.get("") or rests.get("sft"))) or own
        return splits

    def read_default(self, named: dict[str, list[Path]], unnamed: list[Path]) -> Table:
        """Reads the training split. Raises InputError if it is unclear which files belong to it."""
        train = named.get("train", [])
        rest = self.split_name(train[0])[1] if train else None
        is_plain = rest in ([], ["sft"])
        files = train if is_plain else unnamed + train
        kind, taken = self.kinds[files[0]], set(files)

        def is_alternative(file: Path) -> bool:
            if file in taken or self.kinds[file] in (Kind.IGNORED, Kind.IMAGE):
                return False
            if word := self.split_name(file)[0]:
                return not train or (word == "train" and not rest)
            return self.kinds[file] == kind or not (is_plain and kind == Kind.SAMPLES)

        alternatives = list(filter(is_alternative, self.files))
        if train and unnamed and not is_plain and len(named) > 1:
            # The unnamed files may be more data, or the whole dataset before it was split.
            files, alternatives = train, unnamed
        elif size_of(alternatives) <= size_of(files):
            return self.read(files)
        raise InputError(
            f"{self.name} has {self.shown(files)}, and also {self.shown(alternatives)}. It is not "
            "clear which are the dataset. Name one file as the dataset, or choose with --split: a "
            "file's name without its extension, a subfolder, a format such as '*.txt', or a sum "
            "such as a+b. Unpack or convert a file in a format that Burnish does not read."
        )

    def read(self, files: list[Path]) -> Table:
        are_images = all(self.kinds[file] == Kind.IMAGE for file in files)
        files = files if are_images else [f for f in files if self.kinds[f] != Kind.IMAGE]
        if copies := set() if are_images else self.copies_in(files):
            self.opener.note(
                f"{self.name}: other files hold the rows of {self.shown(sorted(copies))}."
            )
        kept = [file for file in files if file not in copies]
        taken = set(kept)
        left = [file for file in self.files if file not in taken]
        if self.kinds[kept[0]] == Kind.SAMPLES:  # The samples name the images that they need.
            left = [file for file in left if self.kinds[file] != Kind.IMAGE]
        self.opener.note(
            f"{self.name}: reading {self.shown(kept)}"
            + (f"; leaving out {self.shown(left)}." if left else ".")
        )
        return CaptionFiles(kept) if are_images else Joined([self.open(file) for file in kept])

    def copies_in(self, files: list[Path]) -> set[Path]:
        """Compares whole series of shards first, and then single files."""
        find = partial(copies_among, open_file=self.open, known=self.opener.known)
        # Only documents with the same start are read whole.
        if self.kinds[files[0]] == Kind.DOCUMENT:
            alike = grouped(files, lambda file: hash(head_of(file))).values()
            return {copy for own in alike for copy in find([[file] for file in own])}
        copies = find(list(grouped(files, series_of).values()))
        return copies | find([[file] for file in files if file not in copies])

    def shown(self, files: list[Path]) -> str:
        names = ", ".join(f"`{file.relative_to(self.root)}`" for file in files[:12])
        return names + (f" and {len(files) - 12:,} more" if len(files) > 12 else "")
