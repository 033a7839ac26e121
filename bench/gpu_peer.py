"""Runs GPTQ in llm-compressor as its own examples do, for the `peer` step of gpu.py."""

import json
import sys
import time
from pathlib import Path

import llmcompressor
import torch
from datasets import Dataset
from llmcompressor.modifiers.gptq import GPTQModifier
from tokenizers import Tokenizer
from tokenizers.models import WordLevel
from transformers import AutoModelForCausalLM, PreTrainedTokenizerFast

work = Path(sys.argv[1])
start = time.perf_counter()
rows = [json.loads(line)["input_ids"] for line in (work / "ids.jsonl").read_text().splitlines()]
llmcompressor.oneshot(
    model=AutoModelForCausalLM.from_pretrained(work / "model", dtype=torch.bfloat16),
    # llm-compressor requires a tokenizer, although the samples are already token ids.
    processor=PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(WordLevel({"_": 0}, "_")), pad_token="_"
    ),
    dataset=Dataset.from_dict(
        {"input_ids": rows, "attention_mask": [[1] * len(row) for row in rows]}
    ),
    recipe=GPTQModifier(targets="Linear", scheme="W4A16", ignore=["lm_head"]),
    num_calibration_samples=len(rows),
    max_seq_length=len(rows[0]),
    output_dir=str(work / "peer"),
)
print(
    "\n"
    + json.dumps({"seconds": time.perf_counter() - start, "version": llmcompressor.__version__})
)
