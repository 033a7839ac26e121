"""A tiny model of each family, with what is particular to it turned on."""

import copy
import json
import re

import peers
import torch
import transformers
from safetensors.torch import save_file
from transformers.models.deepseek_v3 import modeling_deepseek_v3
from transformers.models.hy_v4 import modeling_hy_v4

# transformers has this class, but lists it only as a part of a multimodal model.
transformers.models.auto.modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.setdefault(
    "mistral4", "Mistral4ForCausalLM"
)

# Hunyuan V4's RoPE is interleaved, as in vLLM and in later releases of transformers.
modeling_hy_v4.apply_rotary_pos_emb = modeling_deepseek_v3.apply_rotary_pos_emb_interleave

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
GROUPS = {"n_routed_experts": 12, "n_group": 3, "topk_group": 2, **EXPERTS}
DENSE_FIRST = {"mlp_layer_types": ["dense", "sparse"]}
FEW_EXPERTS = {"num_local_experts": 6, "num_experts_per_tok": 2, "intermediate_size": 64}
INDEXER = {"index_topk": 24, "index_n_heads": 16, "index_head_dim": 16, "pad_token_id": 0}
GRANITE = {"embedding_multiplier": 3.0, "logits_scaling": 2.0, "residual_multiplier": 0.4}
GRANITE |= {"attention_multiplier": 0.1}
TUNED_YARN = YARN | {"llama_4_scaling_beta": 0.5}
BY_TYPE = {
    "full_attention": {**YARN, "partial_rotary_factor": 0.5},
    "sliding_attention": {"rope_type": "default", "rope_theta": 100.0},
}
GEMMA4 = {"head_dim": 16, "global_head_dim": 32, "final_logit_softcapping": 5.0, **LOCAL}
GEMMA4_LARGE = GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA4_SMALL = GEMMA4 | {"hidden_size_per_layer_input": 32, "vocab_size_per_layer_input": 260}
GEMMA4_SMALL |= {"num_hidden_layers": 4, "layer_types": LOCAL["layer_types"] * 2}
GEMMA4_SMALL |= {"num_kv_shared_layers": 2, "use_double_wide_mlp": True, "intermediate_size": 128}
GEMMA4_MOE = {"enable_moe_block": True, "num_experts": 6, "top_k_experts": 2}
GEMMA4_MOE |= {"moe_intermediate_size": 64, "hidden_size_per_layer_input": 32}
GEMMA4_MOE |= {"vocab_size_per_layer_input": 260, **GEMMA4_LARGE}
STREAMS = {"hc_mult": 3, "hc_eps": 0.01, "swiglu_limit": 1.0}
COMPRESSED = ["sliding_attention", "compressed_sparse_attention", "heavily_compressed_attention"]
DEEPSEEK_V4 = STREAMS | EXPERTS | INDEXER | {"index_topk": 6, "hc_sinkhorn_iters": 3}
DEEPSEEK_V4 |= {"num_hidden_layers": 3, "layer_types": COMPRESSED, "sliding_window": 10}
DEEPSEEK_V4 |= {"compress_rates": dict(zip(COMPRESSED[1:], (4, 7), strict=True))}
DEEPSEEK_V4 |= {"mlp_layer_types": ["hash_moe", "moe", "moe"], "n_routed_experts": 6}
DEEPSEEK_V4 |= {"num_key_value_heads": 1, "head_dim": 32, "partial_rotary_factor": 0.25}
DEEPSEEK_V4 |= {"q_lora_rank": 64, "o_groups": 2, "o_lora_rank": 32, "intermediate_size": 64}
DEEPSEEK_V4 |= {"rope_parameters": {"rope_type": "yarn", "factor": 4.0}}
DEEPSEEK_V4["rope_parameters"]["original_max_position_embeddings"] = 32
MLA = {key: value for key, value in LATENT.items() if "first" not in key}
GLM5_NEXT = MLA | INDEXER | STREAMS | {"qk_rope_head_dim": 0, "index_kpool": 4}
GLM5_NEXT |= {"linear_head_dim": 32, "linear_num_heads": 4, "num_hidden_layers": 3}
GLM5_NEXT |= {"layer_types": ["linear_attention", "indexed_attention", "indexed_attention"]}
GLM5_NEXT |= {"indexer_types": ["full", "full", "shared"]}
GLM5_NEXT |= {"mlp_layer_types": ["dense", "sparse", "dense"]}
QWEN4 = HYBRID | SHARED_EXPERT | {"hc_count": 3, "hc_lowrank": 32, "output_gate_type": "sigmoid"}
QWEN4 |= {"indexer_n_heads": 16, "indexer_kv_heads": 1, "indexer_head_dim": 16}
QWEN4 |= {"indexer_budget": 24, "indexer_compress_ratio": 4, "partial_rotary_factor": 0.25}
QWEN4 |= {"ple_layer_ids": [1], "heads_per_ngram": 2, "ple_embed_dim": 64, "eos_token_id": 101}
QWEN4 |= {"ngram_vocab_size_base": 100, "split_ngram_parts": 3}

