"""GPTQ on a whole model by llm-compressor and by Burnish, back to back.

Both load one float32 copy of the model and calibrate on the same ids. Prints time, peak memory and
their ratios, how many codes agree, and each result's KL divergence as judged by transformers.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from common import BURNISH, ROOT, describe_machine, measure

PEER = [sys.executable, ROOT / "bench" / "gptq_peer.py"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--calibration-text", help="default: the project's own source files")
    parser.add_argument("--evaluation-text", help="default: what follows the calibration rows")
    parser.add_argument("--samples", type=int, default=32)
    parser.add_argument("--seq-len", type=int, default=512)
    parser.add_argument("--group-size", type=int, default=64)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        work = Path(scratch)
        if options.calibration_text is None:
            options.calibration_text = work / "source.txt"
            sources = sorted((ROOT / "src").rglob("*.*"))
            options.calibration_text.write_text("".join(path.read_text() for path in sources))
        sizes = [options.samples, options.seq_len]
        texts = [options.calibration_text, options.evaluation_text or options.calibration_text]
        measure(*PEER, "prepare", work, options.model, *sizes, *texts)

        peer = measure(*PEER, "compress", work, options.group_size)
        flags = ["--scheme", "W4A16", "--method", "gptq", "--group-size", options.group_size]
        flags += ["--dataset", work / "calibration.jsonl", "--samples", options.samples]
        flags += ["--seq-len", options.seq_len, "--eval-samples", 0, "--json"]
        ours = measure(BURNISH, "compress", work / "dense", "-o", work / "burnish", *flags)
        verdict = measure(*PEER, "judge", work).report
    start_up = statistics.median(measure(BURNISH, "--version").seconds for _ in range(101))

    print(f"{options.model}, {options.samples} x {options.seq_len} tokens; {describe_machine()}")
    print(f"{'':28}{peer.report['version']:>22}{'Burnish':>10}{'ratio':>8}")
    for label, theirs, mine, digits in [
        ("Whole process, s", peer.seconds, ours.seconds, 1),
        ("Without peer's start-up, s", peer.report["seconds"], ours.seconds, 1),
        ("Peak memory, MB", peer.peak_bytes / 1e6, ours.peak_bytes / 1e6, 0),
        ("KL to the dense model", verdict["peer_kl"], verdict["burnish_kl"], 4),
    ]:
        print(f"{label:28}{theirs:22.{digits}f}{mine:10.{digits}f}{theirs / mine:8.3f}")
    print(f"Codes that agree in the first block: {verdict['first_block_agreement']:.3%}")
    print(f"Start-up: {1000 * start_up:.1f} ms")


if __name__ == "__main__":
    main()
