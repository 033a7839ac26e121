"""A model's own tokenizer and chat template."""

from pathlib import Path
from typing import Any

from burnish.companion.errors import InputError, reason

Message = dict[str, Any]

USUAL_ROLES = ("system", "user", "assistant", "tool")
VOCABULARY_FILES = ("tokenizer.json", "tokenizer.model", "vocab.json", "tekken.json")


class Tokenizer:
    def __init__(self, model: str) -> None:
        # Without its files, transformers would build an empty tokenizer and say nothing.
        if not any((Path(model) / name).is_file() for name in VOCABULARY_FILES):
            raise InputError(
                f"{model} has no tokenizer.json, and text needs one. Copy the tokenizer's files "
                'there, or give a dataset of {"input_ids": [...]} lines.'
            )
        from transformers import AutoTokenizer

        self.model = model
        try:
            self.inner: Any = AutoTokenizer.from_pretrained(
                model, local_files_only=True, trust_remote_code=False
            )
        except Exception as error:
            raise InputError(f"{model}: the tokenizer does not load: {reason(error)}.") from error

    @property
    def has_template(self) -> bool:
        return bool(self.inner.chat_template)

    def encode(self, texts: list[str], add_special_tokens: bool) -> list[list[int]]:
        ids: list[list[int]] = self.inner(
            texts, add_special_tokens=add_special_tokens, return_attention_mask=False
        )["input_ids"]
        return ids

    def render(self, messages: list[Message], place: str, for_answer: bool = False) -> str:
        """Applies the chat template, in transformers' sandbox. It writes its own special tokens."""
        if not self.has_template:
            raise InputError(
                f"{place} holds `messages`, but {self.model} has no chat template. Give rows "
                "with `text` instead, or plain text."
            )
        try:
            text: str = self.inner.apply_chat_template(
                messages, tokenize=False, add_generation_prompt=for_answer
            )
        except Exception as error:
            raise InputError(f"{place}: the chat template failed: {reason(error)}.") from error
        for message in messages:
            if message["role"] not in USUAL_ROLES and message["content"].strip() not in text:
                raise InputError(
                    f"{place}: the chat template drops messages with the role "
                    f"`{message['role'][:40]}`. Use `system`, `user` and `assistant`."
                )
        return text