USUAL = {
    "bloom": {},
    "deepseek_v2": {**LATENT, "topk_method": "group_limited_greedy", "routed_scaling_factor": 2.0},
    "deepseek_v3": {**LATENT, "rope_parameters": YARN},
    "deepseek_v32": LATENT | INDEXER,
    "deepseek_v4": DEEPSEEK_V4,
    "falcon": {"new_decoder_architecture": True, "num_kv_heads": 2},
    "gemma2": {**GEMMA, "attn_logit_softcapping": 3.0, "final_logit_softcapping": 2.0},
    "gemma3_text": GEMMA,
    "gemma4_text": GEMMA4_SMALL,
    "gemma4_unified_text": GEMMA4_LARGE,
    "glm4_moe": {**GROUPS, "use_qk_norm": True, "attention_bias": True, "head_dim": 32},
    "glm4_moe_lite": MLA,
    "glm_moe_dsa": LATENT | INDEXER | {"indexer_types": ["full", "shared"]},
    "gpt2": {},
    "gpt_bigcode": {},
    "gpt_neox": {},
    "gpt_oss": {"num_local_experts": 6, "num_experts_per_tok": 2, "head_dim": 32, **LOCAL}
    | {"rope_parameters": YARN, "intermediate_size": 64},
    "gptj": {"rotary_dim": 20},
    "granite": GRANITE,
    "granitemoe": GRANITE | FEW_EXPERTS,
    "granitemoehybrid": GRANITE
    | FEW_EXPERTS
    | {"layer_types": HYBRID["layer_types"]}
    | {"mamba_n_heads": 8, "mamba_n_groups": 2, "mamba_d_state": 12, "mamba_chunk_size": 16}
    | {"shared_intermediate_size": 128},
    "hy_v3": {"num_experts": 6, "router_scaling_factor": 0.7, "head_dim": 32, **EXPERTS},
    "hy_v4": MLA | INDEXER | STREAMS | {"indexer_types": ["full", "shared"], "hc_magnitude": 1.5},
    "kimi_linear": {"num_key_value_heads": 4, "kv_lora_rank": 64, "v_head_dim": 16, **EXPERTS}
    | {"qk_nope_head_dim": 24, "qk_rope_head_dim": 8, "num_local_experts": 6, "pad_token_id": 0}
    | {"linear_head_dim": 32, "linear_num_heads": 4, "layer_types": HYBRID["layer_types"]},
    "laguna": LOCAL
    | SHARED_EXPERT
    | {"head_dim": 32, "num_attention_heads_per_layer": [8, 4]}
    | {"moe_routed_scaling_factor": 2.0, "moe_router_logit_softcapping": 2.0}
    | {"rope_parameters": BY_TYPE},
    "llama": {},
    "llama4_text": FEW_EXPERTS
    | {"head_dim": 32, "intermediate_size_mlp": 256, "moe_layers": [1]}
    | {"no_rope_layer_interval": 2, "attention_chunk_size": 16, "floor_scale": 8},
    "mimo_v2_flash": GROUPS | LOCAL | {"head_dim": 48, "v_head_dim": 32},
    "minimax_m2": FEW_EXPERTS | {"head_dim": 32, "rotary_dim": 16},
    "minimax_m3_vl_text": FEW_EXPERTS
    | DENSE_FIRST
    | {"head_dim": 32, "swiglu_limit": 1.0}
    | {"dense_intermediate_size": 256, "shared_intermediate_size": 128}
    | {"layer_types": ["full_attention", "minimax_m3_sparse"], "index_block_size": 8}
    | {"index_n_heads": 2, "index_head_dim": 32, "index_topk_blocks": 3},
    "ministral3": {"head_dim": 32, "rope_parameters": TUNED_YARN},
    "mistral4": LATENT | {"rope_parameters": TUNED_YARN},
    "mixtral": {"num_local_experts": 6, "intermediate_size": 64},
    "mpt": {},
    "nemotron_h": {"layers_block_type": ["linear_attention", "moe", "full_attention", "mlp"]}
    | {"mamba_num_heads": 8, "mamba_head_dim": 16, "n_groups": 4, "ssm_state_size": 12}
    | {"moe_latent_size": 64, "moe_shared_expert_intermediate_size": 128, "head_dim": 32}
    | {"chunk_size": 16, "use_mamba_kernels": False, **GROUPS},
    "olmo2": {},
    "olmo3": LOCAL | {"rope_parameters": BY_TYPE | {"full_attention": YARN}},
    "opt": {"ffn_dim": 256, "word_embed_proj_dim": 128},
    "phi3": {"pad_token_id": 0},
    "qwen2_moe": {**SHARED_EXPERT, "mlp_only_layers": [0]},
    "qwen3_5_moe_text": HYBRID | SHARED_EXPERT,
    "qwen3_5_text": HYBRID,
    "qwen3_moe": {"num_experts": 6, "norm_topk_prob": True, **EXPERTS},
    "qwen3_next": HYBRID | SHARED_EXPERT,
    "qwen4_exp_text": QWEN4,
    "smollm3": {"no_rope_layer_interval": 2, "pad_token_id": 0}
    | {"use_sliding_window": True, "sliding_window": 16},
}


