"""Changes one config key at a time on a tiny model, and compares Burnish with transformers.

The keys come from the installed transformers: the fields and aliases of each config class, and
the names that its configuration, modeling, masking and rotary code read from a config.
"""

import copy
import dataclasses
import functools
import inspect
import json
import re
import shutil
import sys
import zlib
from pathlib import Path

import peers
import torch
import transformers
import vision
from families import BUFFERS, LOCAL, USUAL, tiny_of
from product import LOGITS_TOOL, burnish, run, write_ids
from safetensors.torch import load_file
from transformers import masking_utils, modeling_rope_utils
from transformers.activations import ACT2CLS
from transformers.initialization import no_init_weights

WINDOWS = {"use_sliding_window": True, "sliding_window": 16, "max_window_layers": 1}
TEXT_FAMILIES = {family: {} for family in USUAL} | {
    "mistral": {"sliding_window": 16},
    "qwen2": WINDOWS,
    "qwen2_moe": WINDOWS,
    "qwen3": WINDOWS | {"head_dim": 32},
    "qwen3_moe": WINDOWS,
}
FAMILIES = [*TEXT_FAMILIES, *vision.SETTINGS]
ABSENT = "absent"

LONG = {"original_max_position_embeddings": 32, "factor": 4.0}
ROPES = [
    {"rope_theta": 50.0},
    {"partial_rotary_factor": 0.5},
    {"rope_type": "linear", "factor": 3.0},
    {"type": "linear", "rope_type": ABSENT, "factor": 3.0},
    {"rope_type": "dynamic", "factor": 3.0},
    {"rope_type": "proportional", "partial_rotary_factor": 0.5},
    {"rope_type": "llama3", "low_freq_factor": 1.5, "high_freq_factor": 3.0, **LONG},
    {"rope_type": "yarn", **LONG},
    {"rope_type": "yarn", "beta_fast": 4.0, "beta_slow": 0.5, "truncate": False, **LONG},
    {"rope_type": "yarn", "attention_factor": 1.5, **LONG},
    {"rope_type": "yarn", "mscale": 0.7, "mscale_all_dim": 1.3, **LONG},
    {"rope_type": "default", "mscale_all_dim": 1.3, "factor": 4.0},
    {"rope_type": "longrope", "short_factor": [1.5] * 16, "long_factor": [3.0] * 16, **LONG},
    {"rope_type": "yarn", "short_factor": [1.5] * 16, "long_factor": [3.0] * 16, **LONG},
    {"mrope_section": [2, 6, 8]},
]
SLIDING, FULL = LOCAL["layer_types"]
SOME_ACTIVATIONS = ["gelu", "relu", "gelu_new", "quick_gelu", "relu2"]

