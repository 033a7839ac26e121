"""Writes the token set file that the core reads, with only one sample's images in memory."""

import errno
import json
import shutil
import tempfile
from array import array
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from burnish._companion.layouts import is_given, unquoted
from burnish._errors import InputError, MachineError, reason

# A model in BF16 rounds its pixels more coarsely than this.
PIXEL_TYPE = "float16"
IMAGE_ARRAYS = {
    "pixel_values": PIXEL_TYPE,
    "image_grid_thw": "int64",
    "aspect_ratio_ids": "int64",
    "aspect_ratio_mask": "int64",
}
OTHER_MEDIA = ("pixel_values_videos", "input_features")
TYPE_NAMES = {"float16": "F16", "int64": "I64", "int32": "I32", "uint8": "U8"}


@contextmanager
def write_errors(path: str | Path) -> Iterator[None]:
    """Adds the path to a disk-full error, since the system's error does not name the file."""
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise MachineError(f"Cannot write {path}: {error.strerror}. Make room there.") from error


def numbers(row: Mapping[str, Any], name: str, place: str) -> Any:
    """Returns a column (list, NumPy array or tensor) as an array, or None if it is missing."""
    import numpy as np

    value: Any = row.get(name)
    if not is_given(value):
        return None
    if hasattr(value, "detach"):  # NumPy has no BF16.
        value = (value.float() if value.is_floating_point() else value).detach().cpu()
    if isinstance(value, str):  # NumPy prints an array without commas.
        value = unquoted("[" + ",".join(value.strip(" []").replace(",", " ").split()) + "]")
    try:
        values = np.asarray(value)
    except ValueError as error:
        raise InputError(f"{place}: `{name}` is not an array: {reason(error)}.") from error
    kinds, noun = ("biuf", "numbers") if name.startswith("pixel") else ("biu", "whole numbers")
    if values.size > 0 and values.dtype.kind not in kinds:
        raise InputError(f"{place}: `{name}` is {str(value)[:60]}; expected {noun}.")
    return values


@contextmanager
def token_set_writer(
    path: str, continuous: bool = False, metadata: Mapping[str, str] | None = None
) -> Iterator["TokenSetWriter"]:
    """Yields a writer, and saves its samples at `path` unless the block raises an exception."""
    own = {"burnish_token_set": "1", "continuous": json.dumps(continuous)}
    with write_errors(path), tempfile.TemporaryFile(dir=Path(path).parent) as body:
        yield (writer := TokenSetWriter(body))
        writer.save(path, {**own, **(metadata or {})})


class TokenSetWriter:
    """Collects a token set. Images wait in the temporary file `body`, as the header comes first."""

    def __init__(self, body: IO[bytes]) -> None:
        self.body = body
        self.ids, self.offsets, self.labelled = array("i"), array("q", [0]), array("B")
        self.header: dict[str, Any] = {}

    def add(self, row: Mapping[str, Any], place: str = "--prompt") -> None:
        import numpy as np

        ids = numbers(row, "input_ids", place)
        if ids is None or ids.ndim == 0 or ids.size != ids.shape[-1]:
            found = "none" if ids is None else f"the shape {list(ids.shape)}"
            raise InputError(f"{place}: its `input_ids` have {found}; expected one list of ids.")
        if outside := ids[(ids < 0) | (ids >= 2**31)].tolist():
            raise InputError(f"{place}: token {outside[0]} is outside the model's vocabulary.")
        beside = {name: numbers(row, name, place) for name in ("attention_mask", "labels")}
        for name, values in beside.items():
            if values is not None and values.size != ids.size:
                raise InputError(
                    f"{place} has {ids.size} ids, and {values.size} entries of `{name}`."
                )
        mask, labels = (
            np.ones(ids.size, int) if each is None else each.ravel() for each in beside.values()
        )
        self.add_images(row, place)
        self.ids.frombytes(ids.ravel()[mask != 0].astype("int32").tobytes())
        self.labelled.frombytes((labels[mask != 0] >= 0).tobytes())
        self.offsets.append(len(self.ids))

    def add_images(self, row: Mapping[str, Any], place: str) -> None:
        if any(is_given(row.get(name)) for name in OTHER_MEDIA):
            raise InputError(f"{place} has video or audio. This version takes text and images.")
        mask = numbers(row, "pixel_attention_mask", place)
        if mask is not None and not mask.all():
            raise InputError(
                f"{place}: its tiles are padded. Process each sample on its own, with do_resize on."
            )
        for name, kind in IMAGE_ARRAYS.items():
            values = numbers(row, name, place)
            if values is not None and values.size > 0:
                self.put(f"{len(self.offsets) - 1}.{name}", values.astype(kind))

    def put(self, name: str, values: Any) -> None:
        start = self.body.tell()
        self.body.write(values.tobytes())
        self.header[name] = {
            "dtype": TYPE_NAMES[values.dtype.name],
            "shape": values.shape,
            "data_offsets": [start, self.body.tell()],
        }

    def save(self, path: str, metadata: Mapping[str, str]) -> None:
        import numpy as np

        self.put("row_offsets", np.asarray(self.offsets))
        self.put("input_ids", np.asarray(self.ids))
        if 0 in self.labelled:
            self.put("labelled", np.asarray(self.labelled))
        header = json.dumps({"__metadata__": metadata, **self.header}).encode()
        header += b" " * (-len(header) % 8)
        self.body.seek(0)
        with open(path, "wb") as file:
            file.write(len(header).to_bytes(8, "little") + header)
            shutil.copyfileobj(self.body, file, 1 << 20)
