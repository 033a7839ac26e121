"""The ways in which rows hold text, chats and images, each made into `text` or `messages`."""

import ast
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from burnish._errors import InputError, listed

Row = dict[str, Any]

CHAT_COLUMNS = ("messages", "conversations", "conversation")
IMAGE_COLUMNS = ("images", "image", "file_name", "filename", "image_path")
CAPTION_COLUMNS = ("caption", "captions")
QUESTION_COLUMNS = ("instruction", "question", "query", "prompt", "input")
ANSWER_COLUMNS = ("output", "response", "answer", "assistant", "completion")
SHEET_COLUMNS = frozenset(("user", *QUESTION_COLUMNS, *ANSWER_COLUMNS))
KNOWN_COLUMNS = frozenset(
    (
        "input_ids",
        "text",
        "texts",
        "instruction",
        "completion",
        "response",
        *CHAT_COLUMNS,
        *IMAGE_COLUMNS,
        *CAPTION_COLUMNS,
    )
)
SPEAKERS = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant"}
CAPTION_QUESTION = "What does this image show?"
IMAGE_MARK = re.compile(r"\n?<image>\n?")


def shown(value: Any) -> str:
    return json.dumps(value, default=repr)[:60]


def fields_of(value: Any, place: str) -> Row:
    """An object's members, whatever the letter case of their keys."""
    if not isinstance(value, Mapping):
        raise InputError(f"{place} is {shown(value)}; expected an object.")
    return {str(key).strip().lower(): member for key, member in value.items()}


def is_given(value: Any) -> bool:
    """A table has every column in every row, so it marks the absent ones as null, NaN or ""."""
    return value is not None and not (
        isinstance(value, str | float) and (value == "" or value != value)
    )


def first_given(row: Row, names: tuple[str, ...]) -> Any:
    return next((row[name] for name in names if is_given(row.get(name))), None)


def unquoted(value: Any) -> Any:
    """A list that CSV has made text of: as JSON, or as Python or NumPy prints one."""
    if isinstance(value, tuple) or (
        hasattr(value, "tolist") and getattr(value, "dtype", None) == "O"
    ):
        return list(value)
    if not isinstance(value, str) or not value.lstrip().startswith("["):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return ast.literal_eval(value.strip().replace("}\n {", "}, {").replace("'\n '", "', '"))
    return value


def text_of(value: Any, place: str) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value) if is_given(value) else ""
    if not isinstance(value, str | None):
        raise InputError(f"{place} is {shown(value)}; expected text.")
    try:
        (value or "").encode()
    except UnicodeEncodeError as error:  # JSON can spell half of a surrogate pair.
        half = ascii(error.object[error.start])
        raise InputError(f"{place} holds {half}, half of a character. Repair that row.") from error
    return value or ""


def text_part(text: str) -> Row:
    return {"type": "text", "text": text}


def parts_of(content: Any, marked: bool, place: str) -> list[Row]:
    """An image's part has its `source`, unless that is the next of the row's images."""
    if not isinstance(content, list):
        pieces = IMAGE_MARK.split(text_of(content, place)) if marked else [text_of(content, place)]
        parts = [part for piece in pieces for part in ({"type": "image"}, text_part(piece))][1:]
        return [part for part in parts if part.get("text") != "" or len(parts) == 1]
    parts = []
    for item in content:
        part = fields_of(item, place)
        if part.get("type") in ("image", "image_url", "input_image"):
            parts.append(
                {
                    "type": "image",
                    "source": first_given(part, ("image", "image_url", "path", "url")),
                }
            )
        elif isinstance(part.get("text"), str):
            parts.append(text_part(text_of(part["text"], place)))
        else:
            raise InputError(f"{place} has {shown(item)}; expected text or an image.")
    return parts


def message_of(value: Any, marked: bool, place: str) -> Row:
    message = {key: member for key, member in fields_of(value, place).items() if member is not None}
    if "role" not in message and isinstance(message.get("from"), str):  # ShareGPT.
        speaker = message.pop("from").strip().lower()
        message |= {"role": SPEAKERS.get(speaker, speaker), "content": message.pop("value", None)}
    content = (
        unquoted(message["content"])
        if hasattr(message.get("content"), "tolist")
        else message.get("content")
    )
    if not isinstance(message.get("role"), str) or (
        content is None and not message.get("tool_calls")
    ):
        raise InputError(f"{place} is {shown(value)}; expected a `role` and a `content` of text.")
    return message | {
        "role": message["role"].strip().lower(),
        "content": parts_of(content, marked, place),
    }


