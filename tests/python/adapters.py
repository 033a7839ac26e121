"""Makes LoRA adapters with peft, and compares merged models with what peft computes."""

import json

import peers
import peft
import peft.helpers
import torch
import transformers
from product import burnish
from safetensors.torch import load_file, save_file

ROW = peers.random_rows([40])[0]
ATTENTION = {"target_modules": ["q_proj", "v_proj"]}
TIED = {"tie_word_embeddings": True}
BIASED = {"attention_bias": True, "mlp_bias": True}
BOTH_TABLES = ["embed_tokens", "lm_head"]
STACKS = {"target_modules": ["q_proj"], "target_parameters": ["gate_up_proj", "down_proj"]}


def fine_tuned(model, seed=1, **options):
    """A PeftModel in which all that training could change has moved at random."""
    torch.manual_seed(seed)
    config = peft.LoraConfig(**({"r": 4, "lora_alpha": 12, "task_type": "CAUSAL_LM"} | options))
    tuned = peft.get_peft_model(model, config).eval()
    for parameter in tuned.parameters():
        if parameter.requires_grad:
            parameter.data.add_(0.05 * torch.randn_like(parameter))
    return tuned


def saved_base(model, folder):
    model.save_pretrained(folder)
    return type(model).from_pretrained(folder, attn_implementation="eager")


def merge(model, out, *flags):
    burnish("convert", model, "-o", out, "--to", "dense", *flags)
    return out


def edit_json(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def edit_tensors(path, change):
    save_file(change(load_file(path)), path, {"format": "pt"})


def renamed(change):
    return lambda tensors: {change(name): value for name, value in tensors.items()}


def assert_behaves_like(folder, tuned, kind=transformers.AutoModelForCausalLM):
    merged = peers.load(folder, kind)
    merged.set_attn_implementation("eager")
    row = [*ROW, merged.config.get_text_config().vocab_size - 1, 3, 5, 7]
    expected = peers.logits_of(tuned, row)
    tolerance = 1e-4 * expected.abs().max().item()
    torch.testing.assert_close(peers.logits_of(merged, row), expected, rtol=0, atol=tolerance)
    return merged


def assert_merges_like_peft(merged, tuned):
    torch.testing.assert_close(merged.state_dict(), tuned.merge_and_unload().state_dict())
