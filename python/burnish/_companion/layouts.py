"""Recognizes how a sample holds text, chats and images, and converts it to `text` or `messages`."""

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
TOOL_COLUMNS = ("tools", "functions")
SHEET_COLUMNS = frozenset(("user", *QUESTION_COLUMNS, *ANSWER_COLUMNS))
TEXT_COLUMNS = frozenset(
    ("input_ids", "text", "texts", "instruction", "completion", "response")
).union(CHAT_COLUMNS, CAPTION_COLUMNS)
KNOWN_COLUMNS = TEXT_COLUMNS.union(IMAGE_COLUMNS)
REASONING_KEYS = ("reasoning_content", "reasoning", "thinking")
IMAGE_PARTS = ("image", "image_url", "input_image")
RESULT = "Result"  # No message has this key already, because messages' keys are lowercased.
SPEAKERS = {"human": "user", "gpt": "assistant", "chatgpt": "assistant", "bot": "assistant"}
CAPTION_QUESTION = "What does this image show?"
IMAGE_MARK = re.compile(r"\n?<image>\n?")
# The end of a string or a container, and the space that NumPy puts before an array's next item.
ITEM_END = re.compile(
    r"""('(?:[^'\\]|\\.)*'?|"(?:[^"\\]|\\.)*"?|[\]})])(\s+(?=['"\[{]|array\())?""", re.DOTALL
)


def shown(value: Any) -> str:
    return json.dumps(value, default=repr)[:60]


def fields_of(value: Any, place: str) -> Row:
    """Returns an object's members, with their keys in lower case."""
    if not isinstance(value, Mapping):
        raise InputError(f"{place} is {shown(value)}; expected an object.")
    return {str(key).strip().lower(): member for key, member in value.items()}


def is_given(value: Any) -> bool:
    """Whether a value is present. Tables mark a missing value as null, NaN or ""."""
    return value is not None and not (
        isinstance(value, str | float) and (value == "" or value != value)
    )


def first_given(row: Row, names: tuple[str, ...]) -> Any:
    return next((row[name] for name in names if is_given(row.get(name))), None)


class NumpyArrays(ast.NodeTransformer):
    """Turns each `array([...], dtype=object)` in a printed value into its list."""

    def visit_Call(self, node: ast.Call) -> Any:
        is_array = isinstance(node.func, ast.Name) and node.func.id == "array" and node.args
        return self.visit(node.args[0]) if is_array else node

    def visit_Constant(self, node: ast.Constant) -> Any:
        if node.value is ...:
            raise ValueError("NumPy has left out the middle of a long array.")
        return node


def unquoted(value: Any) -> Any:
    """Parses a list that a CSV cell holds as text: JSON, or as Python or NumPy prints it."""
    is_object_array = hasattr(value, "tolist") and getattr(value, "dtype", None) == "O"
    if isinstance(value, tuple) or is_object_array:
        return list(value)
    if not isinstance(value, str) or not value.lstrip().startswith("["):
        return value
    with suppress(ValueError, RecursionError):
        return json.loads(value)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        text = ITEM_END.sub(lambda match: match[1] + (", " if match[2] else ""), value.strip())
        return ast.literal_eval(NumpyArrays().visit(ast.parse(text, mode="eval")))
    return value


def decoded(value: Any) -> Any:
    """Parses an object that is stored as JSON text. Returns any other value unchanged."""
    if isinstance(value, str) and value.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            return json.loads(value)
    return value


def objects_in(value: Any) -> Any:
    """Returns a list of tools or calls. The list, or each object in it, may be JSON text."""
    value = decoded(unquoted(value))
    value = [value] if isinstance(value, Mapping) else value
    return [decoded(item) for item in value] if isinstance(value, list) else value


def plain(value: Any, drops_nulls: bool, depth: int = 0) -> Any:
    """Replaces pandas' object arrays with lists at every depth, and drops nulls if asked."""
    if isinstance(value, Mapping) and depth < 100:
        return {
            key: plain(member, drops_nulls, depth + 1)
            for key, member in value.items()
            if member is not None or not drops_nulls
        }
    value = value if isinstance(value, str) else unquoted(value)
    if isinstance(value, list) and depth < 100:
        return [plain(item, drops_nulls, depth + 1) for item in value]
    return value


def without_padding(row: Row, padded: bool) -> Row:
    """Drops the nulls with which Arrow gives every object in a column the same keys.

    These nulls survive an export to JSON, where a user's message with null `tool_calls` reveals
    them. In other JSON, a null is something that the author wrote, and is kept.
    """
    nested = {
        name: plain(unquoted(row[name]), False)
        for name in (*CHAT_COLUMNS, *QUESTION_COLUMNS, *ANSWER_COLUMNS, "text", *TOOL_COLUMNS)
        if name in row
        and (
            name in CHAT_COLUMNS
            or not isinstance(row[name], str)
            or (name in TOOL_COLUMNS and row[name].startswith("[{'"))  # Printed into a CSV cell.
        )
    }
    padded = padded or any(
        isinstance(turn, Mapping)
        and turn.get("role") == "user"
        and turn.get("tool_calls", 0) is None
        for turns in nested.values()
        if isinstance(turns, list)
        for turn in turns
    )
    return row | {name: plain(value, padded) for name, value in nested.items()}


