"""GPT-2's perplexity on WikiText-2, whose published value is 29.94.

The test split's lines keep their line ends, blank ones become empty, and all are joined by two line
ends. The text is tokenized once and cut into windows of 1,024 tokens.
"""

import argparse
import hashlib
import tempfile
from pathlib import Path

from common import BURNISH, measure

JOINED_SHA256 = "696cca6b65a171b0"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("wikitext", type=Path, help="wiki.test.raw, from Salesforce/wikitext")
    with parser.parse_args().wikitext.open(encoding="utf-8") as lines:
        text = "\n\n".join(line if line.strip() else "" for line in lines).encode()
    if not hashlib.sha256(text).hexdigest().startswith(JOINED_SHA256):
        raise SystemExit("The file is not the raw test split of WikiText-2.")

    with tempfile.NamedTemporaryFile(suffix=".txt") as joined:
        Path(joined.name).write_bytes(text)
        flags = ["--dataset", joined.name, "--samples", 1000, "--json"]
        run = measure(BURNISH, "eval", "openai-community/gpt2", *flags)
    print(f"Perplexity {run.report['perplexity']:.3f} on {run.report['tokens']:,} tokens.")


if __name__ == "__main__":
    main()
