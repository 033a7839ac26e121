"""The datasets that llm-compressor knows by a short name."""

from typing import NamedTuple


class Registered(NamedTuple):
    hub_id: str
    subset: str | None = None
    template: str = ""  # Formats a sample as text, for a dataset with unusual columns.
    streams: bool = False  # The dataset is too large to download.


ULTRACHAT = Registered("HuggingFaceH4/ultrachat_200k")
FLICKR = Registered("lmms-lab/flickr30k")
REGISTERED = {
    "c4": Registered("allenai/c4", "en", streams=True),
    "cnn_dailymail": Registered(
        "abisee/cnn_dailymail", "3.0.0", "Article:\n{article}\n\n### Summarization:\n{highlights}\n"
    ),
    "evolcodealpaca": Registered("theblackcat102/evol-codealpaca-v1"),
    "flickr": FLICKR,
    "flickr30k": FLICKR,
    "gsm8k": Registered("openai/gsm8k", "main", "Question: {question}\nAnswer: {answer}"),
    "open_platypus": Registered("garage-bAInd/Open-Platypus"),
    "peoples_speech": Registered("MLCommons/peoples_speech", "test", streams=True),
    "perfectblend": Registered("mlabonne/open-perfectblend"),
    "ultrachat": ULTRACHAT,
    "ultrachat_200k": ULTRACHAT,
    "wikitext": Registered("Salesforce/wikitext", "wikitext-2-raw-v1"),
}


def find_registered(name: str) -> Registered:
    """Looks up a dataset by short name or hub id. An unknown hub id gets a default entry."""
    by_id = {entry.hub_id.lower(): entry for entry in REGISTERED.values()}
    by_name = REGISTERED.get(name.lower().replace("-", "_"))
    return by_name or by_id.get(name.lower(), Registered(name))
