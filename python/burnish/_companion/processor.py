"""A model's own tokenizer, chat template and image processor."""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from burnish._companion.layouts import Row
from burnish._companion.tool_calls import Adapter, shared_length
from burnish._errors import InputError, listed, reason

USUAL_ROLES = ("system", "user", "assistant", "tool")
VOCABULARY_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tekken.json")
PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
LOCAL = {"local_files_only": True, "trust_remote_code": False}
# A tokenizer needs hundreds of bytes per character, so longer text is tokenized in pieces, cut at
# line ends. The usual test sets fit in one piece, as their published perplexities assume.
PIECE_CHARACTERS = 2_000_000
# The characters per needed token in the first attempt to shorten a long sample.
CHARACTERS_PER_TOKEN = 8


def read_options(options: Sequence[str]) -> Row:
    settings: Row = {}
    for option in options:
        key, equals, value = (part.strip() for part in option.partition("="))
        if not equals:
            raise InputError(
                f'--image-option is "{option}"; expected KEY=VALUE, as in max_pixels=200704.'
            )
        try:
            settings[key] = json.loads(value.lower() if value.isalpha() else value)
        except (ValueError, RecursionError) as error:
            raise InputError(
                f'--image-option {key} is "{value}"; expected a number, true, false or JSON.'
            ) from error
    return settings


def load_for_images(folder: str, settings: Row) -> Any:
    """Loads a model's processor without its video part, which needs torch."""
    import transformers
    from transformers.models.auto.processing_auto import PROCESSOR_MAPPING_NAMES

    model_type = json.loads(Path(folder, "config.json").read_text("utf-8-sig"))["model_type"]
    # SmolVLM's processor differs from Idefics3's only for video.
    name = "Idefics3Processor" if model_type == "smolvlm" else PROCESSOR_MAPPING_NAMES[model_type]
    parts = classmethod(lambda _: ["image_processor", "tokenizer"])
    kind: Any = type(name, (getattr(transformers, name),), {"get_attributes": parts})
    processor = kind.from_pretrained(folder, **LOCAL)
    if settings:
        images = type(processor.image_processor)
        known = sorted(images.valid_kwargs.__annotations__)
        if unknown := [key for key in settings if key not in known]:
            raise InputError(
                f"--image-option: {images.__name__} has no {listed(unknown)}. It has "
                f"{', '.join(known)}."
            )
        processor.image_processor = images.from_pretrained(folder, **LOCAL, **settings)
    return processor