# Every key that is not a size has its values here or is listed in one of the sets below.
VALUES = {
    "activation": SOME_ACTIVATIONS,
    "activation_function": SOME_ACTIVATIONS,
    "hidden_act": SOME_ACTIVATIONS,
    "hidden_activation": list(ACT2CLS),
    "projector_hidden_act": SOME_ACTIVATIONS,
    "layer_types": [
        [FULL, SLIDING],
        [SLIDING, SLIDING],
        [FULL, FULL],
        [FULL, "linear_attention"],
        [FULL, "chunked_attention"],
    ],
    "sliding_window": [5, None],
    "sliding_window_pattern": [1, 2],
    "full_attention_interval": [1, 2],
    "max_window_layers": [0, 2],
    "attention_chunk_size": [8],
    "per_layer_config": [{"1": {"rms_norm_eps": 0.1}}],
    "rope_scaling": [{"rope_type": "linear", "factor": 3.0}, {"type": "dynamic", "factor": 3.0}],
    "rope_theta": [50.0],
    "rope_local_base_freq": [50.0],
    "rotary_emb_base": [50.0],
    "rotary_pct": [0.5],
    "partial_rotary_factor": [0.5],
    "original_max_position_embeddings": [16],
    "max_position_embeddings": [64],
    "no_rope_layers": [[0, 1]],
    "no_rope_layer_interval": [1],
    "mlp_only_layers": [[1]],
    "first_k_dense_replace": [0, 2],
    "decoder_sparse_step": [2],
    "topk_method": ["greedy", "group_limited_greedy", "noaux_tc"],
    "topk_group": [1],
    "n_group": [2],
    "q_lora_rank": [32, None],
    "num_ln_in_parallel_attn": [1, 2],
    "pretraining_tp": [2],
    "head_dim": [16],
    "attn_logit_softcapping": [1.0, None],
    "final_logit_softcapping": [1.0, None],
    "swiglu_alpha": [1.0],
    "swiglu_limit": [0.5],
    "routed_scaling_factor": [3.0],
    "router_jitter_noise": [0.5],
    "attn_type": ["multiquery_attention"],
    "clip_qkv": [0.5],
    "softmax_scale": [0.5],
    "logit_scale": [0.5],
    "embedding_fraction": [0.5],
    "norm_type": ["rmsnorm"],
    "mlp_layer_types": [["sparse", "dense"]],
    "moe_layers": [[0]],
    "moe_layer_freq": [[1, 0]],
    "interleave_moe_layer_step": [1, 2],
    "indexer_types": [["full", "full"]],
    "index_topk_pattern": ["FF", "FS"],
    "index_topk_freq": [2],
    "index_skip_topk_offset": [1],
    "sparse_attention_config": [{"sparse_topk_blocks": 2, "sparse_local_block": 0}],
    "linear_attn_config": [{"num_heads": 2, "full_attn_layers": [1], "kda_layers": [2]}],
    "layers_block_type": [["full_attention", "linear_attention"], ["attention", "mamba"]],
    "hybrid_override_pattern": ["*M-E"],
    "position_embedding_type": ["rope", "nope"],
    "time_step_limit": [[0.5, 0.6]],
    "mamba_hidden_act": ["gelu"],
    "mlp_hidden_act": SOME_ACTIVATIONS,
    "gating": [False, "per-head", "per-element"],
    "num_attention_heads_per_layer": [[4, 2]],
    "num_kv_shared_layers": [0, 1],
    "sliding_window_size": [5],
    "compress_rates": [{"compressed_sparse_attention": 2, "heavily_compressed_attention": 9}],
    "compress_ratios": [[4, 0, 128]],
    "hc_eps": [0.1],
    "num_hash_layers": [0, 2],
    "output_gate_type": ["silu"],
    "ple_layer_ids": [[]],
    "scoring_func": ["sigmoid", "softmax"],
    "vision_feature_layer": [-1, [0, 1]],
    "vision_feature_select_strategy": ["full"],
    "deepstack_visual_indexes": [[1]],
    "fullatt_block_indexes": [[0, 2]],
    "intermediate_layers_indices": [[1, 2]],
    "cross_attention_layers": [[0, 2]],
    "supported_aspect_ratios": [[[1, 1], [1, 2], [2, 1], [2, 2]]],
}
VALUES |= {
    key: [0.1] for key in ("rms_norm_eps", "layer_norm_eps", "layer_norm_epsilon", "norm_eps")
}
SWITCHES = set(
    """
    _remove_final_layer_norm add_cross_attention alibi apply_residual_connection_post_layernorm
    attention_bias attention_k_eq_v attention_softmax_in_fp32 attn_temperature_tuning
    attn_uses_sequence_id bias do_layer_norm_before enable_bias enable_moe_block
    enable_moe_fp32_combine is_causal is_decoder layer_norm_elementwise_affine learned_pos_emb
    mamba_conv_bias mamba_proj_bias mlp_bias moe_apply_router_weight_on_input multi_query
    multimodal_projector_bias new_decoder_architecture no_bias norm_topk_prob parallel_attn
    prefix_lm qk_ln qkv_bias reorder_and_upcast_attn residual_in_fp32 rope_interleave
    scale_attention_softmax_in_fp32 scale_attn_by_inverse_layer_idx scale_attn_weights
    slow_but_exact tie_word_embeddings use_bias use_bidirectional_attention use_conv_bias
    use_double_wide_mlp use_parallel_residual use_qk_norm use_sliding_window vision_use_head
    """.split()  # noqa: SIM905
)
# Each of these is doubled.
SIZES = set(
    """
    alibi_bias_max attention_heads attention_multiplier attention_value_scale attn_scale chunk_size
    conv_kernel d_model dense_intermediate_size depth embed_dim embedding_multiplier expand
    expansion_ratio ffn_dim ffn_hidden_size floor_scale global_head_dim hidden_size
    hidden_size_per_layer_input image_size in_channels index_block_size index_head_dim
    index_local_blocks index_n_heads index_topk index_topk_blocks intermediate_size
    intermediate_size_mlp kv_lora_rank linear_conv_kernel_dim linear_head_dim linear_key_head_dim
    linear_num_heads linear_num_key_heads linear_num_value_heads linear_value_head_dim
    logits_scaling mamba_chunk_size mamba_d_conv mamba_d_head mamba_d_state mamba_expand
    mamba_head_dim mamba_n_groups mamba_n_heads mamba_num_heads max_num_tiles max_seq_len mlp_ratio
    mm_tokens_per_image moe_intermediate_size moe_latent_size moe_routed_scaling_factor
    moe_router_logit_softcapping moe_shared_expert_intermediate_size n_embd n_embed n_groups n_head
    n_heads n_inner n_layer n_layers n_positions n_routed_experts n_shared_experts
    num_attention_heads num_channels num_experts num_experts_per_tok num_global_key_value_heads
    num_global_layers num_heads num_hidden_layers num_key_value_heads num_kv_heads num_local_experts
    num_mtp_layers num_nextn_predict_layers num_position_embeddings num_shared_experts
    out_hidden_size patch_size qk_nope_head_dim qk_rope_head_dim query_pre_attn_scalar
    residual_multiplier rotary_dim router_scaling_factor scale_factor
    shared_expert_intermediate_size shared_intermediate_size spatial_merge_size ssm_state_size
    temporal_patch_size top_k_experts v_head_dim vision_output_dim vocab_size
    vocab_size_per_layer_input window_size word_embed_proj_dim compress_rate_csa compress_rate_hca
    compress_rope_theta hc_count hc_lowrank hc_magnitude hc_mult hc_sinkhorn_iters heads_per_ngram
    indexer_budget indexer_compress_ratio indexer_head_dim indexer_kv_heads indexer_n_heads
    make_ngram_vocab_size_divisible_by ngram_size ngram_vocab_size_base o_groups o_lora_rank
    ple_conv_kernel_size ple_embed_dim
    """.split()  # noqa: SIM905
)
# These serve training, generation, video or other heads, or are metadata or derived values.
NO_EFFECT = re.compile(
    r""".*(dropout|pdrop|token_id|token_index)|(summary|init|initializer)_.*|output_(?!gate).*|_attn_impl.*
    |architectures|attn_impl|chunk_size_feed_forward|dtype|id2label|image_seq_length|label2id
    |is_encoder_decoder|layerdrop|model_type|num_labels|problem_type|projection_(dim|size)
    |return_dict|router_aux_loss_coef|transformers_version|use_cache|logit_scale_init_value
    |max_aspect_ratio_id|qk_head_dim|index_group_size|tokens_per_second|torch_dtype
    |_is_quantized|learnable_sink_init|seed|split_ngram_parts|number_of_conv_states|(text|vision)_config_dict
    |(time_step|mamba_dt)_(min|max|floor|init_floor)|mamba_(dt_limit|ssm_cache_dtype)|mtp_.*
    |moe_shared_expert_overlap|num_logits_to_keep|rescale_prenorm_residual|use_mamba_kernels
    # These are read by towers that Burnish does not run.
    |attention_(context_.*|invalid_logits_value|logit_cap)|audio_config|gradient_clipping
    |(conv|pooling)_kernel_size|position_embedding_size|residual_weight|standardize
    |mm_posemb_size|mm_embed_dim|subsampling_conv_channels|use_clipped_linears|model_patch_size
    |pixel_shuffle_ratio|projector_(input_dim|output_dim|hidden_size)|merged_hidden_size""",
    re.VERBOSE,
)
# transformers ignores these, and Burnish follows vLLM or the code that came with the model.
IGNORED_BY_TRANSFORMERS = {
    "deepseek_v2": {"norm_topk_prob"},
    "mimo_v2_flash": {"partial_rotary_factor", "rope_theta"},
    "mpt": {"alibi", "alibi_bias_max", "expansion_ratio", "no_bias", "norm_type", "qk_ln"},
}

