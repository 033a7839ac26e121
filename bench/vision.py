"""Vision models and large datasets. Prints the tables of docs/benchmarks.md."""

import argparse
import json
import sys
import tempfile
from pathlib import Path

from common import BURNISH, describe_machine, measure

PEER = [sys.executable, Path(__file__).with_name("vision_peer.py")]
MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
FIVE_TILES = ["--image-option", 'size={"longest_edge": 1024}']
HELD_OUT = 6


def speed(work: Path, images: Path) -> None:
    measure(*PEER, "prepare", work, images)
    peer, ours = (measure(*PEER, "compress", work, tool) for tool in ("llmcompressor", "burnish"))
    seconds = [run.report["seconds"] for run in (peer, ours)]
    print("| llmcompressor, s | Burnish, s | Ratio | Peak MB | Peak MB |\n|---|---|---|---|---|")
    print(
        f"| {seconds[0]:.1f} | {seconds[1]:.1f} | {seconds[0] / seconds[1]:.2f} | "
        f"{peer.peak_bytes / 1e6:.0f} | {ours.peak_bytes / 1e6:.0f} |\n"
    )


def quality(work: Path, images: Path) -> None:
    unseen = ["--dataset", images, "--split", f"[:{HELD_OUT}]", *FIVE_TILES]
    seen = ["--dataset", images, "--split", f"[{HELD_OUT}:]", *FIVE_TILES, "--eval-samples", 0]
    photo = images / json.loads((images / "captions.jsonl").read_text().splitlines()[1])["image"]
    print(f"| Run | Seconds | Peak MB | KL | What it says of {photo.name} |\n|---|---|---|---|---|")
    for name, flags in {
        "Rounding": ["--method", "rtn"],
        "GPTQ": ["--method", "gptq", *seen],
    }.items():
        run = measure(BURNISH, "compress", MODEL, "-o", work / name, "--scheme", "W4A16", *flags)
        scores = measure(BURNISH, "eval", work / name, "--reference", MODEL, *unseen, "--json")
        prompt = ["--image", photo, *FIVE_TILES, "--prompt", "Describe this photograph."]
        answer = measure(BURNISH, "generate", work / name, *prompt, "--max-tokens", 24, "--json")
        text = answer.report["completions"][0]["text"].strip()
        print(
            f"| {name} | {run.seconds:.1f} | {run.peak_bytes / 1e6:.0f} | "
            f"{scores.report['kl']:.4f} | {text} |"
        )
    print()


def datasets(work: Path, _: Path) -> None:
    measure(*PEER, "write_tables", work)
    print("| File | MB | Seconds | Peak MB |\n|---|---|---|---|")
    for file in sorted(work.glob("rows.*")):
        output = ["-o", work / "set.safetensors", "--overwrite"]
        run = measure(BURNISH, "tokenize", MODEL, "--dataset", file, "--samples", 512, *output)
        print(
            f"| {file.suffix} | {file.stat().st_size / 1e6:.0f} | {run.seconds:.1f} | "
            f"{run.peak_bytes / 1e6:.0f} |"
        )


def main() -> None:
    parts = {"speed": speed, "quality": quality, "datasets": datasets}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, required=True, help="a folder with captions.jsonl")
    parser.add_argument("--only", choices=parts)
    arguments = parser.parse_args()
    print(describe_machine(), end="\n\n")
    for name, part in parts.items():
        if arguments.only in (None, name):
            with tempfile.TemporaryDirectory() as work:
                part(Path(work), arguments.images)


if __name__ == "__main__":
    main()
