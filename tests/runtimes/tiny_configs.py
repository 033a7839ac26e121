"""Shrinks the default config of a transformers model type, keeping each kind of layer."""

import re

import transformers

HIDDEN, BLOCKS, VOCABULARY = 128, 3, 512

_KEYS_BY_SIZE = {
    1: """first_k_dense_replace num_dense_layers n_group topk_group num_expert_group n_groups
        mamba_n_groups n_shared_experts num_shared_experts moe_num_shared_experts
        num_global_layers""",
    2: """num_key_value_heads num_kv_heads kv_n_heads num_experts_per_tok num_experts_per_token
        moe_k moe_topk moe_top_k top_k_experts depth encoder_layers decoder_layers
        num_decoder_layers conf_num_hidden_layers linear_num_key_heads o_groups zero_expert_num
        num_query_groups""",
    BLOCKS: "num_hidden_layers n_layer n_layers num_layers max_window_layers",
    4: """num_attention_heads n_head n_heads num_heads attention_heads encoder_attention_heads
        decoder_attention_heads conf_num_attention_heads num_experts num_local_experts
        n_routed_experts moe_num_experts linear_num_heads index_n_heads
        num_sliding_attention_heads""",
    8: "mamba_n_heads mamba_num_heads linear_num_value_heads",
    16: """mamba_d_state ssm_state_size state_size chunk_size mamba_chunk_size rotary_dim
        num_position_embeddings""",
    32: """head_dim d_kv kv_channels qk_rope_head_dim qk_nope_head_dim v_head_dim mamba_d_head
        mamba_head_dim linear_key_head_dim linear_value_head_dim linear_head_dim mamba_dt_rank
        time_step_rank""",
    HIDDEN: """hidden_size n_embd d_model dim embed_dim word_embed_proj_dim out_hidden_size
        output_dim kv_lora_rank o_lora_rank hc_lowrank laurel_rank hidden_size_per_layer_input
        projection_dim ple_embed_dim downsample_hidden_size vision_hidden_size moe_hidden_size
        output_proj_dims mm_embed_dim projection_hidden_size encoder_hidden_size embedding_size
        pooler_hidden_size""",
    256: """moe_intermediate_size expert_ffn_hidden_size q_lora_rank mamba_d_ssm share_expert_dim
        shared_expert_intermediate_size shared_intermediate_size projector_hidden_size
        moe_shared_expert_intermediate_size projection_intermediate_size max_position_embeddings
        n_positions max_seq_len model_max_length""",
    384: """intermediate_size ffn_dim ffn_hidden_size d_ff hidden_dim encoder_ffn_dim
        decoder_ffn_dim dense_intermediate_size intermediate_size_mlp""",
    VOCABULARY: "vocab_size vocab_size_per_layer_input",
}
SIZES = {key: size for size, keys in _KEYS_BY_SIZE.items() for key in keys.split()}

# The config's class computes these from the sizes.
_DERIVED = {"qk_head_dim", "per_layer_config", "transformers_version", "_name_or_path"}
_TOKEN = re.compile(r"token_(id|index)$")


def _one_of_each(values):
    kinds = [value for at, value in enumerate(values) if value not in values[:at]]
    return (kinds + kinds[-1:] * BLOCKS)[:BLOCKS]


def _shrink(settings, tokens):
    depth = settings.get("num_hidden_layers")
    result = {}
    for key, value in settings.items():
        if key in _DERIVED:
            continue
        if isinstance(value, dict) and str(key).endswith("config"):
            value = _shrink(value, tokens)
        elif isinstance(value, list) and len(value) == depth and depth > 4:
            value = _one_of_each(value)
            value = [SIZES.get(key.removesuffix("_per_layer"), each) for each in value]
        elif _TOKEN.search(key) and value is not None:
            first = value[0] if isinstance(value, list) else value
            value = first if first < 256 else tokens.setdefault(first, 500 - len(tokens))
        elif key in SIZES and type(value) is int and value > 0:
            value = SIZES[key]
        result[key] = value
    if "kv_lora_rank" in result and "num_key_value_heads" in result:
        result["num_key_value_heads"] = result["num_attention_heads"]
    return result


DROP = object()  # As an override, this leaves the key to the config's class.


def _override(settings, overrides):
    for key, value in overrides.items():
        if value is DROP:
            settings.pop(key, None)
        elif key.endswith("config") and isinstance(value, dict):
            if "model_type" in value:
                settings[key] = _tiny_settings(value["model_type"])
            settings[key] = _override(settings.get(key) or {}, value)
        else:
            settings[key] = value
    return settings


def _tiny_settings(model_type):
    return _shrink(transformers.AutoConfig.for_model(model_type).to_dict(), {})


def tiny_config(model_type, overrides):
    """An override of a nested config is merged into it."""
    settings = _override(_tiny_settings(model_type), overrides)
    settings.pop("model_type")
    return transformers.AutoConfig.for_model(model_type, **settings)
