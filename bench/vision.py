"""Measures speed and quality on vision-language models, and the reading of large datasets."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from common import BURNISH, describe_machine, heading, measure, row, times

PEER = [sys.executable, Path(__file__).with_name("vision_peer.py")]
MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
FIVE_TILES = ["--image-option", 'size={"longest_edge": 1024}']
HELD_OUT = 6


def speed(work: Path, images: Path) -> None:
    measure(*PEER, "prepare", work, images)
    peer, ours = (measure(*PEER, "compress", work, tool) for tool in ("llmcompressor", "burnish"))
    seconds = [run.report["seconds"] for run in (peer, ours)]
    heading("llm-compressor, s", "Burnish, s", "Speedup", "llm-compressor, MB", "Burnish, MB")
    row(*seconds, times(seconds[0] / seconds[1]), peer.peak_bytes / 1e6, ours.peak_bytes / 1e6)


def quality(work: Path, images: Path) -> None:
    unseen = ["--dataset", images, "--split", f"[:{HELD_OUT}]", *FIVE_TILES]
    seen = ["--dataset", images, "--split", f"[{HELD_OUT}:]", *FIVE_TILES, "--eval-samples", 0]
    photo = images / json.loads((images / "captions.jsonl").read_text().splitlines()[1])["image"]
    heading("Method", "KL", "Start of its description")
    for name, flags in {
        "RTN": ["--method", "rtn"],
        "GPTQ": ["--method", "gptq", *seen],
    }.items():
        measure(BURNISH, "compress", MODEL, "-o", work / name, "--scheme", "W4A16", *flags)
        scores = measure(BURNISH, "eval", work / name, "--reference", MODEL, *unseen, "--json")
        prompt = ["--image", photo, *FIVE_TILES, "--prompt", "Describe this photograph."]
        answer = measure(BURNISH, "generate", work / name, *prompt, "--max-tokens", 24, "--json")
        text = answer.report["completions"][0]["text"].strip()
        row(name, scores.report["kl"], " ".join(text.split()))


def datasets(work: Path, _: Path) -> None:
    measure(*PEER, "write_tables", work)
    heading("File", "File size, MB", "Seconds", "Peak memory, MB")
    for file in sorted(work.glob("rows.*")):
        output = ["-o", work / "set.safetensors", "--overwrite"]
        run = measure(BURNISH, "tokenize", MODEL, "--dataset", file, "--samples", 512, *output)
        row("".join(file.suffixes), file.stat().st_size / 1e6, run.seconds, run.peak_bytes / 1e6)


def main() -> None:
    parts = {"speed": speed, "quality": quality, "datasets": datasets}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, required=True, help="a folder with captions.jsonl")
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    print(describe_machine())
    for name, part in parts.items():
        if arguments.only in (None, name):
            with tempfile.TemporaryDirectory() as work:
                part(Path(work), arguments.images)


if __name__ == "__main__":
    main()