class Processor:
    """Loads its parts when they are first needed, unless a tokenizer or a processor is `given`."""

    def __init__(
        self,
        model: str,
        takes_images: bool,
        image_options: Sequence[str] = (),
        given: Any = None,
        say: Callable[[str, str], None] = lambda message, level: None,
    ) -> None:
        self.model, self.takes_images, self.given, self.say = model, takes_images, given, say
        self.max_tokens = 0  # If set, a sample may be cut anywhere after this many tokens.
        self.settings = read_options(image_options)
        if self.settings and not takes_images:
            raise InputError(f"--image-option: {model} has no vision tower.")

    @cached_property
    def inner(self) -> Any:
        """The object with the chat template: the processor if there is one, or the tokenizer."""
        if self.given is not None and (
            hasattr(self.given, "image_processor") or not self.has_processor_files
        ):
            return self.given
        # Without its files, transformers would build an empty tokenizer and say nothing.
        if not any(Path(self.model, name).is_file() for name in VOCABULARY_FILES):
            raise InputError(
                f"{self.model} has no tokenizer.json, and text needs one. Copy the tokenizer's "
                'files there. Only a dataset of {"input_ids": [...]} lines needs no tokenizer.'
            )
        from transformers import AutoTokenizer

        try:
            if self.has_processor_files:
                processor = load_for_images(self.model, self.settings)
                processor.tokenizer = processor.tokenizer if self.given is None else self.given
                return processor
            return AutoTokenizer.from_pretrained(self.model, **LOCAL)
        except InputError:
            raise
        except Exception as error:
            part = "processor" if self.has_processor_files else "tokenizer"
            raise InputError(f"{self.model}: the {part} does not load: {reason(error)}.") from error

    @property
    def has_processor_files(self) -> bool:
        return self.takes_images and any(
            Path(self.model, name).is_file() for name in PROCESSOR_FILES
        )

    @property
    def tokenizer(self) -> Any:
        return getattr(self.inner, "tokenizer", self.inner)

    @property
    def has_template(self) -> bool:
        return bool(self.inner.chat_template or self.tokenizer.chat_template)

    @property
    def image_mark(self) -> str | None:
        """The token that a chat template writes for an image."""
        mark = getattr(self.inner, "boi_token", None) or getattr(self.inner, "image_token", None)
        return None if mark is None else str(mark)

    def lacks_start(self, text: str) -> bool:
        start = self.tokenizer.bos_token
        return not (start and text.removeprefix(self.image_mark or "").startswith(start))

    def encode_text(self, text: str, images: list[Any], place: str) -> Row:
        """Tokenizes plain text. If the text has no image token, the images come before it."""
        if images and self.image_mark and self.image_mark not in text:
            text = self.image_mark * len(images) + text
        return self.encode(text, images, self.lacks_start(text), place)

    def encode_chat(
        self,
        messages: list[Row],
        images: list[Any],
        place: str,
        for_answer: bool = False,
        tools: Any = None,
    ) -> Row:
        """Tokenizes a chat with the chat template, which runs in transformers' sandbox."""
        if not self.has_template:
            raise InputError(
                f"{place} holds `messages`, but {self.model} has no chat template. Give samples "
                "with `text` instead, or plain text."
            )
        owner = self.inner if self.inner.chat_template else self.tokenizer

        def render(turns: list[Row], tools: Any = tools) -> str:
            try:
                text: str = owner.apply_chat_template(
                    turns, tools=tools, tokenize=False, add_generation_prompt=for_answer
                )
                return text
            except Exception as error:
                raise InputError(f"{place}: the chat template failed: {reason(error)}.") from error

        texts = ["".join(part.get("text", "") for part in each["content"]) for each in messages]
        if self.inner is self.tokenizer:
            messages = [
                each | {"content": text} for each, text in zip(messages, texts, strict=True)
            ]
        adapter = Adapter(render, place)
        messages = adapter.adapt(messages)
        whole = render(messages)
        with suppress(InputError):
            if tools and render(messages, None) == whole:
                adapter.dropped.append("`tools`")
        for what in adapter.dropped:
            self.say(f"The model's chat template leaves out the samples' {what}.", "warning")
        for message, text in zip(messages, texts, strict=True):
            if message["role"] not in USUAL_ROLES and text.strip() not in whole:
                raise InputError(
                    f"{place}: the chat template drops messages with the role "
                    f"`{message['role'][:40]}`. Use `system`, `user` and `assistant`."
                )
        # A tokenizer's template writes all its special tokens. A processor's may omit the BOS
        # token.
        adds_special = self.inner is not self.tokenizer and self.lacks_start(whole)
        row = self.encode(whole, images, adds_special, place)
        for index, message in enumerate(messages):
            if message["role"] != "assistant" or message.get("weight") != 0:
                continue
            span = None
            with suppress(InputError):  # A template may need the tool call that a result answers.
                span = None if images else adapter.span_of(messages, index)
            if span is None:
                self.say(
                    "Some messages with `weight: 0` cannot be left out of training.", "warning"
                )
                continue
            ids = row["input_ids"]
            before, through = (
                self.encode(whole[:end], [], adds_special, place)["input_ids"] for end in span
            )
            first, last = shared_length(ids, before), min(len(through), len(ids))
            row.setdefault("labels", list(ids))[first:last] = [-100] * (last - first)
        return row

    def encode(self, text: str, images: list[Any], adds_special: bool, place: str) -> Row:
        # The processor needs every image token, so only the text after the last is cut.
        if self.max_tokens:
            kept = text.rfind(self.image_mark or "") if images else 0
            text = text[:kept] + self.shortened(text[kept:])
        if not images:
            return {"input_ids": self.tokenize(text, adds_special)}
        if self.inner is self.tokenizer:
            raise InputError(
                f"{place} has an image, but {self.model} has no preprocessor_config.json. Copy "
                "the processor's files there."
            )
        # Mllama's processor adds the special tokens itself.
        adds_special &= type(self.inner).__name__ != "MllamaProcessor"
        try:
            row = self.inner(
                text=[text], images=[images], add_special_tokens=adds_special, return_tensors="np"
            )
        except Exception as error:
            raise InputError(f"{place}: the processor failed: {reason(error)}.") from error
        return dict(row) | {"input_ids": row["input_ids"][0]}

    def shortened(self, text: str) -> str:
        """Returns a prefix of a long text that has the same first `max_tokens` tokens.

        A cut changes only the tokens near it. So the prefix is doubled until doubling it again
        changes none of the tokens that are needed.
        """
        length, needed = CHARACTERS_PER_TOKEN * max(self.max_tokens, 512), self.max_tokens + 1
        earlier: list[int] = []
        if len(text) <= 8 * length:  # Looking for the cut would take longer.
            return text
        while length < len(text):
            ids = self.tokenize(text[:length], False)[:needed]
            if len(ids) == needed and ids == earlier:
                self.say(
                    "Very long samples are tokenized only as far as --seq-len needs, so more "
                    "tokens are cut than are counted.",
                    "note",
                )
                return text[:length]
            earlier, length = ids, 2 * length
        return text

    def tokenize(self, text: str, adds_special: bool) -> list[int]:
        ids: list[int] = []
        start = 0
        while start < len(text) or not start:
            limit = start + 2 * PIECE_CHARACTERS
            end = text.find("\n", start + PIECE_CHARACTERS, limit) + 1 or limit
            piece = self.tokenizer(
                text[start:end],
                add_special_tokens=adds_special and not start,
                return_attention_mask=False,
                verbose=False,
            )
            ids += piece["input_ids"]
            start = end
        return ids
