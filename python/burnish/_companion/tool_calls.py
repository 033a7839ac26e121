"""Gives a chat template tool calls, tool results and reasoning in the form that it reads.

Templates disagree. One prints `arguments` as text, another iterates over them as a mapping, and a
third applies `tojson`, which would encode text twice. So the chat is rendered with a marker in each
possible form, and a form is used if the marker comes out intact.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from burnish._companion.layouts import (
    REASONING_KEYS,
    RESULT,
    Row,
    decoded,
    first_given,
    shown,
    text_part,
)
from burnish._errors import InputError

MARKER = "b7e1c94d"
OBJECT_MARKER = {"marker": MARKER}
TEXT_MARKER = json.dumps(OBJECT_MARKER)
THINKING_PART = "part"  # Reasoning as a part of `content`, and not under a key of the message.


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def shared_length(first: Sequence[Any], second: Sequence[Any]) -> int:
    """Returns the length of the common prefix of two sequences."""
    most = min(len(first), len(second))
    return next((i for i in range(most) if first[i] != second[i]), most)


def with_arguments(message: Row, change: Callable[[Any], Any]) -> Row:
    def changed(call: Any) -> Any:
        if isinstance(call.get("function"), Mapping):
            return {**call, "function": changed(call["function"])}
        return {**call, "arguments": change(call.get("arguments", {}))}

    calls = message.get("tool_calls")
    return message | {"tool_calls": [changed(call) for call in calls]} if calls else message


def with_result(message: Row, change: Callable[[Any], Any]) -> Row:
    if RESULT not in message:
        return message
    result = change(message[RESULT])
    if isinstance(result, str) and isinstance(message["content"], list):
        result = [text_part(result)]
    return message | {"content": result}


def with_reasoning(message: Row, key: str, marker: str = "") -> Row:
    if not isinstance(text := first_given(message, REASONING_KEYS), str):
        return message
    rest = {name: value for name, value in message.items() if name not in REASONING_KEYS}
    if key != THINKING_PART:
        return rest | {key: marker or text}
    content = message["content"]
    parts = content if isinstance(content, list) else [text_part(content)]
    return rest | {"content": [{"type": "thinking", "thinking": marker or text}, *parts]}


@dataclass
class Adapter:
    render: Callable[[list[Row]], str]
    place: str
    # What the template does not render in any form.
    dropped: list[str] = field(default_factory=list)

    def adapt(self, messages: list[Row]) -> list[Row]:
        messages = [with_result(each, as_text) for each in messages]
        if any("tool_calls" in each for each in messages):
            messages = self.adapt_arguments(messages)
        if any(each["role"] == "tool" or RESULT in each for each in messages):
            messages = self.adapt_results(messages)
        if any(first_given(each, REASONING_KEYS) for each in messages):
            messages = self.adapt_reasoning(messages)
        return [{key: each[key] for key in each if key != RESULT} for each in messages]

    def span_of(self, messages: list[Row], index: int) -> tuple[int, int]:
        """Returns where the rendered chat has a message's content, reasoning and tool calls."""
        message, mark = messages[index], "\ue000"  # No text starts or ends with this character.
        content = mark if isinstance(message["content"], str) else [text_part(mark)]
        blank = {"role": message["role"], "content": content}
        whole = self.render(messages)
        other = self.render([*messages[:index], blank, *messages[index + 1 :]])
        start = shared_length(whole, other)
        return start, len(whole) - shared_length(whole[start:][::-1], other[start:][::-1])

    def shows(self, messages: list[Row], change: Callable[[Row], Row], marker: str) -> bool:
        """Whether the template renders `marker` after `change`, other than in a Python repr."""
        with suppress(InputError):
            text = self.render([change(each) for each in messages])
            return marker in text and not any(
                f"{key!r}: {MARKER!r}" in text for key in (*OBJECT_MARKER, "thinking")
            )
        return False

    def adapt_arguments(self, messages: list[Row]) -> list[Row]:
        as_marked_text = partial(with_arguments, change=lambda _: TEXT_MARKER)
        as_marked_object = partial(with_arguments, change=lambda _: OBJECT_MARKER)
        takes_text = self.shows(messages, as_marked_text, TEXT_MARKER)
        if takes_text and self.shows(messages, as_marked_object, TEXT_MARKER):
            return messages  # Either form comes out as JSON.
        if self.shows(messages, as_marked_object, MARKER):
            change = decoded if takes_text else self.as_mapping
            return [with_arguments(each, change) for each in messages]
        if takes_text:
            return [with_arguments(each, as_text) for each in messages]
        self.dropped.append("tool calls")
        return messages

    def as_mapping(self, arguments: Any) -> Any:
        if not isinstance(mapping := decoded(arguments or {}), Mapping):
            raise InputError(
                f"{self.place}: a tool call's `arguments` are {shown(arguments)}; this model's "
                "chat template needs a JSON object. Repair that sample."
            )
        return mapping

    def adapt_results(self, messages: list[Row]) -> list[Row]:
        def marked(message: Row) -> Row:
            is_result = message["role"] == "tool" or RESULT in message
            return with_result(message | {RESULT: TEXT_MARKER}, str) if is_result else message

        if self.shows(messages, marked, TEXT_MARKER):
            return messages
        if self.shows(messages, marked, MARKER):  # The template encodes what it is given.
            return [with_result(each, lambda result: result) for each in messages]
        self.dropped.append("tool results")
        return messages

    def adapt_reasoning(self, messages: list[Row]) -> list[Row]:
        for key in (*REASONING_KEYS, THINKING_PART):
            if self.shows(messages, partial(with_reasoning, key=key, marker=MARKER), MARKER):
                return [with_reasoning(each, key) for each in messages]
        self.dropped.append("reasoning")
        return messages