def text_of(value: Any, place: str) -> str:
    if isinstance(value, int | float) and not isinstance(value, bool):
        return str(value) if is_given(value) else ""
    if not isinstance(value, str | None):
        raise InputError(f"{place} is {shown(value)}; expected text.")
    try:
        (value or "").encode()
    except UnicodeEncodeError as error:  # JSON can spell half of a surrogate pair.
        half = ascii(error.object[error.start])
        raise InputError(
            f"{place} holds {half}, half of a character. Repair that sample."
        ) from error
    return value or ""


def text_part(text: str) -> Row:
    return {"type": "text", "text": text}


def parts_of(content: Any, marked: bool, place: str) -> list[Row]:
    """Splits content into parts. An image part without a `source` is the sample's next image."""
    if not isinstance(content, list):
        pieces = IMAGE_MARK.split(text_of(content, place)) if marked else [text_of(content, place)]
        parts = [part for piece in pieces for part in ({"type": "image"}, text_part(piece))][1:]
        return [part for part in parts if part.get("text") != "" or len(parts) == 1]
    parts = []
    for item in content:
        part = fields_of(item, place)
        if part.get("type") in IMAGE_PARTS:
            source = first_given(part, ("image", "image_url", "path", "url"))
            parts.append({"type": "image", "source": source})
        elif part.get("type") in REASONING_KEYS:
            thought = first_given(part, (*REASONING_KEYS, "text"))
            text = "".join(each.get("text", "") for each in parts_of(thought, False, place))
            parts.append({"type": "thinking", "text": text})
        elif isinstance(part.get("text"), str):
            parts.append(text_part(text_of(part["text"], place)))
        else:
            raise InputError(f"{place} has {shown(item)}; expected text or an image.")
    return parts


def is_result(content: Any) -> bool:
    """Whether a tool's message holds a JSON value, and not text or parts of text."""
    if isinstance(content, list):
        return not content or not all(
            isinstance(item, Mapping)
            and (item.get("type") in ("text", *IMAGE_PARTS) or item.keys() == {"text"})
            for item in content
        )
    return isinstance(content, Mapping | bool)


def message_of(value: Any, marked: bool, place: str) -> Row:
    """Makes a message's `content` a list of parts. A tool's JSON value goes under RESULT."""
    fields = fields_of(decoded(value), place)
    message = {key: member for key, member in fields.items() if member is not None}
    if "role" not in message and isinstance(message.get("from"), str):  # ShareGPT.
        speaker = message.pop("from").strip().lower()
        message |= {"role": SPEAKERS.get(speaker, speaker), "content": message.pop("value", None)}
    calls = objects_in(message.pop("tool_calls", None))
    if not calls and (call := message.pop("function_call", None)):  # OpenAI's older form.
        calls = [{"type": "function", "function": decoded(call)}]
    if calls:
        if not isinstance(calls, list) or not all(isinstance(call, Mapping) for call in calls):
            raise InputError(f"{place}: its `tool_calls` are {shown(calls)}; expected objects.")
        message["tool_calls"] = calls
    role, content = message.get("role"), message.get("content")
    if not isinstance(role, str) or (
        content is None and not calls and first_given(message, REASONING_KEYS) is None
    ):
        raise InputError(f"{place} is {shown(value)}; expected a `role` and a `content` of text.")
    role = role.strip().lower()
    role = "tool" if role == "function" else role  # The result of an older `function_call`.
    if role in ("tool", "ipython") and is_result(content):
        return message | {"role": role, "content": [], RESULT: content}
    parts = parts_of(content, marked, place)
    if thoughts := [part["text"] for part in parts if part["type"] == "thinking"]:
        message["reasoning_content"] = "\n".join(thoughts)
        parts = [part for part in parts if part["type"] != "thinking"]
    return message | {"role": role, "content": parts}


