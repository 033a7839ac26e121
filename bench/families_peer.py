"""Saves a random BF16 model of one block. It runs as a process of its own, since it needs torch."""

import json
import sys

import torch
import transformers

if __name__ == "__main__":
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(**json.loads(sys.argv[2]))
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(sys.argv[1])
    shapes = {
        name: [layer.in_features, layer.out_features]
        for name, layer in model.named_modules()
        if isinstance(layer, torch.nn.Linear) and ".layers." in name
    }
    print("\n" + json.dumps(shapes))
