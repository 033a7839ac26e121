"""Which of a folder's files are its dataset, and how they make splits.

The patterns of `datasets` are not used for this. They take `how_to_train_a_dog.txt` as the whole
training split, and read only the files of the most common format.
"""

import os
import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from enum import IntEnum
from functools import cache, partial
from pathlib import Path
from typing import TypeVar

from burnish._companion.copies import without_copies
from burnish._companion.files import (
    TABLE_SUFFIXES,
    TEXT_SUFFIXES,
    Opener,
    format_of,
    head_of,
    open_text,
    read_errors,
    unpacked_name,
)
from burnish._companion.images import IMAGE_SUFFIXES
from burnish._companion.layouts import holds_words
from burnish._companion.tables import Joined, Record, Table
from burnish._companion.token_set import write_errors
from burnish._errors import InputError, MachineError

Splits = Mapping[str, Callable[[], Table]]
Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)

HELD_OUT = ("test", "val", "valid", "validation", "eval")
# The last four are common in other names, so they name a split only beside another split.
SPLIT_WORDS = ("train", *HELD_OUT, "training", "testing", "evaluation", "dev")
SHARD_NUMBER = re.compile(r"[-_.]\d+(-of-\d+)?(-[0-9a-f]{16})?$")
SHARD_WORDS = {"part", "shard", "chunk", "of"}
HASH = re.compile(
    r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}([-.]c\d+)?|(?<![a-z])(?=[a-f]*\d)[0-9a-f]{6,}(?![a-z])"
)
HIDDEN = re.compile(r"\.|__|_(temporary|delta_log|spark_metadata)$")
METADATA = re.compile(
    r"readme|licen[cs]e|dataset_(infos?|dict)|meta(data)?|manifest|config|state|stats|statistics"
    r"|info|schema|cache-[0-9a-f]{16}.*"
)
NOTES = re.compile(
    r"(readme|licen[cs]e)([\W_].*)?|notes?|notice|changelog|citation|metadata|manifest"
    r"|requirements|(check|md5|sha256)sums?"
)
UNREADABLE = (".zip", ".tar", ".tgz", ".7z", ".rar", ".lz4", ".br", ".avro", ".orc", ".xlsx")


class Rank(IntEnum):
    """How much a table looks like a folder's data."""

    NO_ROWS = 0
    METADATA = 1
    UNKNOWN_COLUMNS = 2
    SAMPLES = 3


def words_of(name: str) -> list[str]:
    """The words of a name, without its numbers and whatever else tells shards apart."""
    words = re.findall("[a-z]+", HASH.sub("", name.lower()))
    return [word for word in words if word not in SHARD_WORDS]


def is_held_out(name: str) -> bool:
    return any(word in HELD_OUT for word in words_of(name))


def stem_of(file: Path) -> str:
    return re.sub(r"\.(snappy|zstd|gz|lz4)$", "", unpacked_name(file).stem)  # Spark names a codec.


def series_of(file: Path) -> tuple[str, ...]:
    """What the shards of one table have in common."""
    return format_of(file), *words_of(stem_of(file))


