"""Defines the jobs whose files are in tests/stored. As a script, it writes a new such folder."""

import os
import sys
from pathlib import Path

import peers
import torch
from interruptions import FAULTS
from product import burnish, write_ids

ROWS = peers.random_rows([24, 9] * 8)
SIZES = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 3}
CONFIG = '{"sparsity": 0.5, "lr_schedule": "constant", "optimizer": {"lr": 0.01}}'


def compressing(folder, output):
    flags = ["--scheme", "W4A16", "--method", "gptq", "--dataset", folder / "rows.jsonl"]
    return ["compress", folder / "model", "-o", folder / output, *flags]


def compressing_by_default(folder, output):
    flags = ["--scheme", "W8A8", "--dataset", folder / "rows.jsonl"]
    return ["compress", folder / "model", "-o", folder / output, *flags]


def training(folder, output, steps, config=CONFIG):
    flags = ["--config", config, "--steps", steps, "--dataset", folder / "rows.jsonl"]
    return ["train", folder / "model", "-o", folder / output, *flags]


def write(folder):
    folder.mkdir()
    os.chdir(folder)  # Reports hold the command, which must not contain a local path.
    here = Path()
    peers.tiny_model(tie_word_embeddings=True, **SIZES).to(torch.bfloat16).save_pretrained("model")
    write_ids(here / "rows.jsonl", ROWS)
    burnish("tokenize", "model", "--dataset", "rows.jsonl", "-o", "tokens.safetensors")
    burnish(*compressing(here, "finished"))
    burnish(*training(here, "trained", 2))
    killed = os.environ | {"LD_PRELOAD": str(FAULTS), "BURNISH_FAULT": "after commit 2"}
    burnish(*compressing(here, "interrupted"), env=killed, check=False)
    burnish(*compressing_by_default(here, "interrupted-w8a8"), env=killed, check=False)
    for page in here.glob("*/burnish-report.html"):
        page.write_text("")  # No test reads the page, so it is stored empty.


if __name__ == "__main__":
    write(Path(sys.argv[1]))