def chat_of(turns: Any, images: list[Any], place: str) -> Row:
    """Builds a chat. If no message has an image slot, the images start the first user message."""
    if not isinstance(turns, list):
        raise InputError(f"{place}: its messages are {shown(turns)}; expected a list.")
    messages = [
        message_of(turn, bool(images), f"{place}, message {i}")
        for i, turn in enumerate(turns, start=1)
    ]
    slots = [part for message in messages for part in message["content"] if part["type"] == "image"]
    if images and not slots and messages:
        slots = [{"type": "image"} for _ in images]
        first = next((each for each in messages if each["role"] == "user"), messages[0])
        first["content"][:0] = slots
    sources = [slot.pop("source", None) for slot in slots]
    open_slots = sum(source is None for source in sources)
    if open_slots != len(images) and (open_slots or not slots):
        raise InputError(
            f"{place}: its messages have places for {open_slots} images, and it has {len(images)}."
        )
    given = iter(images)
    images = [next(given) if source is None else source for source in sources]
    return {"messages": messages, "images": images}


def is_chat(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    return isinstance(first, Mapping) and any(str(key).lower() in ("role", "from") for key in first)


def system_turns(row: Row) -> list[Row]:
    content = first_given(row, ("system", "system_prompt"))
    return [] if content is None else [{"role": "system", "content": content}]


def question_columns(row: Row) -> list[str]:
    """Returns the columns of the user's turn. Without `assistant`, `user` is a person's name."""
    if "user" in row and "assistant" in row:
        return ["user"]
    return [name for name in QUESTION_COLUMNS if name in row]


def exchanges(pairs: list[Any], row: Row, place: str) -> Row:
    """Builds a chat from question-answer pairs, with `plain` text for models with no template."""
    if not all(isinstance(pair, list | tuple) and len(pair) == 2 for pair in pairs):
        raise InputError(f"{place} has {shown(pairs)}; expected pairs of a question and an answer.")
    texts = [text_of(text, place) for pair in pairs for text in pair]
    if not any(texts):
        return {"text": ""}
    turns = system_turns(row) + [
        {"role": "assistant" if i % 2 else "user", "content": text} for i, text in enumerate(texts)
    ]
    joined = "\n\n".join(text_of(turn["content"], place) for turn in turns)
    return chat_of(turns if texts[-1] else turns[:-1], images_of(row), place) | {"plain": joined}


def holds_words(value: Any, depth: int = 0) -> bool:
    members = list(value.values()) if isinstance(value, Mapping) else value
    if isinstance(members, list):
        return depth < 4 and any(holds_words(member, depth + 1) for member in members)
    return isinstance(value, str) and " " in value


def images_of(row: Row) -> list[Any]:
    value = unquoted(first_given(row, IMAGE_COLUMNS))
    return [] if value is None else value if isinstance(value, list) else [value]


def tools_of(row: Row) -> Any:
    """Returns a sample's tools. OpenAI's older `functions` are converted to tools."""
    tools, functions = (objects_in(first_given(row, (name,))) for name in TOOL_COLUMNS)
    if tools or not isinstance(functions, list):
        return tools
    return [
        each if "function" in each else {"type": "function", "function": each}
        for each in functions
        if isinstance(each, Mapping)
    ]


def recognise(row: Row, image_mark: str | None, place: str) -> Row:
    """Converts a sample to `text` or `messages`. `image_mark` is the template's image token."""
    images = images_of(row)
    text = row.get("text")
    tools = {"tools": tools_of(row)}
    if isinstance(text, list) and text and isinstance(text[0], Mapping):
        return chat_of(text, images, place) | tools
    if is_given(text) and not (images and not (image_mark and image_mark in str(text))):
        prompt = row.get("prompt") if isinstance(row.get("prompt"), str) else None
        return {"text": text_of(text, place), "images": images, "prompt": prompt}
    if (turns := first_given(row, CHAT_COLUMNS)) is not None:
        turns = unquoted(turns)
        turns = system_turns(row) + turns if isinstance(turns, list) else turns
        return chat_of(turns, images, place) | tools
    if isinstance(pairs := unquoted(row.get("texts")), list) and all(
        isinstance(pair, Mapping) and {"user", "assistant"} <= pair.keys() for pair in pairs
    ):
        return exchanges([(pair["user"], pair["assistant"]) for pair in pairs], row, place)
    turns = unquoted(first_given(row, QUESTION_COLUMNS))
    if is_chat(turns) and row.keys() & ANSWER_COLUMNS:
        answer = first_given(row, ANSWER_COLUMNS)
        if is_chat(unquoted(answer)):
            turns = turns + unquoted(answer)
        elif answer is not None:
            turns = [*turns, {"role": "assistant", "content": answer}]
        system = [] if turns[0].get("role") == "system" else system_turns(row)
        return chat_of(system + turns, images, place) | tools
    if "prompt" in row and "completion" in row:
        prompt = text_of(row["prompt"], place)
        text = prompt + text_of(row["completion"], place)
        return {"text": text, "images": images, "prompt": prompt}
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
        if isinstance(captions, list) and all(isinstance(each, str) for each in captions):
            caption = " ".join(captions)
        return exchanges([(CAPTION_QUESTION, caption)], row, place)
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
