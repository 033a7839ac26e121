"""Where published checkpoints differ from what `save_pretrained` writes.

They have other names or layouts, config keys that transformers does not know, and the tensors of
multi-token prediction (MTP), which transformers drops.
"""

import functools
import re

import torch
from tiny_configs import BLOCKS, HIDDEN, VOCABULARY

NORM, JOIN, TABLE = (HIDDEN,), (HIDDEN, 2 * HIDDEN), (VOCABULARY, HIDDEN)
INPUTS = {"enorm": NORM, "hnorm": NORM, "eh_proj": JOIN}


def _random(shape):
    noise = torch.randn(shape)
    return (noise * 0.05 if len(shape) > 1 else 1 + noise * 0.1).bfloat16()


def _weights(prefix, shapes):
    return {f"{prefix}{name}.weight": _random(shape) for name, shape in shapes.items()}


def _like(tensors, source, target, without=None):
    """New random tensors under the prefix `target`, shaped as those under `source`."""
    found = {
        target + name.removeprefix(source): _random(tensor.shape).to(tensor.dtype)
        for name, tensor in tensors.items()
        if name.startswith(source) and not (without and name.startswith(source + without))
    }
    assert found, f"No tensor's name starts with {source}"
    return found


def _blocks(tensors):
    """The prefix of the language model's blocks."""
    prefixes = ("model.layers.", "model.language_model.layers.", "language_model.model.layers.")
    return next(each for each in prefixes if any(name.startswith(each) for name in tensors))


def _deepseek_mtp(text, tensors, extras=None):
    text["num_nextn_predict_layers"] = 1
    blocks = _blocks(tensors)
    prefix = f"{blocks}{BLOCKS}."
    usual = {"embed_tokens": TABLE, "shared_head.norm": NORM, "shared_head.head": TABLE}
    block = _like(tensors, f"{blocks}1.", prefix, without="hc_")  # It has one residual stream.
    return block | _weights(prefix, INPUTS | (extras or usual))


def _glm5_next_mtp(text, tensors):
    return _deepseek_mtp(text, tensors, {"shared_head.norm": NORM})


def _hunyuan_mtp(text, tensors):
    return _deepseek_mtp(text, tensors, {"final_layernorm": NORM})


def _qwen_mtp(text, tensors):
    extras = {"fc": JOIN, "norm": NORM, "pre_fc_norm_embedding": NORM, "pre_fc_norm_hidden": NORM}
    text[
        "num_nextn_predict_layers" if "next" in text["model_type"] else "mtp_num_hidden_layers"
    ] = 1
    return _like(tensors, f"{_blocks(tensors)}1.", "mtp.layers.0.") | _weights("mtp.", extras)


def _exaone_mtp(text, tensors):
    text["num_nextn_predict_layers"] = 1
    extras = {"fc": JOIN, "norm": NORM, "pre_fc_norm_embedding": NORM, "pre_fc_norm_hidden": NORM}
    return _like(tensors, "model.layers.0.", "mtp.layers.0.") | _weights("mtp.", extras)


def _ernie_mtp(text, tensors):
    text["num_nextn_predict_layers"] = 1
    extras = {"emb_norm.0": NORM, "hidden_norm.0": NORM, "linear_proj.0": JOIN}
    return _like(tensors, "model.layers.0.", "model.mtp_block.0.") | _weights("model.mtp_", extras)


def _mimo_mtp(text, tensors):
    prefix = "model.mtp.layers.0."
    norms = dict.fromkeys(["final_layernorm", "input_layernorm", "pre_mlp_layernorm"], NORM)
    return (
        _like(tensors, "model.layers.1.self_attn.", f"{prefix}self_attn.")
        | _like(tensors, "model.layers.0.mlp.", f"{prefix}mlp.")
        | _weights(prefix, INPUTS | norms)
    )


def _nemotron_mtp(text, tensors):
    text["num_nextn_predict_layers"] = 1
    return (
        _like(tensors, "backbone.layers.2.", "mtp.layers.0.")
        | _like(tensors, "backbone.layers.1.", "mtp.layers.1.")
        | _weights("mtp.layers.0.", INPUTS)
        | _weights("mtp.layers.1.", {"final_layernorm": NORM})
    )


