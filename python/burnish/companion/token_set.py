"""Tokenizes a dataset into the token set file that the executable reads."""

from array import array
from itertools import islice
from typing import Any

from burnish.companion.errors import InputError
from burnish.companion.rows import open_text, read_rows
from burnish.companion.tokenizer import Tokenizer

BATCH_ROWS = 256
# A tokenizer needs hundreds of bytes a character, so longer text goes in pieces, cut at line ends.
# The usual test sets, whose published perplexities come from one call, fit in one.
PIECE_CHARACTERS = 2_000_000


class TokenSet:
    def __init__(self) -> None:
        self.ids = array("i")
        self.offsets = array("q", [0])

    def add(self, row: list[int]) -> None:
        self.ids.extend(row)
        self.offsets.append(len(self.ids))

    def save(self, path: str, continuous: bool) -> None:
        import numpy as np
        from safetensors.numpy import save_file

        tensors = {"input_ids": np.asarray(self.ids), "row_offsets": np.asarray(self.offsets)}
        metadata = {"burnish_token_set": "1", "continuous": "true" if continuous else "false"}
        save_file(tensors, path, metadata)


def tokenize_text(model: str, file: str, output: str) -> dict[str, Any]:
    """The whole file is one document, with the tokenizer's start token once."""
    tokenizer = Tokenizer(model)
    tokens = TokenSet()
    has_text = False
    with open_text(file) as stream:
        while text := stream.read(PIECE_CHARACTERS) + stream.readline(PIECE_CHARACTERS):
            if "\0" in text:
                raise InputError(f"{file} holds NUL bytes, so it is not text. Save it as UTF-8.")
            has_text = has_text or not text.isspace()
            tokens.ids.extend(tokenizer.encode([text], add_special_tokens=not tokens.ids)[0])
    if not has_text:
        raise InputError(f"The dataset {file} is empty.")
    tokens.offsets.append(len(tokens.ids))
    tokens.save(output, continuous=True)
    return {}


def tokenize_rows(model: str, file: str, output: str) -> dict[str, Any]:
    """One row for each of the file's, in order. An empty one stays, for the reader to count."""
    tokenizer = Tokenizer(model)
    tokens = TokenSet()
    rows = read_rows(file)
    while batch := list(islice(rows, BATCH_ROWS)):
        chats: dict[int, str] = {}
        texts: dict[int, str] = {}
        for index, (place, row) in enumerate(batch):
            if isinstance(row, list) and row:
                chats[index] = checked(tokenizer.render(row, place), place)
            elif isinstance(row, str) and row.strip():
                texts[index] = checked(row, place)
        ids: dict[int, list[int]] = {}
        for group in filter(None, (chats, texts)):
            encoded = tokenizer.encode(list(group.values()), add_special_tokens=group is texts)
            ids.update(zip(group, encoded, strict=True))
        for index in range(len(batch)):
            tokens.add(ids.get(index, []))
    tokens.save(output, continuous=False)
    return {}


def checked(text: str, place: str) -> str:
    """JSON can spell half of a surrogate pair, which no tokenizer takes."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        half = ascii(text[error.start])
        raise InputError(f"{place} holds {half}, half of a character. Repair that row.") from error
    return text
