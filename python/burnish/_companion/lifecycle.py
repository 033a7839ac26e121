"""The stages that turn a dataset's samples into tokens. A sample may enter at any stage."""

import os
from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from burnish._companion.files import Opener
from burnish._companion.images import check_sizes, looks_like_image, open_image
from burnish._companion.layouts import (
    IMAGE_COLUMNS,
    KNOWN_COLUMNS,
    SHEET_COLUMNS,
    TEXT_COLUMNS,
    Row,
    fields_of,
    first_given,
    images_of,
    is_given,
    recognise,
    unquoted,
    without_padding,
)
from burnish._companion.processor import Processor
from burnish._companion.registry import find_registered
from burnish._companion.sources import Loader
from burnish._companion.tables import Record, Stream, Table
from burnish._companion.token_set import token_set_writer
from burnish._errors import InputError, listed


@dataclass
class Hooks:
    """The settings that only the Python API can give, since no flag can express them."""

    source: Any = None  # A dataset object, used in place of the dataset's name.
    processor: Any = None
    preprocess: Callable[[Any], Any] | None = None
    collate: Callable[[list[Any]], Any] | None = None
    in_order: bool = False
    hub_arguments: Mapping[str, Any] = field(default_factory=dict)


class Lifecycle:
    table: Table
    processor: Processor

    def __init__(self, hooks: Hooks) -> None:
        self.hooks = hooks
        self.log: list[dict[str, str]] = []
        self.said: set[str] = set()
        self.template = self.text_column = ""

    def say(self, message: str, level: str = "note") -> None:
        if message not in self.said:
            self.said.add(message)
            self.log.append({"level": level, "message": message})

    def answer(self, **members: Any) -> dict[str, Any]:
        log, self.log = self.log, []
        return members | {"log": log}

    def open(
        self,
        model: str,
        sees: bool,
        name: str,
        text_column: str,
        image_options: list[str],
        scratch: str,
        max_tokens: int = 0,
        **loading: Any,
    ) -> dict[str, Any]:
        """Opens a dataset. If `max_tokens` is set, samples may be cut after that many tokens."""
        source = name if self.hooks.source is None else self.hooks.source
        self.processor = Processor(model, sees, image_options, self.hooks.processor, self.say)
        self.text_column = text_column.strip().lower()
        is_name = isinstance(source, str) and not os.path.exists(source)
        self.template = find_registered(source).template if is_name and not text_column else ""
        known = {self.text_column} if text_column else KNOWN_COLUMNS | SHEET_COLUMNS
        opener = Opener(known, self.say, Path(scratch))
        self.table = Loader(opener, **loading, hub_arguments=self.hooks.hub_arguments).load(source)
        # Continuous text is split into windows, and a collator may keep any part of a sample.
        if not self.table.continuous and not self.hooks.collate:
            self.processor.max_tokens = max_tokens
        count = None if self.hooks.in_order else self.table.count()
        return self.answer(count=count, continuous=self.table.continuous)

    def save(
        self, indices: list[int], output: str, metadata: Mapping[str, str] | None = None
    ) -> dict[str, Any]:
        stages = (self.preprocess, self.rename, self.filter, self.tokenize)
        columns: dict[str, dict[str, None]] = defaultdict(dict)  # The names after each stage.
        places = []
        if not isinstance(self.table, Stream):
            size = self.table.size_up_to(max(indices, default=0) + 1)
            indices = [index for index in indices if index < size]
        with token_set_writer(output, self.table.continuous, metadata) as writer:
            for record in self.table.take(indices):
                row = record.value
                columns["load"] |= dict.fromkeys(map(str, row) if isinstance(row, Mapping) else ())
                for stage in stages:
                    row = stage(row, record)
                    columns[stage.__name__] |= dict.fromkeys(row)
                writer.add(row, record.place)
                places.append(record.place)
        for stage_name, names in columns.items():
            shown = ", ".join(name[:40] for name in list(names)[:40])
            self.say(f"After {stage_name}: {shown}.", "detail")
        return self.answer(places=places)

    def preprocess(self, value: Any, record: Record) -> Row:
        """Applies the caller's function, or a registered dataset's template."""
        if self.hooks.preprocess:
            is_object = isinstance(value, Mapping)
            made = self.hooks.preprocess(dict(value) if is_object else value)
            return merged(
                as_row(value, record.place) if is_object else {},
                as_row(made, f"What preprocessing_func makes of {record.place}"),
                self.text_column,
            )
        row = as_row(value, record.place)
        return row | {"text": self.template.format_map(row)} if self.template else row

    def rename(self, row: Row, record: Record) -> Row:
        if is_given(row.get("input_ids")) and self.text_column in ("", "input_ids"):
            return row
        if self.processor.takes_images:
            row = self.rename_images(row)
        if not self.text_column or (
            self.hooks.preprocess and self.text_column not in row and TEXT_COLUMNS & row.keys()
        ):
            return row
        if self.text_column not in row:
            raise InputError(
                f"{record.place} has no `{self.text_column}` for --text-column, but "
                f"{listed(list(row))}."
            )
        value = row[self.text_column]
        turns = unquoted(value)
        is_chat = isinstance(turns, list) and bool(turns) and isinstance(turns[0], Mapping)
        replaced = {self.text_column, *TEXT_COLUMNS}
        if not self.processor.takes_images:
            replaced.update(IMAGE_COLUMNS)
        return without(row, replaced) | ({"messages": turns} if is_chat else {"text": value})

    def rename_images(self, row: Row) -> Row:
        """Finds image columns by their content, if no column has one of the usual names."""
        if first_given(row, IMAGE_COLUMNS) is not None:
            return row
        found = {
            key: images if isinstance(images, list) else [images]
            for key in row
            if key not in (*TEXT_COLUMNS, self.text_column)
            and looks_like_image(images := unquoted(row[key]))
        }
        if not found:
            return row
        self.say(f"Taking images from {listed(list(found))}.")
        every_image = [image for images in found.values() for image in images]
        return without(row, found) | {"images": every_image}

    def filter(self, row: Row, record: Record) -> Row:
        """Keeps only what the processor takes: `text` or `messages`, with any images."""
        if is_given(row.get("input_ids")):
            return row
        if not self.processor.takes_images and is_given(row.get("text")):
            labels = set(IMAGE_COLUMNS) - {"image", "images"}  # A file name is then only a label.
            row = without(row, labels)
        mark = None  # Only a `text` can hold the image token.
        has_images = any(is_given(row.get(name)) for name in IMAGE_COLUMNS)
        if self.processor.takes_images and has_images and is_given(row.get("text")):
            check_sizes(images_of(row), record.folder, record.place)  # Before the processor loads.
            mark = self.processor.image_mark
        row = recognise(without_padding(row, record.padded), mark, record.place)
        if row.get("images") and not self.processor.takes_images:
            raise InputError(
                f"{record.place} has an image, and {self.processor.model} has no vision tower that "
                "this version can run. To use its text alone, name that with --text-column."
            )
        check_sizes(row.get("images", ()), record.folder, record.place)
        if (plain := row.pop("plain", None)) is not None and not self.processor.has_template:
            self.say(
                "The model has no chat template, so each question and its answer are plain text."
            )
            row = {"text": plain, "images": row["images"]}
        return {key: value for key, value in row.items() if value or key == "text"}

    def tokenize(self, row: Row, record: Record) -> Row:
        if not is_given(row.get("input_ids")):
            row = self.process(row, record)
        if self.hooks.collate and len(row["input_ids"]) > 0:
            row = as_row(self.hooks.collate([row]), f"What data_collator makes of {record.place}")
        return row

    def process(self, row: Row, record: Record) -> Row:
        images = [open_image(image, record.folder, record.place) for image in row.get("images", ())]
        if "messages" in row:
            tokens = self.processor.encode_chat(
                row["messages"], images, record.place, tools=row.get("tools")
            )
        elif images or row.get("text", "").strip():
            tokens = self.processor.encode_text(row["text"], images, record.place)
        else:
            return {"input_ids": []}
        ids = tokens["input_ids"]
        if row.get("prompt") and not images and row["text"].startswith(row["prompt"]):
            start = self.processor.encode_text(row["prompt"], [], record.place)["input_ids"]
            # The prompt's last token may have merged with the text that follows.
            shared = len(start) if ids[: len(start)] == start else min(len(start) - 1, len(ids))
            tokens["labels"] = [-100] * shared + ids[shared:]
        return tokens | {"attention_mask": [1] * len(ids)}


def without(row: Row, names: Container[str]) -> Row:
    return {key: value for key, value in row.items() if key not in names}


def merged(old: Row, made: Row, text_column: str) -> Row:
    """Merges a preprocessed sample into the original, without the columns that it replaces."""
    changed = {key for key in made if made[key] is not old.get(key)}
    sources = {text_column, *TEXT_COLUMNS}
    fresh = (changed & sources) or (made.keys() & sources)
    consumed = {*sources, "attention_mask", "labels"} - fresh - changed if fresh else set()
    if fresh & SHEET_COLUMNS:  # A question and its answer go together.
        consumed -= SHEET_COLUMNS
    return without(old | made, consumed)


def as_row(value: Any, place: str) -> Row:
    """Makes a sample of text from a string, a chat from a list of objects, or else token ids."""
    if isinstance(value, str):
        return {"text": value}
    if isinstance(value, list) and value and isinstance(value[0], Mapping):
        return {"messages": value}
    is_id_list = isinstance(value, list) and all(isinstance(item, int) for item in value)
    if hasattr(value, "ndim") or is_id_list:
        return {"input_ids": value}
    return fields_of(value, place)
