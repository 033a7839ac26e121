"""Quantizes a real model with `rtn` in every preset, and compares the result with other tools'.

For each preset, it prints how many tensors differ from llm-compressor's, and the KL divergence from
the dense model as `burnish eval` and transformers measure it. Both compute in float32.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from common import BURNISH, ROOT, heading, measure, row
from compressed_tensors.quantization import preset_name_to_scheme
from llmcompressor import oneshot
from llmcompressor.modifiers.quantization import QuantizationModifier
from transformers import AutoModelForCausalLM, AutoTokenizer

sys.path.insert(0, str(ROOT / "tests" / "python"))
import peers

ROWS, LENGTH = 2, 512


def differing_tensors(model: str, preset: str, group_size: int, work: Path) -> int:
    scheme = preset_name_to_scheme(preset, ["Linear"])
    if group_size > 0:
        scheme.weights.group_size = group_size
    oneshot(
        model=AutoModelForCausalLM.from_pretrained(model, dtype="auto"),
        recipe=QuantizationModifier(config_groups={"group_0": scheme}, ignore=["lm_head"]),
        output_dir=str(work / "peer"),
    )
    peer = work / "peer"
    if scheme.input_activations and scheme.weights.type == "int" and scheme.weights.num_bits < 8:
        # llm-compressor stores a byte for each of these codes, and Burnish packs them.
        peer = work / "packed"
        measure(BURNISH, "convert", work / "peer", "-o", peer, "--to=compressed-tensors", "--json")
    command = [BURNISH, "diff", peer, work / "ours", "--json"]
    return len(json.loads(subprocess.run(command, capture_output=True).stdout)["tensors"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("text", type=Path, help="the evaluation text; later parts calibrate scales")
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--presets", nargs="+", default=peers.DATA_FREE + peers.CALIBRATED)
    options = parser.parse_args()
    ids = AutoTokenizer.from_pretrained(options.model)(options.text.read_text())["input_ids"]
    rows = [ids[i * LENGTH : (i + 1) * LENGTH] for i in range(ROWS + 16)]
    dense = peers.load(options.model)

    table = []
    for preset in options.presets:
        with tempfile.TemporaryDirectory() as scratch:
            work = Path(scratch)
            flags = ["-o", work / "ours", "--scheme", preset, "--method", "rtn", "--json"]
            flags += ["--dataset", peers.write_ids(work / "seen.jsonl", rows[ROWS:])]
            ours = measure(BURNISH, "compress", options.model, *flags, "--eval-samples", 0).report
            flags = ["--dataset", peers.write_ids(work / "unseen.jsonl", rows[:ROWS]), "--json"]
            kl = measure(BURNISH, "eval", work / "ours", "--reference", options.model, *flags)
            differing: object = "-"
            if preset in peers.DATA_FREE:
                differing = differing_tensors(options.model, preset, ours["group_size"], work)
            try:
                theirs = f"{peers.scores(peers.load(work / 'ours'), rows[:ROWS], dense)['kl']:.4f}"
            except (ValueError, RuntimeError):
                theirs = "fails"
        figures = [f"{ours['bits_per_weight']:.2f}", differing, f"{kl.report['kl']:.4f}", theirs]
        table.append([f"`{preset}`", *figures])
    print(options.model)
    heading(
        "Preset", "Bits per weight", "Tensors that differ", "KL by Burnish", "KL by transformers"
    )
    for cells in table:
        row(*cells)


if __name__ == "__main__":
    with torch.no_grad():
        main()
