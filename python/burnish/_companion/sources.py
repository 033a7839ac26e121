"""The load stage, which turns a dataset's name, path or object into a table of rows."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from burnish._companion.files import (
    TABLE_SUFFIXES,
    Opener,
    format_of,
    only_member,
    unpacked_name,
    unzip,
)
from burnish._companion.folders import Folder, Splits, is_held_out
from burnish._companion.hub import hub_errors
from burnish._companion.registry import find_registered
from burnish._companion.tables import (
    Indexed,
    Joined,
    Record,
    Slice,
    Stream,
    Table,
    is_padded,
    named_failures,
    numbered,
    read_slices,
    records_of,
)
from burnish._companion.token_set import write_errors
from burnish._errors import InputError, MachineError, listed, reason

# A slice that ends within this many rows is streamed, and nothing after it is downloaded.
MOST_STREAMED_ROWS = 20_000
UNUSED_FEATURES = ("Audio", "Video")


@dataclass
class Loader:
    opener: Opener
    split: str = ""
    subset: str = ""
    dvc_repository: str = ""
    streaming: bool = False
    show_progress: bool = False
    hub_arguments: Mapping[str, Any] = field(default_factory=dict)

    def load(self, source: Any) -> Table:
        """Loads `source`, which is a name, a path, or the samples themselves."""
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
        openers = [splits[self.find_split(name, list(splits), each.name)] for each in slices]
        opened = {opener: opener() for opener in dict.fromkeys(openers)}
        tables = [opened[opener] for opener in openers]
        parts = list(zip(tables, slices, strict=True))
        if any(table.continuous and each.bounds for table, each in parts):
            raise InputError(
                f"{name} is plain text, with no samples for --split to count. Use --samples."
            )
        # A streamed file's length is not needed, and finding it would read the whole file.
        streams = self.streaming and not any(
            table.continuous or each.needs_count for table, each in parts
        )
        if not streams and not any(isinstance(table, Stream) for table in tables):
            table = Joined([each.of_table(table) for table, each in parts])
            if table.count() == 0 and any(whole.count() for whole in tables):
                raise InputError(
                    f"--split {self.split} takes none of the {tables[0].count():,} samples of "
                    f"{name}."
                )
            return table
        # Each slice reads its stream from the start, even if another slice uses the same split.
        runs = (
            each.of_stream(records_of(start())) for start, each in zip(openers, slices, strict=True)
        )
        return Stream(chain.from_iterable(runs))

    @staticmethod
    def find_split(dataset: str, names: list[str], wanted: str) -> str:
        if wanted in names:  # A folder gives its default split the empty name.
            return wanted
        names = [name for name in names if name]
        if len(names) == 1 and (not wanted or (wanted == "train" and not is_held_out(names[0]))):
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
                raise InputError(f"{name} is a dict. Convert it with `datasets.Dataset.from_dict`.")
            return {
                str(split): partial(self.table_of, f"{name}, `{split}`", part)
                for split, part in rows.items()
            }
        if not hasattr(rows, "__iter__") and not hasattr(rows, "__getitem__"):
            raise InputError(f"{name} is a {type(rows).__name__}; expected a name, or samples.")
        # A script has already loaded the split that it names, so any name matches.
        names = [each.name or "train" for each in read_slices(self.split)]
        return {split: partial(self.table_of, name, rows) for split in names}

    def table_of(self, name: str, rows: Any) -> Table:
        if hasattr(rows, "iloc"):  # pandas counts rows, but indexes columns.
            rows = rows.to_dict("records") if rows.ndim == 2 else rows.to_list()
        if isinstance(rows, list | tuple) and rows and all(map(is_data_file, rows)):
            return Joined([self.opener.open(Path(each)) for each in rows])
        features = rows.features if isinstance(getattr(rows, "features", None), Mapping) else {}
        unused = [key for key, kind in features.items() if type(kind).__name__ in UNUSED_FEATURES]
        if unused:
            self.opener.note(f"Leaving out {listed(unused)}: only text and images are used.")
            rows = rows.remove_columns(unused)
        if hasattr(rows, "__len__") and hasattr(rows, "__getitem__"):
            return Indexed(name, rows, padded=is_padded(rows))
        in_batches = getattr(rows, "batch_sampler", None) is not None
        singly = chain.from_iterable(unbatched(item, in_batches) for item in rows)
        return Stream(numbered(name, named_failures(name, singly), is_padded(rows)))

    def of_path(self, path: Path) -> Splits:
        if path.suffix.lower() == ".zip" and path.is_file() and not only_member(path):
            return Folder(unzip(path, self.opener.scratch), self.opener, path).splits()
        if not path.is_dir():
            stem = unpacked_name(path).stem
            return {stem if is_held_out(stem) else "train": partial(self.opener.open, path)}
        is_saved = (path / "state.json").is_file() and (path / "dataset_info.json").is_file()
        if is_saved or (path / "dataset_dict.json").is_file():
            return self.of_saved(path)
        return Folder(path, self.opener, path).splits()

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

        if self.show_progress and os.isatty(2):
            datasets.enable_progress_bars()
        else:
            datasets.disable_progress_bars()
        registered = find_registered(name)
        end = max(each.rows().stop for each in slices)
        short = end <= MOST_STREAMED_ROWS and not any(each.needs_count for each in slices)
        streams = self.streaming or (registered.streams and not short)
        peeks = short and not streams and not constants.HF_HUB_OFFLINE
        verb = "Streaming" if streams or peeks else "Fetching"
        self.opener.note(f"{verb} {registered.hub_id} from the Hugging Face hub.")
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
            rows = splits[split]
            with dataset_errors(name):
                # Images stay undecoded, so that a broken one is reported with its sample.
                undecoded = rows.decode(False) if rows.features else rows
                yield from numbered(f"{name}, `{split}`", undecoded, is_padded(rows))

        def start(split: str) -> Table:
            if streams:
                return Stream(stream(split))
            first = [record.value for record in islice(stream(split), end)]
            return Indexed(f"{name}, `{split}`", first, padded=is_padded(splits[split]))

        return {split: partial(start, split) for split in splits}

    def fetch_with_dvc(self, name: str) -> Path:
        try:
            from dvc.api import DVCFileSystem
        except ImportError as error:
            raise MachineError(
                f"{name} needs DVC. Install it with `pip install 'burnish[dvc]'`."
            ) from error
        inner = name.removeprefix("dvc://").strip("/")
        copy = self.opener.scratch / (Path(inner).name or "data")
        try:
            with write_errors(copy):
                DVCFileSystem(self.dvc_repository or None).get(inner, str(copy), recursive=True)
        except MachineError:
            raise
        except Exception as error:
            raise InputError(
                f"DVC could not fetch {name} from {self.dvc_repository or 'this repository'}: "
                f"{reason(error)}."
            ) from error
        return copy


def unbatched(item: Any, in_batches: bool) -> list[Any]:
    """Splits a DataLoader's batch into samples. A batch with pixels must hold only one."""
    if not isinstance(item, Mapping):
        is_batch = getattr(item, "ndim", 1) == 2 or (in_batches and isinstance(item[0], str))
        return list(item) if is_batch else [item]
    if getattr(item.get("input_ids"), "ndim", 1) == 2 and "pixel_values" not in item:
        names = [name for name in ("input_ids", "attention_mask", "labels") if name in item]
    elif in_batches and "input_ids" not in item:
        # Collation transposes a column of lists, so only string columns can be trusted.
        names = [name for name in item if all(isinstance(each, str) for each in item[name])]
    else:
        names = []
    columns = zip(*(item[name] for name in names), strict=True)
    return [dict(zip(names, row, strict=True)) for row in columns] or [item]


def is_data_file(item: Any) -> bool:
    return (
        isinstance(item, str | os.PathLike)
        and os.path.isfile(item)
        and format_of(Path(item)) in (*TABLE_SUFFIXES, ".txt")
    )


@contextmanager
def dataset_errors(name: str) -> Iterator[None]:
    from datasets import config
    from datasets.exceptions import DatasetsError

    try:
        with (
            hub_errors("dataset", mistakes=(DatasetsError, ValueError)),
            write_errors(config.HF_CACHE_HOME),
        ):
            yield
    except (InputError, MachineError) as error:
        raise type(error)(
            f'There is no file or folder "{name}", and it failed as a hub id: {error}'
        ) from error
