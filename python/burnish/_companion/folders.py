"""Which of a folder's files are its dataset, and how they make splits."""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from burnish._companion.files import TABLE_SUFFIXES, TEXT_SUFFIXES, CsvTable, open_file, open_lines
from burnish._companion.images import IMAGE_SUFFIXES
from burnish._companion.layouts import IMAGE_COLUMNS
from burnish._companion.tables import Joined, Record, Table
from burnish._errors import InputError, listed

Splits = Mapping[str, Callable[[], Table]]

SHARD_NUMBER = re.compile(r"[-_.]\d+(-of-\d+)?(-[0-9a-f]{16})?$")
NOT_DATA = ("readme", "license", "licence", "dataset_info")
MOST_DEPTH = 4


def is_held_out(name: str) -> bool:
    return not {"test", "val", "valid", "validation", "eval"}.isdisjoint(words_of(name))


def names_a_split(name: str) -> bool:
    return is_held_out(name) or "train" in words_of(name)


def words_of(name: str) -> list[str]:
    return re.findall("[a-z]+", name.lower())


def lists_images(text: Path) -> bool:
    """Whether it is a table of captions, as Flickr's `captions.txt` is."""
    with open_lines(text) as lines:
        cells = re.split(f"[{CsvTable.SEPARATORS}]", next(iter(lines), "").lower())
    return len(cells) > 1 and cells[0].strip() in IMAGE_COLUMNS


class CaptionFiles(Table):
    """Images, each with the text in a .txt file of the same name, if there is one."""

    def __init__(self, images: list[Path]) -> None:
        self.images, self.size = images, len(images)

    def take(self, indices: Sequence[int]) -> Iterator[Record]:
        for index in indices:
            image = self.images[index]
            row = {"image": image.name}
            if image.with_suffix(".txt").is_file():
                with open_lines(image.with_suffix(".txt")) as lines:
                    row["caption"] = "".join(lines).strip()
            yield Record(f"{image.parent} row {index + 1}", row, image.parent)


class Contents:
    """A folder's entries by kind. A file with the name of an image belongs to that image."""

    def __init__(self, folder: Path) -> None:
        entries = sorted(
            entry
            for entry in folder.iterdir()
            if not entry.name.startswith((".", "__"))
            and not entry.stem.lower().startswith(NOT_DATA)
        )
        self.folders = [entry for entry in entries if entry.is_dir()]
        files = [entry for entry in entries if entry.is_file()]
        self.images = [file for file in files if file.suffix.lower() in IMAGE_SUFFIXES]
        pictured = {image.stem for image in self.images}
        files = [
            file
            for file in files
            if file.stem not in pictured or file.suffix not in (".txt", ".json")
        ]
        self.tables = [file for file in files if file.suffix.lower() in TABLE_SUFFIXES]
        self.texts = [file for file in files if file.suffix.lower() in TEXT_SUFFIXES[:-1]]


@dataclass
class Files:
    known_columns: Collection[str]
    note: Callable[[str], None]

    def open(self, *files: Path) -> Table:
        tables = [open_file(file, self.known_columns) for file in files]
        for table in tables:
            if isinstance(table, CsvTable) and table.header_line > 1:
                self.note(f"{table.path}: taking line {table.header_line} as the header.")
        return Joined(tables)

    def splits_of(self, path: Path) -> Splits:
        if not path.is_dir():
            return {path.stem if is_held_out(path.stem) else "train": partial(self.open, path)}
        if splits := self.splits_in(path, 0):
            return splits
        raise InputError(
            f"{path} holds no dataset: no JSON, CSV, Parquet or text files, and no images."
        )

    def splits_in(self, folder: Path, depth: int) -> Splits:
        inside = Contents(folder)
        if inside.tables:  # Its rows name whatever else they need.
            shards: dict[str, list[Path]] = {}
            for file in inside.tables:
                shards.setdefault(SHARD_NUMBER.sub("", file.stem), []).append(file)
            return {split: partial(self.open, *own) for split, own in shards.items()}
        if len(inside.texts) == 1 and lists_images(inside.texts[0]):
            return {"train": partial(CsvTable, inside.texts[0], self.known_columns)}
        if inside.texts and not inside.images:
            self.leave_out(inside.folders, folder)
            if any(names_a_split(text.stem) for text in inside.texts):
                return {text.stem: partial(self.open, text) for text in inside.texts}
            return {"train": partial(self.open, *inside.texts)}
        self.leave_out(inside.texts + (inside.folders if depth == MOST_DEPTH else []), folder)
        return self.splits_below(inside, depth)

    def splits_below(self, inside: Contents, depth: int) -> Splits:
        """Subfolders that are not named as splits, such as classes, make one together."""
        below = {
            folder.name: splits
            for folder in inside.folders
            if depth < MOST_DEPTH and (splits := self.splits_in(folder, depth + 1))
        }
        if list(below) == ["data"] and not inside.images:
            return below["data"]
        parts: dict[str, Callable[[], Table]] = {
            name: partial(all_of, splits) for name, splits in below.items()
        }
        if inside.images:
            parts = {".": partial(CaptionFiles, inside.images)} | parts
        if not parts or any(map(names_a_split, parts)):
            return parts
        return {"train": partial(all_of, parts)}

    def leave_out(self, entries: list[Path], folder: Path) -> None:
        if entries:
            self.note(f"{folder}: leaving out {listed([entry.name for entry in entries])}.")


def all_of(splits: Splits) -> Table:
    return Joined([start() for start in splits.values()])
