"""Quantizes a loaded Llama 3.2 Vision to 8-bit weights and activations, after SmoothQuant."""

import argparse

from transformers import AutoModelForImageTextToText

from burnish import GPTQModifier, SmoothQuantModifier, oneshot

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="meta-llama/Llama-3.2-11B-Vision-Instruct")
parser.add_argument("--dataset", default="flickr30k", help="or a folder of images")
parser.add_argument("--output", default="Llama-3.2-11B-Vision-Instruct-W8A8")
arguments = parser.parse_args()

model = AutoModelForImageTextToText.from_pretrained(arguments.model, dtype="auto")
recipe = [
    SmoothQuantModifier(smoothing_strength=0.8),
    GPTQModifier(
        scheme="W8A8",
        ignore=["re:.*lm_head", "re:.*vision_model.*", "re:.*multi_modal_projector.*"],
    ),
]
oneshot(
    model, recipe=recipe, dataset=arguments.dataset, splits="[:140]", num_calibration_samples=128
)

# The model now computes with the quantized weights. This call writes the compressed checkpoint.
model.save_pretrained(arguments.output)