# Multimodal models that run only on text: the settings of the language model, and the others.
TOWER = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1}
TOWER |= {"num_attention_heads": 2}
WRAPPED = {
    "gemma4": (GEMMA4_MOE, {}),
    "gemma4_unified": (GEMMA4_LARGE, {}),
    "glm4v_moe": (
        GROUPS | {"rope_parameters": {"rope_type": "default", "mrope_section": [2, 3, 3]}},
        {"vision_config": TOWER | {"depth": 1, "num_heads": 2, "out_hidden_size": 128}},
    ),
    "glm5_next": (
        GLM5_NEXT,
        {
            "vision_config": TOWER
            | {
                "depth": 1,
                "num_heads": 2,
                "out_hidden_size": 128,
                "projection_intermediate_size": 32,
            }
        },
    ),
    "internvl": ({"model_type": "qwen3", "head_dim": 32}, {"vision_config": TOWER}),
    "kimi_k25": (LATENT, {"vision_config": TOWER, "projection_hidden_size": 32}),
    "llama4": (
        USUAL["llama4_text"],
        {"vision_config": TOWER | {"projector_input_dim": 32, "projector_output_dim": 32}},
    ),
    "llava_next": (
        {"model_type": "granite", **GRANITE, "logits_scaling": 1.0},
        {"vision_config": TOWER},
    ),
    "llava_onevision": ({"model_type": "qwen2"}, {"vision_config": TOWER}),
    "minimax_m3_vl": (
        USUAL["minimax_m3_vl_text"],
        {"vision_config": TOWER, "projector_hidden_size": 32},
    ),
    "mistral3": ({"model_type": "ministral3", **USUAL["ministral3"]}, {"vision_config": TOWER}),
    "muse_glimmer": (
        LOCAL | {"head_dim": 32, "final_logit_softcapping": 1.0},
        {"vision_config": TOWER, "projector_hidden_size": 32, "out_hidden_size": 128},
    ),
    "qwen4_exp": (
        QWEN4 | {"ple_layer_ids": [], "output_gate_type": None},
        {"vision_config": TOWER | {"depth": 1, "num_heads": 2, "out_hidden_size": 128}},
    ),
    "step3p7": (
        LOCAL
        | DENSE_FIRST
        | EXPERTS
        | {"head_dim": 32, "num_sliding_attention_heads": 8}
        | {"n_routed_experts": 6, "share_expert_dim": 128, "rope_parameters": BY_TYPE}
        | {"swiglu_limits": [0, 0.5], "swiglu_limits_shared": [1.0, 0.7]}
        | {"moe_router_scaling_factor": 2.0},
        {"vision_config": TOWER | {"image_size": 56}},
    ),
}
BUFFERS = {"correction_bias": 0.0, "layer_scalar": 0.8}


def tiny_of(family, **settings):
    if family in WRAPPED:
        text, others = copy.deepcopy(WRAPPED[family])
        text = peers.SIZES | text | settings
        config = transformers.AutoConfig.for_model(family, text_config=text, **others)
        model = peers.random_model(config, transformers.AutoModelForImageTextToText)
    else:
        model = peers.tiny_model(family, **copy.deepcopy(USUAL.get(family, {}) | settings))
    model.set_attn_implementation("eager")  # The others leave out soft caps.
    for name, buffer in model.named_buffers():
        if name.endswith("tid2eid"):
            buffer.copy_(torch.rand(len(buffer), 6).argsort()[:, : buffer.shape[1]])
        for suffix, mean in BUFFERS.items():
            if name.endswith(suffix):
                buffer.normal_(mean, 0.1)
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