READS = re.compile(
    r"""config\.(\w+)\b(?!\()|attr\(\s*(?:self\.)?\w*config,\s*"(\w+)"
    |kwargs\.(?:pop|get|setdefault)\("(\w+)"|"(\w+)"\ in\ kwargs""",
    re.VERBOSE,
)


@functools.cache
def names_read_by(module, also_kwargs=False):
    source = re.sub(r'""".*?"""|#[^\n]*', "", inspect.getsource(module), flags=re.DOTALL)
    found = READS.findall(source)
    return {name for names in found for name in names[: 4 if also_kwargs else 2] if name}


def keys_of(config):
    """The keys of one level of a config."""
    kind = type(config)
    configuration = sys.modules[kind.__module__]
    modeling = __import__(kind.__module__.replace(".configuration_", ".modeling_"), fromlist=["_"])
    keys = {field.name for field in dataclasses.fields(kind)} | set(kind.attribute_map)
    keys |= names_read_by(configuration, also_kwargs=True) | names_read_by(modeling)
    keys |= names_read_by(masking_utils) | {"per_layer_config"}
    if "rope_parameters" in keys:
        keys |= names_read_by(modeling_rope_utils, also_kwargs=True)
        keys |= {"original_max_position_embeddings"}
    return keys - {"text_config", "vision_config", "attn_config"}


