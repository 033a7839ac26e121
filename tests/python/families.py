"""A tiny model of each family, with what is particular to it turned on."""

import json
import re

import peers
import torch
from safetensors.torch import save_file

EXPERTS = {"num_experts_per_tok": 2, "moe_intermediate_size": 64}
SHARED_EXPERT = {"num_experts": 6, "shared_expert_intermediate_size": 128, **EXPERTS}
LATENT = {"num_key_value_heads": 4, "kv_lora_rank": 64, "q_lora_rank": 64, "v_head_dim": 16}
LATENT |= {"qk_nope_head_dim": 24, "qk_rope_head_dim": 8, "first_k_dense_replace": 1}
LATENT |= {"n_routed_experts": 12, "n_group": 3, "topk_group": 2, **EXPERTS}
YARN = {"rope_type": "yarn", "rope_theta": 500.0, "factor": 4.0, "mscale": 0.7}
YARN |= {"mscale_all_dim": 0.9, "original_max_position_embeddings": 32}
HYBRID = {"layer_types": ["linear_attention", "full_attention"], "head_dim": 32}
HYBRID |= {"linear_num_key_heads": 4, "linear_num_value_heads": 8}
HYBRID |= {"linear_key_head_dim": 12, "linear_value_head_dim": 16}
LOCAL = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 16}
GEMMA = {"head_dim": 48, "query_pre_attn_scalar": 20, **LOCAL}

USUAL = {
    "bloom": {},
    "deepseek_v2": {**LATENT, "topk_method": "group_limited_greedy", "routed_scaling_factor": 2.0},
    "deepseek_v3": {**LATENT, "rope_parameters": YARN},
    "falcon": {"new_decoder_architecture": True, "num_kv_heads": 2},
    "gemma2": {**GEMMA, "attn_logit_softcapping": 3.0, "final_logit_softcapping": 2.0},
    "gemma3_text": GEMMA,
    "gpt2": {},
    "gpt_bigcode": {},
    "gpt_neox": {},
    "gpt_oss": {"num_local_experts": 6, "num_experts_per_tok": 2, "head_dim": 32, **LOCAL}
    | {"rope_parameters": YARN, "intermediate_size": 64},
    "gptj": {"rotary_dim": 20},
    "llama": {},
    "mixtral": {"num_local_experts": 6, "intermediate_size": 64},
    "mpt": {},
    "opt": {"ffn_dim": 256, "word_embed_proj_dim": 128},
    "phi3": {"pad_token_id": 0},
    "qwen2_moe": {**SHARED_EXPERT, "mlp_only_layers": [0]},
    "qwen3_5_moe_text": HYBRID | SHARED_EXPERT,
    "qwen3_5_text": HYBRID,
    "qwen3_moe": {"num_experts": 6, "norm_topk_prob": True, **EXPERTS},
    "qwen3_next": HYBRID | SHARED_EXPERT,
    "smollm3": {"no_rope_layer_interval": 2, "pad_token_id": 0}
    | {"use_sliding_window": True, "sliding_window": 16},
}


def tiny_of(family, **settings):
    model = peers.tiny_model(family, **(USUAL.get(family, {}) | settings))
    model.set_attn_implementation("eager")  # The others leave out soft caps.
    for name, buffer in model.named_buffers():
        if name.endswith("correction_bias"):
            buffer.normal_(0, 0.1)
    return model


def save_renamed(model, folder, config, renames, fused=()):
    """`fused` lists a suffix, and the suffixes of the tensors that are stacked under it."""
    tensors = {name: value.clone() for name, value in model.state_dict().items()}
    for whole, parts in fused:
        for name in [name for name in tensors if parts[0] in name]:
            stack = [tensors.pop(name.replace(parts[0], part)) for part in parts]
            tensors[name.replace(parts[0], whole)] = torch.cat(stack)
    for pattern, replacement in renames:
        tensors = {re.sub(pattern, replacement, name): value for name, value in tensors.items()}
    folder.mkdir()
    save_file(tensors, folder / "model.safetensors")
    (folder / "config.json").write_text(json.dumps(config))
