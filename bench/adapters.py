"""Times compression without data, with and without a LoRA adapter, and peft's own merge.

The adapter has random weights, of rank 16 on every linear layer. Times are medians of whole
processes with a warm page cache. Burnish's times include syncing to disk, and peft's do not.
"""

import argparse
import os
import shutil
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from common import BURNISH, describe_machine, heading, measure, row


def run_peft(action: str, base: str, adapter: str, out: str) -> None:
    import peft
    import transformers

    start = time.perf_counter()
    model = transformers.AutoModelForCausalLM.from_pretrained(base, dtype="auto")
    if action == "prepare":
        config = peft.LoraConfig(r=16, target_modules="all-linear", init_lora_weights=False)
        model.save_pretrained(out)
        peft.get_peft_model(model, config).save_pretrained(adapter)
    else:
        peft.PeftModel.from_pretrained(model, adapter).merge_and_unload().save_pretrained(out)
    print(f'{{"seconds": {time.perf_counter() - start}}}')


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M")
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--peft", nargs=4, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.peft:
        run_peft(*options.peft)
        return

    with tempfile.TemporaryDirectory() as scratch:
        base, adapter, out = (Path(scratch, name) for name in ("base", "adapter", "out"))
        peer = [sys.executable, __file__, "--peft"]
        measure(*peer, "prepare", options.model, adapter, base)
        compress = [BURNISH, "compress", base, "-o", out, "--scheme", "W4A16", "--json"]
        convert = [BURNISH, "convert", base, "-o", out, "--to", "dense", "--json"]
        commands = {
            "compress, no adapter": compress,
            "compress --adapter": [*compress, "--adapter", adapter],
            "convert --adapter --to dense": [*convert, "--adapter", adapter],
            "peft: load, merge_and_unload, save": [*peer, "merge", base, adapter, out],
        }
        runs = {name: [] for name in commands}
        for _ in range(options.rounds):
            for name, command in commands.items():
                os.sync()
                runs[name].append(measure(*command))
                shutil.rmtree(out)

    print(f"{options.model}, on {describe_machine()}.")
    heading("", "Seconds", "After start-up and imports", "Peak MB")
    for name, each in runs.items():
        seconds = median(run.seconds for run in each)
        inner = median(run.report["seconds"] for run in each)
        row(name, seconds, inner, max(run.peak_bytes for run in each) / 1e6)


if __name__ == "__main__":
    main()
