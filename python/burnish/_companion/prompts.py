"""Tokenizes prompts, and decodes generated token ids back to text."""

from typing import Any

from burnish._companion.images import check_sizes, open_image
from burnish._companion.layouts import chat_of
from burnish._companion.processor import Processor
from burnish._companion.token_set import token_set_writer


class Conversation:
    def __init__(self) -> None:
        self.backend: Any = None
        self.streams: list[Any] = []

    def encode(
        self,
        model: str,
        sees: bool,
        prompts: list[str],
        chat: bool,
        images: list[str],
        image_options: list[str],
        output: str,
    ) -> dict[str, Any]:
        from tokenizers.decoders import DecodeStream

        processor = Processor(model, sees, image_options)
        check_sizes(images, None, "--image")
        pictures = [open_image(path, None, "--image") for path in images]
        use_template = chat and processor.has_template
        samples = []
        for text in prompts:
            if use_template:
                turns = [{"role": "user", "content": text}]
                messages = chat_of(turns, pictures, "--prompt")["messages"]
                samples.append(
                    processor.encode_chat(messages, pictures, "--prompt", for_answer=True)
                )
            else:
                samples.append(processor.encode_text(text, pictures, "--prompt"))
        with token_set_writer(output) as writer:
            for sample in samples:
                writer.add(sample)

        # Whether a token starts with a space depends on what precedes it, so plain text is decoded
        # after its prompt. A chat answer is decoded on its own.
        self.backend = processor.tokenizer.backend_tokenizer
        self.streams = [DecodeStream(skip_special_tokens=True) for _ in samples]
        if not use_template:
            for stream, sample in zip(self.streams, samples, strict=True):
                for token in sample["input_ids"]:
                    stream.step(self.backend, int(token))

        end = processor.tokenizer.eos_token_id
        return {"used_template": use_template, "end_ids": [] if end is None else [end]}

    def decode(self, prompts: list[int], tokens: list[int]) -> dict[str, Any]:
        steps = zip(prompts, tokens, strict=True)
        return {"pieces": [self.streams[i].step(self.backend, token) or "" for i, token in steps]}
