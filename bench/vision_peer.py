"""The steps of vision.py that need torch or pandas. Each runs as a process of its own."""

import json
import random
import sys
import time
from pathlib import Path
from typing import Any

import pandas as pd
import torch
import transformers
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]
VOCABULARY, IMAGE = 4096, 5
# These are Qwen2-VL-2B's widths. The real model has 28 text blocks and 32 vision blocks.
TEXT = {"hidden_size": 1536, "intermediate_size": 8960, "num_attention_heads": 12}
TEXT |= {"num_key_value_heads": 2, "num_hidden_layers": 2, "vocab_size": VOCABULARY}


def prepare(work: Path, images: str) -> dict[str, Any]:
    torch.manual_seed(0)
    tower = {"depth": 2, "hidden_size": 1536}
    config = transformers.Qwen2VLConfig(text_config=TEXT, vision_config=tower, image_token_id=IMAGE)
    transformers.Qwen2VLForConditionalGeneration(config).save_pretrained(work / "dense")
    rows = []
    for path in sorted(Path(images).glob("*.jpg"))[:16]:
        row = transformers.Qwen2VLImageProcessorPil()(Image.open(path), return_tensors="pt")
        text = torch.randint(IMAGE + 1, VOCABULARY, (64,))
        marks = torch.full((len(row["pixel_values"]) // 4,), IMAGE)
        ids = torch.cat([text[:8], marks, text[8:]])[None]
        rows.append(
            {
                **row,
                "input_ids": ids,
                "attention_mask": torch.ones_like(ids),
                "mm_token_type_ids": (ids == IMAGE).long(),
            }
        )
    torch.save(rows, work / "rows.pt")
    return {}


def compress(work: Path, tool: str) -> dict[str, Any]:
    rows = torch.utils.data.DataLoader(torch.load(work / "rows.pt"), batch_size=None)
    if tool == "burnish":
        sys.path.insert(0, str(ROOT / "python"))
        from burnish import GPTQModifier, oneshot

        options = {"eval_samples": 0}
    else:
        from llmcompressor import oneshot
        from llmcompressor.modifiers.quantization import GPTQModifier

        options = {
            "processor": transformers.Qwen2VLImageProcessorPil(),
            "sequential_targets": ["Qwen2VLDecoderLayer"],
        }
    start = time.perf_counter()
    oneshot(
        model=transformers.Qwen2VLForConditionalGeneration.from_pretrained(work / "dense"),
        dataset=rows,
        recipe=GPTQModifier(scheme="W4A16", ignore=["lm_head", "re:.*visual.*"]),
        num_calibration_samples=len(rows),
        output_dir=str(work / tool),
        **options,
    )
    return {"seconds": time.perf_counter() - start}


def write_tables(work: Path) -> dict[str, Any]:
    """Writes about 1 GB of samples of 150 words, in each of four file formats."""
    source = random.Random(0)
    words = (ROOT / "LICENSE").read_text().split()
    halves = [" ".join(source.choices(words, k=75)) for _ in range(20_000)]
    frame = pd.DataFrame(
        {"text": [source.choice(halves) + source.choice(halves) for _ in range(1_050_000)]}
    )
    frame.to_json(work / "rows.jsonl", orient="records", lines=True)
    packing = {"method": "gzip", "compresslevel": 1}
    frame.to_json(work / "rows.jsonl.gz", orient="records", lines=True, compression=packing)
    frame.to_csv(work / "rows.csv")
    frame.to_parquet(work / "rows.parquet", compression=None)
    return {}


if __name__ == "__main__":
    step = {"prepare": prepare, "compress": compress, "write_tables": write_tables}[sys.argv[1]]
    print("\n" + json.dumps(step(Path(sys.argv[2]), *sys.argv[3:])))