def is_classified(key):
    listed = key in VALUES or key in SWITCHES or key in SIZES or key == "rope_parameters"
    return listed or bool(NO_EFFECT.fullmatch(key))


def unclassified_rope_keys():
    tried = {key for rope in ROPES for key in rope} | {rope.get("rope_type") for rope in ROPES}
    keys = set(modeling_rope_utils.RopeParameters.__annotations__)
    return (keys | set(modeling_rope_utils.ROPE_INIT_FUNCTIONS)) - tried


def levels_of(config):
    """The config and its sections, each with its path."""
    yield (), config
    for name in type(config).sub_configs:
        yield (name,), getattr(config, name)


def updated(settings, changes):
    return {key: value for key, value in (settings | changes).items() if value != ABSENT}


def values_for(key, config, stored):
    current = stored[key] if key in stored else getattr(config, key, None)
    values = [ABSENT] if key in stored else []
    if key == "rope_parameters":
        rope = stored.get(key) or {}
        if FULL not in rope:
            return values + [updated(rope, change) for change in ROPES]
        return values + [rope | {t: updated(rope[t], change)} for t in rope for change in ROPES]
    if key in SWITCHES:
        return values + [value for value in (False, True) if value is not current]
    if key in SIZES:
        return values + ([2 * current] if isinstance(current, int | float) else [64])
    return values + [value for value in VALUES[key] if value != current]


@dataclasses.dataclass
class Change:
    section: tuple
    key: str
    value: object

    def applied_to(self, settings):
        settings = copy.deepcopy(settings)
        level = settings[self.section[0]] if self.section else settings
        level[self.key] = self.value
        if self.value == ABSENT:
            del level[self.key]
        # What transformers saves as derived from this key would otherwise hide the change.
        for derived, sources in DERIVED.items():
            if self.key in sources:
                level.pop(derived, None)
        return settings


DERIVED = {
    "num_local_experts": {"num_experts"},
    "n_routed_experts": {"num_experts", "num_local_experts"},
    "layer_types": {"num_hidden_layers", "max_window_layers", "use_sliding_window"}
    | {"sliding_window_pattern", "full_attention_interval", "no_rope_layer_interval"}
    | {"compress_ratios"},
    "no_rope_layers": {"num_hidden_layers", "no_rope_layer_interval"},
    "rope_parameters": {"rope_theta", "rope_local_base_freq", "rotary_emb_base", "rotary_pct"}
    | {"partial_rotary_factor"},
    "mlp_layer_types": {"num_hidden_layers", "first_k_dense_replace", "moe_layer_freq"}
    | {"num_hash_layers"},
    "moe_layers": {"interleave_moe_layer_step"},
    "indexer_types": {"index_topk_pattern", "index_topk_freq", "index_skip_topk_offset"},
    "layers_block_type": {"hybrid_override_pattern"},
    "per_layer_config": {"global_head_dim", "num_global_key_value_heads"},
}


def tiny_config(family):
    if family in vision.SETTINGS:
        return vision.tiny_config(family)
    return tiny_of(family, **TEXT_FAMILIES[family]).config


@functools.cache
def weight_for(name, shape):
    generator = torch.Generator().manual_seed(zlib.crc32(name.encode()))
    noise = torch.randn(shape, generator=generator)
    is_gain = len(shape) == 1 and name.endswith("weight")
    return 0.7 + 0.2 * noise if is_gain or noise.numel() == 1 else 0.1 * noise


