"""Turns a dataset into its token set, for the tests of datasets."""

import csv
from pathlib import Path

import numpy as np
import peers
from burnish._companion.lifecycle import Hooks, Lifecycle
from safetensors.numpy import load_file

TOKENIZER = peers.tiny_tokenizer()


def rows_in(path):
    tensors = load_file(path)
    return [row.tolist() for row in np.split(tensors["input_ids"], tensors["row_offsets"][1:-1])]


def reader(tiny, tmp_path):
    """The companion in this process, which spares each case the import of transformers."""

    def rows(name, model=tiny, most=999, **given):
        options = {
            "split": "",
            "subset": "",
            "text_column": "",
            "dvc_repository": "",
            "streaming": False,
        }
        source = None if isinstance(name, str | Path) else name
        lifecycle = Lifecycle(Hooks(source, TOKENIZER if model == tiny else None))
        opened = lifecycle.open(
            str(model),
            model != tiny,
            str(name),
            image_options=[],
            scratch=str(tmp_path),
            **(options | given),
        )
        saved = lifecycle.save(
            list(range(opened["count"] or most)), str(tmp_path / "set.safetensors")
        )
        log = opened["log"] + saved["log"]
        rows.said = " ".join(entry["message"] for entry in log)
        rows.warnings = [entry["message"] for entry in log if entry["level"] == "warning"]
        return rows_in(tmp_path / "set.safetensors")

    return rows


def save_csv(path, rows, title=(), encoding="utf-8", **dialect):
    with path.open("w", encoding=encoding, newline="") as file:
        csv.writer(file, **dialect).writerows([*title, *rows])
    return path
