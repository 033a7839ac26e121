"""Prompts to ids, and generated ids back to text."""

from typing import Any

from burnish.companion.tokenizer import Tokenizer


class Conversation:
    def __init__(self) -> None:
        self.backend: Any = None
        self.streams: list[Any] = []

    def encode(self, model: str, prompts: list[str], chat: bool) -> dict[str, Any]:
        from tokenizers.decoders import DecodeStream

        tokenizer = Tokenizer(model)
        use_template = chat and tokenizer.has_template
        if use_template:
            prompts = [
                tokenizer.render([{"role": "user", "content": text}], "--prompt", for_answer=True)
                for text in prompts
            ]
        rows = tokenizer.encode(prompts, add_special_tokens=not use_template)

        # Whether a token starts with a space depends on what precedes it, so plain text is decoded
        # after its prompt. An answer starts afresh.
        self.backend = tokenizer.inner.backend_tokenizer
        self.streams = [DecodeStream(skip_special_tokens=True) for _ in rows]
        if not use_template:
            for stream, row in zip(self.streams, rows, strict=True):
                for token in row:
                    stream.step(self.backend, token)

        end = tokenizer.inner.eos_token_id
        return {"ids": rows, "used_template": use_template, "end_ids": [] if end is None else [end]}

    def decode(self, prompts: list[int], tokens: list[int]) -> dict[str, Any]:
        steps = zip(prompts, tokens, strict=True)
        return {"pieces": [self.streams[i].step(self.backend, token) or "" for i, token in steps]}
