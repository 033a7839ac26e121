"""The architectures, and what each needs beyond the shrunken default config.

A name is a model type, or `type:variant` for another head or another layout of the tensors.
"""

from tiny_configs import DROP

PLAIN = """
    afmoe apertus arcee axk1 bart bert bloom cohere cohere2 cwm deepseek_v3 deepseek_v32 distilbert
    ernie4_5 exaone4 exaone_moe falcon_h1 falcon_mamba gemma gemma2 gemma3_text glm glm4
    glm4_moe_lite gpt2 gpt_bigcode gpt_neox gptj granite granite_swa hy_v3 hyperclovax jais2 lfm3
    llama mamba minicpm3 ministral3 mistral modernbert mpnet mpt olmo olmo2 olmo3
    opt persimmon phi phi3 qwen3 qwen3_5_text qwen3_5_moe_text qwen3_next roberta seed_oss smollm3
    stablelm starcoder2 t5 vaultgemma xlm-roberta youtu kimi_linear bailing_hybrid
    llava llava_next paligemma
    qwen2_audio llava_onevision audioflamingo3
"""

EXPERTS = {"intermediate_size": 256}  # For types whose experts have no key of their own.
UNTIED = {"tie_word_embeddings": False}
SLIDING = {"layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}
LINEAR = {"layer_types": ["linear_attention", "full_attention", "linear_attention"]}
DENSE_FIRST = {"mlp_layer_types": ["dense", "sparse", "sparse"]}
SHARED_INDEXER = {"indexer_types": ["full", "full", "shared"]}
QWEN4_INDEXER = {
    "indexer_n_heads": 4,
    "indexer_kv_heads": 1,
    "indexer_head_dim": 128,
    "indexer_budget": 2048,
    "indexer_compress_ratio": 4,
}
NGRAMS = {
    "ple_layer_ids": [1],
    "heads_per_ngram": 1,
    "ple_embed_dim": 256,
    "eos_token_id": 2,
    "ngram_vocab_size_base": 100,
    "split_ngram_parts": 2,
}
DEEPSTACK = {"deepstack_visual_indexes": [0]}
NEMOTRON = {"moe_latent_size": 128, "use_mamba_kernels": False}
# vLLM takes this tower's sizes from a table, and these are its smallest.
RADIO = {"hidden_size": 384, "num_hidden_layers": 12, "num_attention_heads": 6, "max_img_size": 224}
GEMMA4 = {
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "num_hidden_layers": 4,
    "global_head_dim": 64,
}
GEMMA4_SMALL = GEMMA4 | {"num_kv_shared_layers": 2, "use_double_wide_mlp": True}
GEMMA4_LARGE = GEMMA4 | {"attention_k_eq_v": True, "num_global_key_value_heads": 1}
GEMMA4_MOE = GEMMA4_LARGE | {
    "hidden_size_per_layer_input": 0,
    "enable_moe_block": True,
    "num_experts": 4,
    "top_k_experts": 2,
    "moe_intermediate_size": 256,
}
GEMMA4_VISION = {"model_type": "gemma4_vision", "position_embedding_size": 64}
GEMMA3N = {
    "layer_types": GEMMA4["layer_types"],
    "num_hidden_layers": 4,
    "num_kv_shared_layers": 2,
    "intermediate_size": 384,
    "activation_sparsity_pattern": [0.95, 0.0, 0.0, 0.0],
}
LLAMA4 = EXPERTS | {"moe_layers": [1], "interleave_moe_layer_step": 2}
LFM2 = {
    "layer_types": ["conv", "full_attention", "conv"],
    "full_attn_idxs": DROP,
    "block_auto_adjust_ff_dim": False,
}
STEP = SLIDING | {"sliding_window": 64}


def rope(*sections, **more):
    """Multimodal rotary sections, which must add up to half of the rotated width."""
    usual = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": list(sections)}
    return {"rope_parameters": usual | more}


QWEN_VL = rope(4, 6, 6)
QWEN3_VL = rope(6, 5, 5, mrope_interleaved=True)
QWEN3_5 = rope(2, 1, 1, mrope_interleaved=True, partial_rotary_factor=0.25)
GLM_VL = rope(2, 3, 3, partial_rotary_factor=0.5)


def text(settings, **others):
    return {"text_config": settings, **others}


OVERRIDES = {name: {} for name in PLAIN.split()} | {
    "aria": text(EXPERTS, projector_patch_to_query_dict={49: 16}),
    "bamba": {"attn_layer_indices": [1]},
    "cohere2_vision": {"alignment_intermediate_size": 256},
    "cohere2_moe": EXPERTS
    | DENSE_FIRST
    | {"num_shared_experts": 1, "prefix_dense_intermediate_size": 384},
    "dbrx": {
        "attn_config": {"rope_theta": 1e4, "clip_qkv": 8.0},
        "ffn_config": {"ffn_hidden_size": 256, "hidden_size": 128},
    },
    "deepseek_v2": {"first_k_dense_replace": 1, "n_group": 1, "topk_group": 1}
    | {"num_experts_per_tok": 2},
    "deepseek_v2:lite": {"first_k_dense_replace": 1, "n_group": 1, "topk_group": 1}
    | {"num_experts_per_tok": 2, "q_lora_rank": None},
    "deepseek_v3:lite": {"q_lora_rank": None},
    "deepseek_v4": {
        "head_dim": 512,
        "qk_rope_head_dim": DROP,
        "mlp_layer_types": ["hash_moe", "moe", "moe"],
        "num_key_value_heads": 1,
        "layer_types": [
            "sliding_attention",
            "compressed_sparse_attention",
            "heavily_compressed_attention",
        ],
    },
    "ernie4_5_moe": {"moe_layer_end_index": 2},
    "falcon": {"num_kv_heads": 4, "ffn_hidden_size": 512},
    "falcon:40b": {"new_decoder_architecture": True, "ffn_hidden_size": 512},
    "flex_olmo": EXPERTS,
    "opt:projected": {"word_embed_proj_dim": 256},
    "t5:gated": {"feed_forward_proj": "gated-gelu", "is_gated_act": True},
    "gemma3": {"mm_tokens_per_image": 4},
    "gemma3n_text": GEMMA3N,
    "gemma4": text(
        GEMMA4_SMALL, vision_config=GEMMA4_VISION, audio_config={"model_type": "gemma4_audio"}
    ),
    "gemma4:moe": text(GEMMA4_MOE, vision_config=GEMMA4_VISION),
    "gemma4_text": GEMMA4_SMALL,
    "gemma4_text:moe": GEMMA4_MOE,
    "gemma4_unified": text(
        GEMMA4_LARGE,
        vision_config={"model_type": "gemma4_unified_vision"},
        audio_config={"model_type": "gemma4_unified_audio"},
    ),
    "gemma4_unified_text": GEMMA4_LARGE,
    "glm4_moe": {"use_qk_norm": True, "attention_bias": True, "head_dim": 32},
    "glm4v": text(GLM_VL),
    "glm4v_moe": text(GLM_VL | {"head_dim": 32}),
    "glm_ocr": text(rope(4, 6, 6, partial_rotary_factor=1.0) | {"head_dim": 32}),
    "glm5_next": text({"linear_attn_config": DROP}),
    "glm_moe_dsa": SHARED_INDEXER,
    "gpt_oss": EXPERTS,
    "granitemoe": EXPERTS,
    "granitemoe_swa": EXPERTS,
    "granitemoehybrid": EXPERTS | LINEAR,
    "granitemoeshared": EXPERTS | {"shared_intermediate_size": 384},
    "hunyuan_v1_dense": {"head_dim": 32},
    "hunyuan_v1_moe": EXPERTS | {"head_dim": 32},
    "hy_v4": SHARED_INDEXER,
    "jamba": EXPERTS | {"attn_layer_period": 3, "attn_layer_offset": 2, "use_mamba_kernels": False},
    "jetmoe": EXPERTS | {"num_key_value_heads": 4, "num_attention_heads": DROP},
    "laguna": SLIDING,
    "glmasr": UNTIED,
    "idefics3": {"vision_config": {"image_size": 128}},
    "internvl": UNTIED,
    "kimi_k25": UNTIED,
    "mistral3": UNTIED,
    "lfm2": LFM2,
    "lfm2_vl": text(LFM2, vision_config={"vision_use_head": False}),
    "lfm2_moe": {"layer_types": ["conv", "full_attention", "conv"]},
    "llama4": text(
        LLAMA4,
        vision_config={
            "intermediate_size": 512,
            "vision_output_dim": 128,
            "projector_input_dim": 128,
            "projector_output_dim": 128,
        },
    ),
    "llama4_text": LLAMA4,
    "longcat_flash": {"num_layers": 2, "num_hidden_layers": 4},
    "mamba2": {"num_heads": 8},
    "mellum": SLIDING,
    "mimo_v2_flash": {"head_dim": 48},
    "minimax_m2": EXPERTS,
    "minimax_m3_vl": text(
        EXPERTS
        | DENSE_FIRST
        | {"index_n_heads": 2, "index_head_dim": 32}
        | {"layer_types": ["full_attention", "minimax_m3_sparse", "minimax_m3_sparse"]},
        merged_hidden_size=DROP,
    ),
    "mistral3:ministral3": {"text_config": {"model_type": "ministral3"}},
    "mistral3:mistral4": UNTIED | {"text_config": {"model_type": "mistral4", "head_dim": 64}},
    "mistral4": {"head_dim": 64},
    "mistral_large4": text({}),
    "ministral": {"head_dim": 32},
    "nemotron": {"num_key_value_heads": 2},
    "mixtral": EXPERTS,
    "mllama": text(
        {"cross_attention_layers": [1]},
        vision_config={"intermediate_layers_indices": [0], "vision_output_dim": 256}
        | {"image_size": 28},
    ),
    "muse_glimmer": {"out_hidden_size": 512},
    "muse_spark": {
        "out_hidden_size": 512,
        "audio_config": {"hidden_sizes": [32, 64, 128, 128], "num_hidden_layers": 4},
    },
    "nemotron_h": NEMOTRON,
    "nemotron_h_omni": text(NEMOTRON, vision_hidden_size=384, vision_config=RADIO),
    "olmo_hybrid": {"num_key_value_heads": 4, "linear_num_key_heads": 4},
    "olmoe": EXPERTS | {"num_key_value_heads": 4},
    "phimoe": EXPERTS | {"attention_bias": True, "lm_head_bias": True},
    "qwen2": {},
    "qwen2_moe": {"mlp_only_layers": [0]},
    "qwen2_vl": text(QWEN_VL),
    "qwen2_5_vl": text(QWEN_VL, vision_config={"fullatt_block_indexes": [1]}),
    "qwen3:tied": {"tie_word_embeddings": True},
    "qwen3:bare": {"tie_word_embeddings": True},
    "qwen3_moe": {"mlp_only_layers": [0]},
    "qwen3_vl": text(QWEN3_VL, vision_config=DEEPSTACK),
    "qwen3_vl_moe": UNTIED | text(QWEN3_VL | UNTIED, vision_config=DEEPSTACK),
    "qwen3_5": text(QWEN3_5),
    "qwen3_5_moe": text(QWEN3_5),
    "qwen3_omni_moe": {
        "enable_audio_output": False,
        "thinker_config": text(QWEN3_VL, vision_config=DEEPSTACK),
    },
    "qwen4": text(QWEN3_5 | QWEN4_INDEXER),
    "qwen4_moe": text(QWEN3_5 | QWEN4_INDEXER | NGRAMS),
    "qwen4_exp": text(QWEN3_5 | QWEN4_INDEXER | NGRAMS),
    "qwen4_exp_text": QWEN3_5 | QWEN4_INDEXER | NGRAMS,
    "rwkv": {"attention_hidden_size": 128},
    "smolvlm": {"vision_config": {"image_size": 128}},
    "step3p7": text(STEP, vision_config={"mlp_ratio": 3.0, "image_size": 56}),
    "whisper": {"max_source_positions": 32, "begin_suppress_tokens": None},
    "zamba2": {
        "layers_block_type": ["linear_attention", "hybrid", "hybrid"],
        "use_mamba_kernels": False,
        "num_key_value_heads": 4,
        **dict.fromkeys(
            ["hybrid_layer_ids", "attention_hidden_size", "attention_head_dim", "mamba_headdim"],
            DROP,
        ),
    },
}

# These have the config of their model type.
VARIANTS = """
    bert:classifier bert:masked gpt2:bare llama:classifier modernbert:classifier qwen3:base
    qwen3:classifier qwen3_5_text:from_vision qwen3_vl_moe:saved roberta:masked
    xlm-roberta:classifier bert:tokens distilbert:classifier distilbert:questions
    gemma3:saved llava:saved step3p7:step3p5
"""
OVERRIDES |= {name: OVERRIDES[name.partition(":")[0]] for name in VARIANTS.split()}

ENCODERS = {"bert", "distilbert", "modernbert", "mpnet", "roberta", "xlm-roberta"}