def _deepseek_v4_mtp(text, tensors):
    square = (HIDDEN, HIDDEN)
    extras = {"enorm": NORM, "hnorm": NORM, "norm": NORM, "e_proj": square, "h_proj": square}
    return (
        _like(tensors, "layers.0.", "mtp.0.", without="ffn.")
        | _like(tensors, "layers.1.ffn.", "mtp.0.ffn.")
        | _like(tensors, "hc_head", "mtp.0.hc_head")
        | _weights("mtp.0.", extras)
    )


def _step_mtp(text, tensors):
    text["num_nextn_predict_layers"] = 1
    text |= {"mtp_layer_types": ["sliding_attention"], "mtp_mlp_layer_types": ["dense"]}
    prefix = f"model.layers.{BLOCKS}."
    head = {"transformer.shared_head.norm": NORM, "transformer.shared_head.output": TABLE}
    return _like(tensors, "model.layers.0.", prefix) | _weights(prefix, INPUTS | head)


_MTP = {
    _deepseek_v4_mtp: "deepseek_v4",
    _step_mtp: "step3p7 step3p7:step3p5",
    _deepseek_mtp: "deepseek_v3 deepseek_v32 glm4_moe glm4_moe_lite glm_moe_dsa glm_ocr",
    _glm5_next_mtp: "glm5_next",
    _hunyuan_mtp: "hy_v3 hy_v4",
    _qwen_mtp: "qwen3_next qwen3_5 qwen3_5_moe",
    _exaone_mtp: "exaone_moe",
    _ernie_mtp: "ernie4_5_moe",
    _mimo_mtp: "mimo_v2_flash",
    _nemotron_mtp: "nemotron_h",
}
MTP = {name: add for add, names in _MTP.items() for name in names.split()}

NO_AUXILIARY_LOSS = {"topk_method": "noaux_tc", "scoring_func": "sigmoid"}
LFM2 = {"conv_dim": HIDDEN, "block_dim": HIDDEN}
QWEN4 = {"output_gate_type": "sigmoid"}

# Keys of the language model's config that vLLM reads and transformers does not write.
TEXT_KEYS = {
    "afmoe": {"score_func": "sigmoid", "route_norm": True, "n_group": 1, "topk_group": 1},
    "deepseek_v3": NO_AUXILIARY_LOSS,
    "deepseek_v32": NO_AUXILIARY_LOSS,
    "deepseek_v4": {"compress_ratios": [0, 4, 128, 0], "num_hash_layers": 1}
    | {"topk_method": "noaux_tc"},
    "glm4_moe_lite": NO_AUXILIARY_LOSS | {"first_k_dense_replace": 1},
    "glm4v_moe": {"use_qk_norm": False},
    "glm5_next": NO_AUXILIARY_LOSS
    | {"mhc": True, "mla_use_nope": True, "indexer_rope_interleave": True},
    "glm_moe_dsa": NO_AUXILIARY_LOSS,
    "hy_v3": {
        "first_k_dense_replace": 1,
        "expert_hidden_dim": 256,
        "qk_norm": True,
        "route_norm": True,
    },
    "kimi_k25": NO_AUXILIARY_LOSS,
    "kimi_linear": {
        "mla_use_nope": True,
        "first_k_dense_replace": 1,
        "linear_attn_config": {"kda_layers": [1], "full_attn_layers": [2, 3]}
        | {"head_dim": 32, "num_heads": 4, "short_conv_kernel_size": 4},
    },
    "lfm2": LFM2,
    "lfm2_vl": LFM2,
    "longcat_flash": {"mla_scale_q_lora": True, "mla_scale_kv_lora": True}
    | {"zero_expert_type": "identity"},
    "mimo_v2_flash": NO_AUXILIARY_LOSS
    | {"hybrid_layer_pattern": [0, 1, 1], "moe_layer_freq": [0, 1, 1], "layernorm_epsilon": 1e-5}
    | {"swa_num_attention_heads": 4, "swa_num_key_value_heads": 4, "sliding_window_size": 128}
    | {"swa_head_dim": 48, "swa_v_head_dim": 32, "add_swa_attention_sink_bias": True},
    "minimax_m2": {"rotary_dim": 32, "scoring_func": "sigmoid", "use_routing_bias": True},
    "mistral3:mistral4": {"architectures": ["Mistral4ForCausalLM"]},
    "muse_spark": {"num_shared_experts": 0},
    "nemotron_h_omni": {"architectures": ["NemotronHForCausalLM"], "dtype": "bfloat16"},
    "qwen3_vl_moe": {"norm_topk_prob": True},
    "qwen4_exp": QWEN4,
    "qwen4_exp_text": QWEN4,
    "qwen4_moe": QWEN4,
    "step3p7": {"use_head_wise_attn_gate": True, "use_moe_router_bias": True}
    | {"need_fp32_gate": True, "norm_expert_weight": True},
    "xlm-roberta": {"position_embedding_type": "absolute"},
}

