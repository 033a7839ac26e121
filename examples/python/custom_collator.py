"""Preprocesses each sample with your own code, in place of the default question for captions."""

import argparse

import numpy as np
import torch
from datasets import load_dataset
from transformers import AutoProcessor

from burnish import GPTQModifier, oneshot

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="llava-hf/llava-1.5-7b-hf")
parser.add_argument("--dataset", required=True, help="a folder of images, with a metadata.jsonl")
parser.add_argument("--output", default="llava-1.5-7b-hf-W4A16")
arguments = parser.parse_args()

processor = AutoProcessor.from_pretrained(arguments.model)


def preprocess(row):
    question = [
        {"type": "image", "image": row["image"]},
        {"type": "text", "text": "Write alt text for this."},
    ]
    messages = [
        {"role": "user", "content": question},
        {"role": "assistant", "content": [{"type": "text", "text": row["caption"]}]},
    ]
    return processor.apply_chat_template(messages, tokenize=True, return_dict=True)


def collate(batch):
    (row,) = batch  # Samples are never padded, so each batch holds one.
    return {name: torch.as_tensor(np.array(row[name])) for name in processor.model_input_names}


oneshot(
    arguments.model,
    recipe=GPTQModifier(
        scheme="W4A16",
        ignore=["re:.*lm_head", "re:.*vision_tower.*", "re:.*multi_modal_projector.*"],
    ),
    dataset=load_dataset("imagefolder", data_dir=arguments.dataset, split="train"),
    preprocessing_func=preprocess,
    data_collator=collate,
    num_calibration_samples=128,
    output_dir=arguments.output,
)