class Sweep:
    """One family's tiny model. A weight depends only on its name and shape."""

    def __init__(self, family, folder):
        self.family, self.root = family, Path(folder)
        self.sees = family in vision.SETTINGS
        self.config = tiny_config(family)
        self.settings = json.loads(self.config.to_json_string(use_diff=False))
        self.saved = {}
        model = self.build(self.settings)
        if self.sees:
            processor = vision.tiny_processor(family)
            processor.save_pretrained(self.folder)
            row = vision.chat(0, "What is this?"), [vision.picture(0)]
            self.rows = self.root / "rows.safetensors"
            self.save(model, self.settings)
            chats = vision.write_chats(self.root, [row])
            burnish("tokenize", self.folder, "--dataset", chats, "-o", self.rows)
            self.inputs = vision.inputs_of(processor, *row)
        else:
            rows = peers.random_rows([72])
            self.rows = write_ids(self.root / "rows.jsonl", rows)
            self.inputs = {"input_ids": torch.tensor(rows)}
        self.usual = self.logits_of(model)

    @property
    def folder(self):
        return self.root / "model"

    def changes(self):
        for section, config in levels_of(self.config):
            stored = self.settings[section[0]] if section else self.settings
            own = {field.name for field in dataclasses.fields(config)} | set(config.attribute_map)
            # A tower and the outer level have only their own keys. The language model takes any.
            is_text = section == (("text_config",) if self.sees else ())
            for key in sorted(keys_of(config)):
                if (is_text or key in own) and not NO_EFFECT.fullmatch(key):
                    for value in values_for(key, config, stored):
                        yield Change(section, key, value)

    def build(self, settings):
        self.folder.mkdir(exist_ok=True)
        (self.folder / "config.json").write_text(json.dumps(settings))
        config = transformers.AutoConfig.from_pretrained(self.folder)
        t = transformers
        kind = t.AutoModelForImageTextToText if self.sees else t.AutoModelForCausalLM
        with no_init_weights():  # Until it is written, a large weight takes no memory.
            model = kind.from_config(config, attn_implementation="eager").eval()
        if model.num_parameters() > 4_000_000:
            raise ValueError("A default size has made the model too large to try.")
        model.tie_weights()
        for name, weight in self.weights_of(model):
            weight.data.copy_(weight_for(name, tuple(weight.shape)))
        return model

    @staticmethod
    def weights_of(model):
        biases = [(name, x) for name, x in model.named_buffers() if name.endswith(tuple(BUFFERS))]
        return [*model.named_parameters(), *biases]

    @torch.no_grad()
    def logits_of(self, model):
        return model(**self.inputs, use_cache=False).logits[0]

    def save(self, model, settings):
        shapes = tuple(
            (name, x.shape) for name, x in [*model.named_parameters(), *model.named_buffers()]
        )
        if shapes not in self.saved:
            self.saved[shapes] = self.root / f"weights-{len(self.saved)}"
            model.save_pretrained(self.saved[shapes])
        shutil.copy(self.saved[shapes] / "model.safetensors", self.folder)
        (self.folder / "config.json").write_text(json.dumps(settings))

    def outcome(self, change):
        """Is "honoured", "refused", "no effect" or "invalid", or else describes a fault."""
        settings = change.applied_to(self.settings)
        try:
            model = self.build(settings)
            expected = self.logits_of(model)
            self.save(model, settings)
        except Exception:  # transformers has no one type for a config that it cannot run.
            return "invalid"
        if not expected.isfinite().all():
            return "invalid"
        moved = not same(expected, self.usual)
        if not moved and change.key in IGNORED_BY_TRANSFORMERS.get(self.family, ()):
            return "no effect"
        output = self.root / "logits"
        output.unlink(missing_ok=True)
        result = run(LOGITS_TOOL, self.folder, self.rows, output, 1, check=False)
        if result.returncode == 0:
            if not same(load_file(output)["prefill.0"], expected):
                return "FAULT: the logits differ" + ("" if moved else ", and only ours moved")
            return "honoured" if moved else "no effect"
        if "does not suit this model" in result.stderr:  # The image was made for another size.
            return "invalid"
        # A size has to be stated, and a default that names blocks has to fit the model.
        if change.value == ABSENT and ("is missing" in result.stderr or "[0]` is" in result.stderr):
            return "refused"
        # A fault inside the rotary settings is named by its own key.
        names = [change.key, *(change.value if isinstance(change.value, dict) else ())]
        if not any(name in result.stderr for name in names):
            return f"FAULT: the refusal does not name the key: {result.stderr}"
        flags = ["--scheme", "FP8_DYNAMIC", "--runtime", "none", "--dry-run"]
        plan = burnish("compress", self.folder, *flags, check=False)
        return "refused" if plan.returncode == 0 else f"FAULT: it is called damaged: {plan.stderr}"


def same(actual, expected):
    tolerance = 2e-4 * expected.abs().max().item()
    return actual.shape == expected.shape and torch.allclose(actual, expected, 0, tolerance)