def is_document(file: Path) -> bool:
    """Whether it is a text file, and not a note on the dataset. Spark's have no extension."""
    stem = stem_of(file).lower()
    is_text = format_of(file) in TEXT_SUFFIXES and (format_of(file) or stem.startswith("part-"))
    return bool(is_text) and not NOTES.fullmatch(stem)


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups: dict[Key, list[Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def splits_named_by(names: Iterable[str], only_together: bool) -> dict[str, str]:
    """The split that each of some neighbouring files or folders belongs to, or "" for none.

    `train` names a split. `wiki_train` does so only beside `wiki_test`, or if all the names have
    such a word. With `only_together`, that last case is the only one.
    """
    words = {name: words_of(name) for name in names}
    found = {name: next((w for w in own if w in SPLIT_WORDS), "") for name, own in words.items()}
    rests = {name: tuple(w for w in own if w != found[name]) for name, own in words.items()}
    rivals = grouped(found, rests.__getitem__)
    splits = {rest: {found[name] for name in own} for rest, own in rivals.items()}
    are_all_named = all(found.values())

    def counts(name: str, word: str) -> bool:
        # `wiki_test` is held out from `wiki`, but `dog_train` does not replace `dog`.
        has_rival = bool(splits[rests[name]] - {word} - (set() if word in HELD_OUT else {""}))
        is_plain = not rests[name] and word in ("train", *HELD_OUT)
        return are_all_named or (not only_together and (has_rival or is_plain))

    return {
        name: word.replace("training", "train") if counts(name, word) else ""
        for name, word in found.items()
    }


def split_up(files: list[Path], depth: int, at_top: bool = True) -> dict[str, list[Path]]:
    """The files of each split, by the parts of their paths from `depth` on.

    Files that no name puts in a split are for training, unless a neighbour is named so.
    """
    entries = grouped(files, lambda file: file.parts[depth])
    folders = {entry for entry, own in entries.items() if len(own[0].parts) > depth + 1}
    are_images = files[0].suffix.lower() in IMAGE_SUFFIXES
    names = {
        entry: entry if entry in folders else "" if are_images else stem_of(own[0])
        for entry, own in entries.items()
    }
    # Deep among documents or classes of images, `train` is just a word.
    splits = splits_named_by(names.values(), not at_top and (are_images or is_document(files[0])))
    if len(entries) == len(folders) == 1 and len(words_of(*folders)) > 1:
        splits = dict.fromkeys(splits, "")  # Such as `my_training_data`, around the splits.
    named = grouped(entries, lambda entry: splits[names[entry]])
    found: dict[str, list[Path]] = {}
    for entry in named.pop("", []):
        below = {"train": entries[entry]}
        if entry in folders:
            below = split_up(entries[entry], depth + 1, at_top and len(entries) == 1)
        for split, own in below.items():
            found.setdefault(split, []).extend(own)
    for split, alike in named.items():
        exact = [entry for entry in alike if len(words_of(names[entry])) == 1]
        sft = [entry for entry in alike if words_of(names[entry]) == [split, "sft"]]
        found[split] = [file for entry in exact or sft or alike for file in entries[entry]]
    return found


def unzip(path: Path, opener: Opener) -> Path:
    with read_errors(path), write_errors(opener.scratch), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        if size > shutil.disk_usage(opener.scratch).free:
            raise MachineError(
                f"{path} unpacks to {size:,} bytes, more than {opener.scratch} has room for. Set "
                "TMPDIR to a larger disk."
            )
        folder = Path(tempfile.mkdtemp(dir=opener.scratch), path.name)
        archive.extractall(folder)
    return folder


def files_in(folder: Path) -> list[Path]:
    """At any depth, a folder's own files first. No folder is entered twice through links."""

    def fail(error: OSError) -> None:
        raise error

    files, seen = [], set()
    for parent, folders, names in os.walk(folder, onerror=fail, followlinks=True):
        if os.path.realpath(parent) in seen:
            folders.clear()
            continue
        seen.add(os.path.realpath(parent))
        folders[:] = sorted(name for name in folders if not HIDDEN.match(name))
        files += [Path(parent, name) for name in sorted(names) if not HIDDEN.match(name)]
    return [file for file in files if file.is_file() or not file.exists()]  # No pipes.


class CaptionFiles(Table):
    """Images, each with the text in a .txt file of the same name, if there is one."""

    def __init__(self, images: list[Path]) -> None:
        self.images, self.size = images, len(images)

    def take(self, indices: Sequence[int]) -> Iterator[Record]:
        for index in indices:
            image = self.images[index]
            row = {"image": image.name}
            if image.with_suffix(".txt").is_file():
                with open_text(image.with_suffix(".txt")) as file:
                    row["caption"] = file.read().strip()
            yield Record(f"{image.parent} row {index + 1}", row, image.parent)


class Folder:
    """`root` holds the files. `name` is for messages, and differs for an unpacked archive."""

    def __init__(self, root: Path, opener: Opener, name: Path) -> None:
        self.root, self.opener, self.name = root, opener, name
        self.open = cache(opener.open)
        files = files_in(root)
        self.images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
        pictured = {image.with_suffix(each) for image in self.images for each in (".txt", ".json")}
        pictured.update(self.images)
        self.files = [file for file in files if file not in pictured]
        self.tables = [file for file in self.files if format_of(file) in TABLE_SUFFIXES]

    def splits(self) -> Splits:
        """The default split has the empty name."""
        if not (data := self.find_data()):
            raise InputError(
                f"{self.name} holds no dataset: no JSON, CSV, Parquet, Arrow or text files, and no "
                f"images. It has {self.shown(self.files) or 'no other files'}."
            )
        depth = len(self.root.parts)
        # --split can also name a file, without its shard number, or a subfolder.
        files = dict.fromkeys(self.tables + ([] if data is self.images else data))
        splits = grouped(files, lambda file: SHARD_NUMBER.sub("", stem_of(file)))
        splits |= grouped((f for f in data if f.parent != self.root), lambda f: f.parts[depth])
        found = split_up(data, depth)
        if default := found.get("train") or (data if len(found) == 1 else []):
            found[""] = default
        return {name: partial(self.read, own) for name, own in (splits | found).items()}

    def find_data(self) -> list[Path]:
        """Tables if there are any, and otherwise text files or images."""
        texts = [file for file in self.files if is_document(file)]
        if self.images:
            self.tables += [file for file in texts if self.opener.is_header(head_of(file))]
        series = grouped(self.tables, series_of)
        ranks = {key: max(map(self.rank, files[:3])) for key, files in series.items()}
        best = max(ranks.values(), default=Rank.NO_ROWS)
        tables = [file for file in self.tables if ranks[series_of(file)] == best != Rank.NO_ROWS]
        if best > Rank.METADATA:
            return tables
        if texts and self.images:  # Documents may have figures, and photographs may have notes.
            is_above = len(texts[0].parts) < min(len(image.parts) for image in self.images)
            return texts if len(texts) > (1 if is_above else len(self.images)) else self.images
        is_alone = len(self.files) == 1 and stem_of(self.files[0]).lower() in ("note", "notes")
        return texts or self.images or (self.files if is_alone else tables)

    def rank(self, file: Path) -> Rank:
        """Judges a table by its name and its first rows."""
        is_metadata = METADATA.fullmatch(stem_of(file).lower())
        try:
            table = self.open(file)
            rows = [record.value for record in table.take(range(table.size_up_to(2)))]
        except InputError:  # A broken shard is reported when it is read.
            return Rank.METADATA if is_metadata else Rank.SAMPLES
        names = {key.strip().lower() for row in rows if isinstance(row, dict) for key in row}
        is_known = not names.isdisjoint(self.opener.known)
        is_one_object = len(rows) == 1 and bool(names) and format_of(file) == ".json"
        if not rows or (is_one_object and (is_metadata or not is_known)):
            return Rank.NO_ROWS
        if (is_metadata and not self.images) or (
            isinstance(rows[0], str) and not holds_words(rows)
        ):
            return Rank.METADATA
        is_split = not set(SPLIT_WORDS).isdisjoint(words_of(stem_of(file)))
        return Rank.SAMPLES if is_known or is_split or not names else Rank.UNKNOWN_COLUMNS

    def read(self, files: list[Path]) -> Table:
        self.refuse_unreadable(files)
        are_images = files[0].suffix.lower() in IMAGE_SUFFIXES
        kept = files if are_images else self.without_copies(files)
        taken = set(kept)
        others = self.files + ([] if files[0] in self.tables else self.images)
        left = self.shown([file for file in others if file not in taken])
        self.opener.note(
            f"{self.name}: reading {self.shown(kept)}" + (f"; leaving out {left}." if left else ".")
        )
        return CaptionFiles(kept) if are_images else self.joined(kept)

    def joined(self, files: list[Path]) -> Table:
        return Joined([self.open(file) for file in files])

    def without_copies(self, files: list[Path]) -> list[Path]:
        """Compares the files of one name first, and then whole series of shards."""
        kept: set[Path] = set()
        for same in grouped(files, lambda file: (file.parent, stem_of(file))).values():
            groups = [[file] for file in same]
            kept.update(
                without_copies(groups, self.joined, self.opener.known) if groups[1:] else same
            )
        if files[0] in self.tables:
            series = grouped((f for f in files if f in kept), lambda f: (f.parent, *series_of(f)))
            kept = without_copies(list(series.values()), self.joined, self.opener.known)
        if copies := [file for file in files if file not in kept]:
            self.opener.note(f"{self.name}: other files hold the rows of {self.shown(copies)}.")
        return [file for file in files if file in kept]

    def refuse_unreadable(self, files: list[Path]) -> None:
        """Refuses a file in another format that is a shard of these, or outweighs these texts."""
        starts = {file.name.partition(".")[0] for file in files}
        series = {tuple(words_of(start)) for start in starts}
        for file in self.files:
            if format_of(file) not in UNREADABLE or not file.exists():
                continue
            start = file.name.partition(".")[0]
            if (start not in starts and tuple(words_of(start)) in series) or (
                is_document(files[0]) and file.stat().st_size > sum(map(os.path.getsize, files))
            ):
                raise InputError(
                    f"{self.name} has {self.shown([file])}, which looks like data but cannot be "
                    "read. Unpack it, save it as .jsonl, or move it out of the folder."
                )

    def shown(self, files: list[Path]) -> str:
        names = ", ".join(f"`{file.relative_to(self.root)}`" for file in files[:12])
        return names + (f" and {len(files) - 12:,} more" if len(files) > 12 else "")
