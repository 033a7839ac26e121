"""Users' text and JSON files, as rows of plain text or of chat messages."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TextIO

from burnish.companion.errors import InputError
from burnish.companion.tokenizer import Message

MAX_LINE = 100_000_000


@contextmanager
def open_text(file: str) -> Iterator[TextIO]:
    """UTF-8, with or without a byte order mark, and with any kind of line end."""
    try:
        with open(file, encoding="utf-8-sig") as stream:
            yield stream
    except UnicodeDecodeError as error:
        raise InputError(f"{file} is not UTF-8 text ({error.reason}). Save it as UTF-8.") from error


def parse(text: str, file: str, first_line: int) -> Any:
    try:
        return json.loads(text)
    except json.JSONDecodeError as error:
        raise InputError(
            f"{file} line {first_line + error.lineno - 1} is not valid JSON: {error.msg} at column "
            f"{error.colno}. Write one object a line, or one array of objects."
        ) from error
    except (RecursionError, ValueError) as error:
        raise InputError(
            f"{file} line {first_line} nests too deeply, or has a number that is too long."
        ) from error


def read_objects(file: str) -> Iterator[tuple[str, Any]]:
    """Each line of JSON Lines, or each item of one JSON array, after its place in the file."""
    with open_text(file) as stream:
        is_array = stream.read(4096).lstrip().startswith("[")
        stream.seek(0)
        if is_array:
            text = stream.read(MAX_LINE)
            if len(text) == MAX_LINE:
                raise InputError(
                    f"{file} is one array of over {MAX_LINE:,} characters. Save it as JSON Lines."
                )
            for number, item in enumerate(parse(text, file, 1), start=1):
                yield f"{file} row {number}", item
            return
        for number, line in enumerate(iter(lambda: stream.readline(MAX_LINE), ""), start=1):
            if len(line) == MAX_LINE:
                raise InputError(f"{file} line {number} is longer than {MAX_LINE:,} characters.")
            if line.strip():
                yield f"{file} line {number}", parse(line.rstrip(), file, number)


def fields_of(value: Any, place: str) -> dict[str, Any]:
    """An object's members, whatever the letter case of their keys."""
    if not isinstance(value, dict):
        raise InputError(f"{place} is {json.dumps(value)[:60]}; expected an object.")
    return {key.strip().lower(): member for key, member in value.items()}


def message_of(value: Any, place: str) -> Message:
    message = fields_of(value, place)
    role, content = message.get("role"), message.get("content")
    if isinstance(content, list):  # Typed parts, as chat APIs log them.
        parts = [fields_of(part, f"{place}, content").get("text") for part in content]
        if all(isinstance(part, str) for part in parts):
            content = "".join(map(str, parts))
    if content is None and message.get("tool_calls"):
        content = ""
    if not isinstance(role, str) or not isinstance(content, str):
        raise InputError(
            f"{place} is {json.dumps(value)[:60]}; expected a `role` and a `content` of text."
        )
    return message | {"role": role.strip().lower(), "content": content}


def read_rows(file: str) -> Iterator[tuple[str, str | list[Message]]]:
    """Each row's place in the file, and its `messages` or its `text`."""
    for place, value in read_objects(file):
        row = fields_of(value, place)
        if isinstance(row.get("messages"), list):
            numbered = enumerate(row["messages"], start=1)
            yield place, [message_of(item, f"{place}, message {i}") for i, item in numbered]
        elif row.get("messages") is None and isinstance(row.get("text"), str):
            yield place, row["text"]
        else:
            found = ", ".join(f"`{key[:40]}`" for key in list(row)[:12]) or "no fields"
            raise InputError(
                f"{place} has {found}; expected a list of `messages` or a string of `text`. "
                "Token ids are read from JSON Lines alone, with `input_ids` on every line."
            )
