"""The load stage: from what names a dataset to a table of its rows."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any

from burnish._errors import InputError, MachineError, listed, reason
from burnish.companion.files import TABLE_SUFFIXES, TEXT_SUFFIXES, open_file, open_lines
from burnish.companion.hub import hub_errors
from burnish.companion.images import IMAGE_SUFFIXES
from burnish.companion.registry import find_registered
from burnish.companion.tables import (
    Indexed,
    Joined,
    Record,
    Slice,
    Stream,
    Table,
    joined,
    numbered,
    read_slices,
    records_of,
)

Splits = Mapping[str, Callable[[], Table]]

# A slice that ends within so many rows is streamed, and nothing after it is downloaded.
MOST_STREAMED_ROWS = 20_000
SHARD_NUMBER = re.compile(r"[-_.]\d+(-of-\d+)?(-[0-9a-f]{16})?$")
NOT_DATA = ("readme", "license", "licence", "dataset_info")


class CaptionFiles(Table):
    """Images, each with the text in a .txt file of the same name, if there is one."""

    def __init__(self, images: list[Path]) -> None:
        self.images, self.count = images, len(images)

    def take(self, indices: Sequence[int]) -> Iterator[Record]:
        for index in indices:
            image = self.images[index]
            row = {"image": image.name}
            if image.with_suffix(".txt").is_file():
                with open_lines(image.with_suffix(".txt")) as lines:
                    row["caption"] = "".join(lines).strip()
            yield Record(f"{image.parent} row {index + 1}", row, image.parent)


@dataclass
class Loader:
    known_columns: Collection[str]
    note: Callable[[str], None]
    scratch: Path
    split: str = ""
    subset: str = ""
    dvc_repository: str = ""
    streaming: bool = False
    show_progress: bool = False
    hub_arguments: Mapping[str, Any] = field(default_factory=dict)

    def load(self, source: Any) -> Table:
        """`source` is a name, a path, or the rows themselves."""
        name = os.fspath(source) if isinstance(source, str | os.PathLike) else "The dataset"
        slices = read_slices(self.split)
        is_dvc = name.startswith("dvc://")
        if self.dvc_repository and not is_dvc:
            raise InputError("--dvc-repository is for a --dataset named dvc://PATH.")
        if not isinstance(source, str | os.PathLike):
            splits = self.of_object(name, source)
        elif is_dvc or Path(name).exists():
            splits = self.of_path(self.fetch_with_dvc(name) if is_dvc else Path(name))
        else:
            return self.choose(name, self.of_hub(name, slices), slices)
        if self.subset:
            raise InputError(f"--subset is for a dataset on the hub, which {name} is not.")
        table = self.choose(name, splits, slices)
        return Stream(records_of(table)) if self.streaming and not table.continuous else table

    def choose(self, name: str, splits: Splits, slices: list[Slice]) -> Table:
        opened = cache(lambda split: splits[split]())
        tables = [opened(self.find_split(name, list(splits), each.name)) for each in slices]
        parts = list(zip(tables, slices, strict=True))
        if any(table.continuous and (each.start or each.end) for table, each in parts):
            raise InputError(
                f"{name} is running text, with no rows for --split to count. Use --samples."
            )
        if all(table.count is not None for table in tables):
            table = Joined([(table, each.within(table.count or 0)) for table, each in parts])
            if table.count == 0 and any(whole.count for whole in tables):
                raise InputError(
                    f"--split {self.split} takes none of the {tables[0].count:,} rows of {name}."
                )
            return table
        # A stream that two slices take has to start again.
        fresh = [splits[self.find_split(name, list(splits), each.name)] for each in slices]
        runs = (
            each.of_stream(records_of(start())) for start, each in zip(fresh, slices, strict=True)
        )
        return Stream(chain.from_iterable(runs))

    @staticmethod
    def find_split(dataset: str, names: list[str], wanted: str) -> str:
        if (
            len(names) == 1
            and wanted in ("", "train")
            and not re.search("test|val", names[0] if wanted else "")
        ):
            return names[0]
        word = wanted.lower() or "train"
        for matches in (
            [name for name in names if name.lower() == word],
            [name for name in names if name == f"{word}_sft"],
            [name for name in names if word in re.split(r"[\W_]", name.lower())],
        ):
            if len(matches) == 1:
                return matches[0]
        raise InputError(
            f"{dataset} has no split `{word[:40]}`, but {listed(names)}. Choose with --split."
        )

    def of_object(self, name: str, rows: Any) -> Splits:
        if isinstance(rows, Mapping):
            if not all(hasattr(part, "features") for part in rows.values()):
                raise InputError(
                    f"{name} is a dict. Give its rows, as by `datasets.Dataset.from_dict`."
                )
            return {
                str(split): partial(self.table_of, f"{name}, `{split}`", part)
                for split, part in rows.items()
            }
        if not hasattr(rows, "__iter__") and not hasattr(rows, "__getitem__"):
            raise InputError(f"{name} is a {type(rows).__name__}; expected a name, or rows.")
        # Whatever a script calls its split, it has loaded that one already.
        names = [each.name for each in read_slices(self.split)]
        return dict.fromkeys(
            [split or "train" for split in names], partial(self.table_of, name, rows)
        )

    def table_of(self, name: str, rows: Any) -> Table:
        if hasattr(rows, "iloc"):  # pandas counts rows, but indexes columns.
            rows = rows.to_dict("records")
        features = getattr(rows, "features", None) or {}
        if unused := [
            key for key, kind in features.items() if type(kind).__name__ in ("Audio", "Video")
        ]:
            self.note(f"Leaving out {listed(unused)}: only text and images are used.")
            rows = rows.remove_columns(unused)
        if hasattr(rows, "__len__") and hasattr(rows, "__getitem__"):
            return Indexed(name, rows)
        return Stream(numbered(name, chain.from_iterable(map(unbatched, rows))))

    def of_path(self, path: Path, depth: int = 0) -> Splits:
        if not path.is_dir():
            return {
                path.stem if re.search("test|val", path.stem) else "train": partial(
                    open_file, path, self.known_columns
                )
            }
        if (path / "state.json").is_file() or (path / "dataset_dict.json").is_file():
            return self.of_saved(path)
        entries = sorted(
            entry
            for entry in path.iterdir()
            if not entry.name.startswith(".") and not entry.stem.lower().startswith(NOT_DATA)
        )
        folders = [entry for entry in entries if entry.is_dir()]

        def ending(suffixes: tuple[str, ...]) -> list[Path]:
            return [
                entry for entry in entries if entry.suffix.lower() in suffixes and entry.is_file()
            ]

        if files := ending(TABLE_SUFFIXES):
            shards: dict[str, list[Path]] = {}
            for file in files:
                shards.setdefault(SHARD_NUMBER.sub("", file.stem), []).append(file)
            return {split: partial(self.of_files, own) for split, own in shards.items()}
        if images := ending(IMAGE_SUFFIXES):
            return {"train": partial(CaptionFiles, images)}
        if texts := ending(TEXT_SUFFIXES[:-1]):
            named = any(
                re.search(r"\b(train|test|valid|validation)\b", text.stem) for text in texts
            )
            return (
                {text.stem: partial(self.of_files, [text]) for text in texts}
                if named
                else {"train": partial(self.of_files, texts)}
            )
        if len(folders) == 1 and depth < 2 and folders[0].name == "data":
            return self.of_path(folders[0], depth + 1)
        if folders and depth < 2:
            return {folder.name: partial(self.of_folder, folder, depth + 1) for folder in folders}
        raise InputError(
            f"{path} holds no dataset: no JSON, CSV, Parquet or text files, and no images."
        )

    def of_files(self, files: list[Path]) -> Table:
        return joined([open_file(file, self.known_columns) for file in files])

    def of_folder(self, folder: Path, depth: int) -> Table:
        return joined([start() for start in self.of_path(folder, depth).values()])

    def of_saved(self, path: Path) -> Splits:
        import datasets

        try:
            saved = datasets.load_from_disk(str(path))
        except Exception as error:
            raise InputError(
                f"{path} does not load as a saved dataset: {reason(error)}."
            ) from error
        return self.of_object(str(path), saved if isinstance(saved, Mapping) else {"train": saved})

    def of_hub(self, name: str, slices: list[Slice]) -> Splits:
        import datasets
        from huggingface_hub import constants

        (
            datasets.enable_progress_bars
            if self.show_progress and os.isatty(2)
            else datasets.disable_progress_bars
        )()
        registered = find_registered(name)
        short = all(
            not each.needs_count and int(each.end or MOST_STREAMED_ROWS + 1) <= MOST_STREAMED_ROWS
            for each in slices
        )
        streams = self.streaming or (registered.streams and not short)
        peeks = short and not streams and not constants.HF_HUB_OFFLINE
        verb = "Streaming" if streams or peeks else "Fetching"
        self.note(f"{verb} {registered.hub_id} from the Hugging Face hub.")
        with dataset_errors(name):
            splits = datasets.load_dataset(
                registered.hub_id,
                self.subset or registered.subset,
                streaming=streams or peeks,
                **self.hub_arguments,
            )
        if not (streams or peeks):
            return self.of_object(name, splits)

        def stream(split: str) -> Iterator[Record]:
            # Images stay as their files' bytes, so that a broken one is met with its row.
            with dataset_errors(name):
                yield from numbered(
                    f"{name}, `{split}`",
                    splits[split].decode(False) if splits[split].features else splits[split],
                )

        def start(split: str) -> Table:
            if streams:
                return Stream(stream(split))
            end = max(int(each.end or 0) for each in slices)
            return Indexed(
                f"{name}, `{split}`",
                [record.value for record in Stream(stream(split)).take(range(end))],
            )

        return {split: partial(start, split) for split in splits}

    def fetch_with_dvc(self, name: str) -> Path:
        try:
            from dvc.api import DVCFileSystem
        except ImportError as error:
            raise MachineError(
                f"{name} needs DVC. Install it with `pip install 'burnish[dvc]'`."
            ) from error
        inner = name.removeprefix("dvc://").strip("/")
        copy = self.scratch / (Path(inner).name or "data")
        try:
            DVCFileSystem(self.dvc_repository or None).get(inner, str(copy), recursive=True)
        except Exception as error:
            raise InputError(
                f"DVC could not fetch {name} from {self.dvc_repository or 'this repository'}: "
                f"{reason(error)}."
            ) from error
        return copy


def unbatched(item: Any) -> list[Any]:
    """The rows in what a DataLoader gives. One with images has to be alone in its batch."""
    ids = item.get("input_ids") if isinstance(item, Mapping) else None
    if getattr(ids, "ndim", 1) != 2 or "pixel_values" in item:
        return [item]
    names = [name for name in ("input_ids", "attention_mask", "labels") if name in item]
    return [{name: item[name][i] for name in names} for i in range(len(item["input_ids"]))]


@contextmanager
def dataset_errors(name: str) -> Iterator[None]:
    from datasets.exceptions import DatasetsError

    try:
        with hub_errors("dataset", mistakes=(DatasetsError, ValueError)):
            yield
    except (InputError, MachineError) as error:
        raise type(error)(
            f'There is no file or folder "{name}", and it failed as a hub id: {error}'
        ) from error