def chat_of(turns: Any, images: list[Any], place: str) -> Row:
    """Images that no message places come at the start of the user's first."""
    if not isinstance(turns, list):
        raise InputError(f"{place}: its messages are {shown(turns)}; expected a list.")
    messages = [
        message_of(turn, bool(images), f"{place}, message {i}")
        for i, turn in enumerate(turns, start=1)
    ]
    slots = [part for message in messages for part in message["content"] if part["type"] == "image"]
    if images and not slots and messages:
        slots = [{"type": "image"} for _ in images]
        next((each for each in messages if each["role"] == "user"), messages[0])["content"][:0] = (
            slots
        )
    sources = [slot.pop("source", None) for slot in slots]
    if (open_slots := sum(source is None for source in sources)) != len(images) and (
        open_slots or not slots
    ):
        raise InputError(
            f"{place}: its messages have places for {open_slots} images, and it has {len(images)}."
        )
    given = iter(images)
    return {
        "messages": messages,
        "images": [next(given) if source is None else source for source in sources],
    }


def system_turns(row: Row) -> list[Row]:
    content = first_given(row, ("system", "system_prompt"))
    return [] if content is None else [{"role": "system", "content": content}]


def question_columns(row: Row) -> list[str]:
    """Those that make up the user's turn. Without an `assistant`, a `user` is someone's name."""
    if "user" in row and "assistant" in row:
        return ["user"]
    return [name for name in QUESTION_COLUMNS if name in row]


def exchanges(pairs: list[Any], row: Row, place: str) -> Row:
    """Questions with their answers. `plain` is for a model that has no chat template."""
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise InputError(f"{place} has {shown(pairs)}; expected pairs of a question and an answer.")
    texts = [text_of(text, place) for pair in pairs for text in pair]
    if not any(texts):
        return {"text": ""}
    turns = system_turns(row) + [
        {"role": "assistant" if i % 2 else "user", "content": text} for i, text in enumerate(texts)
    ]
    plain = "\n\n".join(text_of(turn["content"], place) for turn in turns)
    return chat_of(turns if texts[-1] else turns[:-1], images_of(row), place) | {"plain": plain}


def holds_words(value: Any, depth: int = 0) -> bool:
    members = list(value.values()) if isinstance(value, Mapping) else value
    if isinstance(members, list):
        return depth < 4 and any(holds_words(member, depth + 1) for member in members)
    return isinstance(value, str) and " " in value


def images_of(row: Row) -> list[Any]:
    value = unquoted(first_given(row, IMAGE_COLUMNS))
    return [] if value is None else value if isinstance(value, list) else [value]


def recognise(row: Row, image_mark: str | None, place: str) -> Row:
    """`image_mark` stands for an image in text that has been through the chat template."""
    images = images_of(row)
    text = row.get("text")
    if isinstance(text, list) and text and isinstance(text[0], Mapping):
        return chat_of(text, images, place)
    if is_given(text) and not (images and not (image_mark and image_mark in str(text))):
        prompt = row.get("prompt") if isinstance(row.get("prompt"), str) else None
        return {"text": text_of(text, place), "images": images, "prompt": prompt}
    if (turns := first_given(row, CHAT_COLUMNS)) is not None:
        turns = unquoted(turns)
        turns = system_turns(row) + turns if isinstance(turns, list) else turns
        return chat_of(turns, images, place) | {"tools": unquoted(first_given(row, ("tools",)))}
    if isinstance(pairs := unquoted(row.get("texts")), list) and all(
        isinstance(pair, Mapping) and {"user", "assistant"} <= pair.keys() for pair in pairs
    ):
        return exchanges([(pair["user"], pair["assistant"]) for pair in pairs], row, place)
    if "prompt" in row and "completion" in row:
        prompt, completion = unquoted(row["prompt"]), unquoted(row["completion"])
        if isinstance(prompt, list) and isinstance(completion, list):
            return chat_of(prompt + completion, images, place)
        prompt = text_of(row["prompt"], place)
        return {
            "text": prompt + text_of(row["completion"], place),
            "images": images,
            "prompt": prompt,
        }
    if (asking := question_columns(row)) and row.keys() & ANSWER_COLUMNS:  # Alpaca, or a sheet.
        parts = dict.fromkeys(text_of(row.get(name), place) for name in (*asking, "context"))
        question = "\n\n".join(filter(None, parts))
        history = unquoted(first_given(row, ("history",))) or []
        last = question, first_given(row, ANSWER_COLUMNS)
        return exchanges([*history, last] if isinstance(history, list) else [history], row, place)
    caption = first_given(row, ("text", *CAPTION_COLUMNS))
    others = [row[key] for key in row if key not in IMAGE_COLUMNS]
    if images and (caption is not None or not holds_words(others)):
        captions = unquoted(caption)
        words = (
            " ".join(captions)
            if isinstance(captions, list) and all(isinstance(each, str) for each in captions)
            else caption
        )
        return exchanges([(CAPTION_QUESTION, words)], row, place)
    if caption is not None:
        return {"text": text_of(caption, place)}
    if not images and not KNOWN_COLUMNS.isdisjoint(key for key in row if not is_given(row[key])):
        return {"text": ""}
    raise InputError(
        f"{place} has {listed(list(row)) or 'no columns'}; expected `text`, `messages`, ShareGPT's "
        "`conversations`, a `question` or `instruction` with an `answer` or `output`, `prompt` and "
        "`completion`, an `image` with a `caption`, or `input_ids`. Rename the columns, or name "
        "the one to use with --text-column."
    )
