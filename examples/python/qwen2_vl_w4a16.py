"""Quantizes Qwen2-VL to 4 bits with GPTQ. Images and captions need no preprocessing."""

import argparse

from burnish import GPTQModifier, QuantizationArgs, QuantizationScheme, oneshot

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--model", default="Qwen/Qwen2-VL-2B-Instruct")
parser.add_argument("--dataset", default="flickr30k", help="or a folder of images")
parser.add_argument("--output", default="Qwen2-VL-2B-Instruct-W4A16")
parser.add_argument("--tower", action="store_true", help="quantize the vision tower too")
arguments = parser.parse_args()

scheme = QuantizationScheme(targets=["Linear"], weights=QuantizationArgs(num_bits=4, group_size=64))
ignore = ["lm_head"] if arguments.tower else ["lm_head", "re:visual.*"]

result = oneshot(
    arguments.model,
    recipe=GPTQModifier(config_groups={"group_0": scheme}, ignore=ignore),
    dataset=arguments.dataset,
    splits="[:512]",
    num_calibration_samples=500,
    output_dir=arguments.output,
)
print(f"Try: burnish generate {result.folder} --image photo.jpg --prompt 'What is this?'")