# Other keys, by their paths.
KEYS = {
    "kimi_k25": {"architectures": ["KimiK25ForConditionalGeneration"]},
    "nemotron_h_omni": {
        "patch_size": 16,
        "force_image_size": 224,
        "template": "",
        "ps_version": "v2",
    }
    | {"image_tag_type": "internvl", "norm_mean": [0.5] * 3, "norm_std": [0.25] * 3}
    | {
        "vision_config.args": {
            "model": "vit_small_patch16_224",
            "cpe_max_size": 224,
            "cpe_num_registers": 7,
            "cls_token_per_teacher": True,
            "teachers": [{"name": name} for name in "abc"],
        }
    },
    "qwen3_omni_moe": {
        "thinker_config.vision_config.image_size": 64,
        "thinker_config.vision_config.apply_vit_abs_pos_embed": True,
    },
    "qwen4_exp": {"vision_config.deepstack_visual_indexes": []},
    "qwen4_moe": {"vision_config.deepstack_visual_indexes": []},
}

_TOWER = {r"^vision_tower\.": "vision_tower.vision_model."}
_INNER_TOWER = {r"^(model\.)?vision_tower\.(?!vision_model)": r"\1vision_tower.vision_model."}

# Substitutions that turn the names that `save_pretrained` writes into the published ones.
RENAMES = dict.fromkeys(["gemma3", "llava", "llava_next", "llava_onevision", "paligemma"], _TOWER)
RENAMES |= {
    "cohere2_vision": _INNER_TOWER,
    "lfm2_vl": _INNER_TOWER,
    "deepseek_v4": {
        r"^model\.": "",
        "^embed_tokens": "embed",
        r"^hc_head\.hc_": "hc_head_",
        r"\.attn\.norm\.": ".attn.kv_norm.",
    },
    "gpt2:bare": {r"^transformer\.": ""},
    "hy_v4": {
        r"hc_pre\.(hc_\w+_layer)": r"\1.hc_pre",
        r"hc_pre\.hc_head": "hc_head",
        r"(mlp|shared_experts)\.linear_gate": r"\1.gate_proj",
    },
    "kimi_k25": {
        r"^(language_model.model).blocks": r"\1.layers",
        r"^model\.mm_": "mm_",
        r"encoder\.patch_embed": "patch_embed",
    },
    "kimi_linear": {r"block_sparse_moe\.(\w+_proj)": r"mlp.\1"},
    "olmo_hybrid": {
        r"\.attention_layer_norm": ".input_layernorm",
        r"\.feedforward_layer_norm": ".post_attention_layernorm",
    },
    "qwen3:bare": {r"^model\.": ""},
    "qwen3_5_text:from_vision": {r"^model\.": "model.language_model."},
}


def adapt(name, config, tensors):
    """Changes `config` in place, and returns the tensors."""
    model_type = name.partition(":")[0]
    text = config.get("thinker_config", config)
    text = text.get("text_config", text)
    text.update(TEXT_KEYS.get(name) or TEXT_KEYS.get(model_type, {}))
    for path, value in KEYS.get(model_type, {}).items():
        *parents, key = path.split(".")
        functools.reduce(dict.get, parents, config)[key] = value
    for pattern, replacement in RENAMES.get(name, {}).items():
        tensors = {re.sub(pattern, replacement, key): value for key, value in tensors.items()}
    if name in MTP:
        tensors = tensors | MTP[name](text, tensors)
    if name == "step3p7:step3p5":  # The language model alone. transformers has no class for it.
        config.clear()
        config.update(text, architectures=["Step3p5ForCausalLM"], tie_word_embeddings=False)
        return {key: value for key, value in tensors.items() if not key.startswith("vi")}
    if name == "qwen3_vl_moe":  # Published as [experts, inputs, outputs].
        return {key: value.mT if ".experts." in key else value for key, value in tensors.items()}
    return tensors


def other_files(name):
    """JSON files by their paths. From these, vLLM learns that a model is for embeddings."""
    if name != "qwen3:bare":
        return {}
    pooling = {"idx": 1, "path": "1_Pooling", "type": "sentence_transformers.models.Pooling"}
    return {"modules.json": [pooling], "1_Pooling/config.json": {"pooling_mode_lasttoken": True}}
