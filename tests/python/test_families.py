"""Each family's logits against transformers', in float32."""

import json
import re

import peers
import pytest
import torch
import transformers
from families import BUFFERS, GEMMA4_MOE, USUAL, WRAPPED, save_renamed, tiny_of
from product import SHARED, assert_refused, burnish, burnish_json
from safetensors.torch import load_file, save_file

ROWS = peers.random_rows([90, 3, 41])
ORIGINAL = {"original_max_position_embeddings": 32}
SCALINGS = {
    "linear": {"factor": 3.0},
    "llama3": {"factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0, **ORIGINAL},
    "yarn": {"factor": 4.0, **ORIGINAL},
    "dynamic": {"factor": 2.0},
    "longrope": {
        "factor": 4.0,
        "short_factor": [1 + i / 16 for i in range(16)],
        "long_factor": [2.0 + i for i in range(16)],
        **ORIGINAL,
    },
}
WINDOW = {"use_sliding_window": True, "sliding_window": 16, "max_window_layers": 1}


def edit_config(folder, remove=(), **settings):
    config = json.loads((folder / "config.json").read_text()) | settings
    kept = {key: value for key, value in config.items() if key not in remove}
    (folder / "config.json").write_text(json.dumps(kept))


@pytest.mark.parametrize(
    ("model_type", "settings"),
    [
        ("llama", {}),
        ("llama", {"attention_bias": True, "mlp_bias": True, "tie_word_embeddings": True}),
        ("llama", {"num_key_value_heads": 1, "head_dim": 20, "hidden_act": "gelu"}),
        ("mistral", {"sliding_window": 16}),
        ("mistral", {"sliding_window": None}),
        ("qwen2", {"tie_word_embeddings": True}),
        ("qwen2", WINDOW),
        ("qwen3", {"head_dim": 48}),
        ("qwen3", {"attention_bias": True, **WINDOW}),
        ("gpt2", {}),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True, "n_inner": 200}),
        ("gpt2", {"scale_attn_weights": False, "activation_function": "relu"}),
    ],
    ids=str,
)
def test_logits_equal_transformers(model_type, settings, out, tmp_path):
    peers.tiny_model(model_type, **settings).save_pretrained(out)
    peers.assert_same_logits(out, ROWS, tmp_path)


@pytest.mark.parametrize(
    ("family", "settings"),
    [
        *((family, {}) for family in [*USUAL, *WRAPPED]),
        ("bloom", {"num_attention_heads": 12, "hidden_size": 96}),
        ("deepseek_v2", {"q_lora_rank": None, "topk_method": "greedy", "attention_bias": True}),
        ("deepseek_v3", {"rope_interleave": False, "norm_topk_prob": False, "v_head_dim": 32}),
        ("falcon", {"new_decoder_architecture": False}),
        ("falcon", {"num_ln_in_parallel_attn": 1, "bias": True}),
        (
            "falcon",
            {
                "new_decoder_architecture": False,
                "multi_query": False,
                "parallel_attn": False,
                "alibi": True,
                "num_kv_heads": 4,
            },
        ),
        ("gemma4_text", GEMMA4_MOE | {"num_hidden_layers": 2, "num_kv_shared_layers": 0}),
        ("granitemoehybrid", {"num_local_experts": 0, "position_embedding_type": "rope"}),
        ("deepseek_v4", {"scoring_func": "sigmoid", "hc_sinkhorn_iters": 20, "index_topk": 64}),
        ("glm5_next", {"linear_lower_bound": None}),
        ("laguna", {"gating": "per-element"}),
        ("nemotron_h", {"moe_latent_size": None, "use_bias": True}),
        ("gpt_bigcode", {"multi_query": False}),
        ("gpt_neox", {"use_parallel_residual": False}),
        ("mpt", {"attn_config": {"clip_qkv": 1.0, "softmax_scale": 0.3}}),
        ("opt", {"do_layer_norm_before": False, "word_embed_proj_dim": 64}),
        ("phi3", {"partial_rotary_factor": 0.75, "sliding_window": 16}),
    ],
    ids=str,
)
def test_each_family_equals_transformers_on_any_ranks(family, settings, out, tmp_path):
    model = tiny_of(family, **settings)
    model.save_pretrained(out)
    for ranks in (1, 2, 4):
        peers.assert_same_logits(out, ROWS, tmp_path, model, ranks=ranks)


@pytest.mark.parametrize("family", [*USUAL, "gemma4", "glm5_next", "muse_glimmer", "step3p7"])
def test_each_family_is_smoothed_without_change_and_calibrates(family, ids, out, tmp_path):
    model = tiny_of(family)
    model.save_pretrained(tmp_path / "source")
    command = ["compress", tmp_path / "source", "-o", out, "--overwrite", "--dataset", ids]
    # OLMo and Qwen4 have no norm before their layers, so only AWQ finds a place to smooth.
    smoothing = ["--recipe", peers.recipe_text(SmoothQuantModifier={})]
    if family.startswith(("olmo", "qwen4")):
        assert_refused(*command, *smoothing, naming=["no layer to smooth"])
    else:
        burnish(*command, *smoothing)
        peers.assert_same_logits(out, ROWS[2:], tmp_path, model)
    command += ["--scheme", "W8A16", "--runtime", "none", "--method"]
    errors = {
        method: burnish_json(*command, method)["evaluation"]["kl"]
        for method in ("rtn", "awq", "gptq")
    }
    assert 0 < max(errors.values()) < min(3 * errors["rtn"], 0.1), errors


QKV = ["q_proj", "k_proj", "v_proj"]
SIZES = {"vocab_size": 260, "hidden_size": 128, "num_attention_heads": 4}
LLAMA = {**SIZES, "intermediate_size": 256, "num_hidden_layers": 2, "rms_norm_eps": 1e-6}
QWEN = [("^model.layers", "transformer.h"), ("^model.embed_tokens", "transformer.wte")]
QWEN += [("^model.norm", "transformer.ln_f"), ("input_layernorm", "ln_1"), ("self_attn", "attn")]
QWEN += [("post_attention_layernorm", "ln_2"), ("(o|down)_proj", "c_proj")]
QWEN += [("gate_proj", "w2"), ("up_proj", "w1")]
GLM = [("^model.embed_tokens", "transformer.embedding.word_embeddings"), ("o_proj", "dense")]
GLM += [("^model.norm", "model.final_layernorm"), ("^model", "transformer.encoder")]
GLM += [("lm_head", "transformer.output_layer"), ("self_attn", "self_attention")]
GLM += [("gate_up_proj", "dense_h_to_4h"), ("down_proj", "dense_4h_to_h")]
GLM_CONFIG = {"padded_vocab_size": 260, "ffn_hidden_size": 256, "num_layers": 2, "kv_channels": 32}
GLM_CONFIG |= {"multi_query_attention": True, "multi_query_group_num": 2, "add_qkv_bias": True}
YI = [("input_layernorm", "ln1"), ("post_attention_layernorm", "ln2")]
GLM_SETTINGS = {"num_key_value_heads": 2, "head_dim": 32, "pad_token_id": 0, "rms_norm_eps": 1e-5}


@pytest.mark.parametrize(
    ("model_type", "equivalent", "settings", "config", "renames", "fused"),
    [
        ("aquila", "llama", {}, LLAMA, [], None),
        ("internlm", "llama", {"attention_bias": True}, LLAMA, [], None),
        ("Yi", "llama", {}, LLAMA | {"rope_theta": 10000}, YI, None),
        ("baichuan", "llama", {}, LLAMA | {"max_position_embeddings": 128}, [], "W_pack"),
        ("qwen", "qwen2", {}, LLAMA | {"intermediate_size": 512}, QWEN, "c_attn"),
        ("chatglm", "glm", GLM_SETTINGS, SIZES | GLM_CONFIG, GLM, "query_key_value"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_families_that_transformers_lacks_equal_renamed_ones(
    model_type, equivalent, settings, config, renames, fused, out, tmp_path
):
    model = peers.tiny_model(equivalent, **({"num_key_value_heads": 4} | settings))
    save_renamed(
        model, out, config | {"model_type": model_type}, renames, [(fused, QKV)] if fused else []
    )
    for ranks in (1, 4):
        peers.assert_same_logits(out, ROWS, tmp_path, model, ranks=ranks)


def test_baichuan_with_alibi_equals_a_llama_whose_mask_holds_the_slopes(out, tmp_path):
    model = peers.tiny_model(num_key_value_heads=4)
    save_renamed(model, out, LLAMA | {"model_type": "baichuan"}, [], [("W_pack", QKV)])
    ids, places = torch.tensor(ROWS[:1]), torch.arange(len(ROWS[0]))
    back = places[:, None] - places
    mask = torch.where(back >= 0, -back * 4.0 ** -torch.arange(1, 5).view(1, 4, 1, 1), -torch.inf)
    expected = model(ids, attention_mask=mask, position_ids=0 * ids).logits[0].detach()
    torch.testing.assert_close(
        peers.our_logits(out, ROWS[:1], tmp_path, 2)["prefill.0"], expected, rtol=0, atol=1e-3
    )


NO_FAMILY = ("phi-3.5-moe",)
# transformers' default config of a model type has the sizes of its first published model.
FULL_SIZE = """
    deepseek_v3 deepseek_v32 gemma2 gemma4_text gemma4_unified_text glm4_moe_lite glm_moe_dsa
    granite granitemoe granitemoehybrid hy_v3 kimi_linear laguna llama llama4_text mimo_v2_flash
    minimax_m2 minimax_m3_vl_text ministral3 mistral4 mixtral nemotron_h olmo2 olmo3 qwen3_moe
    gpt_oss qwen3_next deepseek_v4 hy_v4 glm5_next muse_glimmer glm4_moe step3p7 qwen4_exp_text
"""
# These defaults leave out a part of the model.
QWEN4_PARTS = {"indexer_n_heads": 4, "indexer_kv_heads": 1, "indexer_head_dim": 128}
QWEN4_PARTS |= {"indexer_budget": 2048, "indexer_compress_ratio": 4, "partial_rotary_factor": 0.25}
QWEN4_PARTS |= {"ple_layer_ids": [2], "eos_token_id": 1}
ADDED = {"glm4_moe": {"head_dim": 128}, "qwen4_exp_text": QWEN4_PARTS}
# In these, embeddings and the head are over half of the weights.
MOSTLY_TABLES = ("gemma4_text", "nemotron_h")
INTEGERS = ("tid2eid", "layer_multipliers", "heads_vocab_sizes", "heads_offsets")
CONFIGS = {
    name: transformers.AutoConfig.for_model(name, **ADDED.get(name, {})).to_dict()
    for name in FULL_SIZE.split()
} | {
    path.stem: json.loads(path.read_text())
    for path in sorted((SHARED / "data" / "configs").glob("*.json"))
    if not any(part in path.stem for part in NO_FAMILY)
}


@pytest.mark.parametrize("model_name", CONFIGS)
def test_each_real_config_plans_with_transformers_own_parameters(model_name, ids, out):
    """The weights are a hole in a file. Each must be found, and none left over."""
    settings = CONFIGS[model_name] | {"quantization_config": None}
    out.mkdir()
    (out / "config.json").write_text(json.dumps(settings))
    config = transformers.AutoConfig.from_pretrained(out, trust_remote_code=False)
    with torch.device("meta"):
        sees = "vision_config" in settings
        kind = (
            transformers.AutoModelForImageTextToText if sees else transformers.AutoModelForCausalLM
        )
        model = kind.from_config(config)
    tensors = dict(model.named_parameters())
    tensors |= {
        name: x for name, x in model.named_buffers() if name.endswith((*BUFFERS, *INTEGERS))
    }
    header, end = {}, 0
    for name, x in tensors.items():
        header[name] = {
            "dtype": "BF16" if x.is_floating_point() else "I64",
            "shape": list(x.shape),
            "data_offsets": [end, end := end + (2 if x.is_floating_point() else 8) * x.numel()],
        }
    text = json.dumps(header).encode()
    with (out / "model.safetensors").open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.truncate(8 + len(text) + end)
    flags = ["--scheme", "W8A16", "--group-size", -1, "--method", "gptq", "--dataset", ids]
    result = burnish("compress", out, *flags, "--runtime", "none", "--dry-run", "--json")
    # Gemma 3 builds SigLIP's pooling head unless its config says otherwise, and never runs it.
    unused = sum("vision_tower.head." in name for name in tensors)
    if sees and config.model_type in WRAPPED:  # Its tower has no family.
        unused = sum(not re.search("language_model|lm_head", name) for name in tensors)
    counts = re.findall(r"Passing through (\d+) tensor", result.stderr)
    assert counts == ([str(unused)] if unused else [])
    plan = json.loads(result.stdout)
    assert 0.5 * end < plan["output_bytes"] < end
    if model_name in MOSTLY_TABLES:
        tables = [x for name, x in tensors.items() if re.search("embed|lm_head", name)]
        assert plan["dense_bytes"] - sum(2 * x.numel() for x in tables) < end / 4
    else:
        assert plan["dense_bytes"] < end / 2


@pytest.mark.parametrize(
    "setting", [{"is_causal": False}, {"per_layer_config": {"1": {"rms_norm_eps": 0.1}}}], ids=str
)
def test_a_key_that_changes_any_model_in_transformers_is_not_ignored(setting, ids, out):
    peers.tiny_model().save_pretrained(out)
    edit_config(out, **setting)
    assert_refused("eval", out, "--dataset", ids, naming=list(setting))


def test_an_unknown_architecture_is_refused_with_the_command_that_works(ids, out, tmp_path):
    peers.tiny_model("cohere").save_pretrained(tmp_path / "source")
    command = ["compress", tmp_path / "source", "-o", out, "--scheme"]
    assert_refused(*command, "W4A16", "--dataset", ids, naming=["cohere", "--scheme FP8_DYNAMIC"])
    burnish(*command, "FP8_DYNAMIC")


@pytest.mark.parametrize("spelling", ["new", "old"])
@pytest.mark.parametrize("kind", SCALINGS)
def test_rope_scalings_in_both_spellings(kind, spelling, out, tmp_path):
    rope = {"rope_type": kind, "rope_theta": 500.0, **SCALINGS[kind]}
    context = 64 if kind == "dynamic" else 128  # It scales only past the context.
    model = peers.tiny_model(rope_parameters=rope, max_position_embeddings=context)
    model.save_pretrained(out)
    if spelling == "old":
        old = {"type": kind, **SCALINGS[kind]}
        edit_config(out, ["rope_parameters", "head_dim"], rope_theta=500.0, rope_scaling=old)
    # Where angles depend on the length, cached keys keep those of a shorter sequence.
    cached = kind not in ("dynamic", "longrope")
    peers.assert_same_logits(out, ROWS, tmp_path, model, cached)


def test_yarn_with_every_option(out, tmp_path):
    options = {"beta_fast": 4.0, "beta_slow": 0.5, "truncate": False}
    options |= {"mscale": 0.7, "mscale_all_dim": 1.3, "rope_type": "yarn", "rope_theta": 500.0}
    peers.tiny_model(rope_parameters=SCALINGS["yarn"] | options).save_pretrained(out)
    peers.assert_same_logits(out, ROWS, tmp_path)


def test_a_dense_llama4_without_chunks_as_llama_guard_is_published(out, tmp_path):
    model = tiny_of("llama4_text", moe_layers=[], attention_chunk_size=128)
    model.save_pretrained(out)
    keys = {"interleave_moe_layer_step": 0, "attention_chunk_size": None}
    edit_config(out, ["layer_types", "moe_layers"], **keys)
    peers.assert_same_logits(out, ROWS, tmp_path, model)


def test_a_text_config_may_leave_out_its_classes_defaults(out):
    sizes = {"num_hidden_layers": 1, "num_key_value_heads": 1, "intermediate_size": 32}
    text = {"model_type": "qwen2", "vocab_size": 260, **sizes}
    model = tiny_of("llava_onevision", hidden_size=4096, num_attention_heads=32, **sizes)
    model.bfloat16().save_pretrained(out)
    edit_config(out, text_config=text)
    burnish("compress", out, "--scheme", "FP8", "--runtime", "none", "--dry-run")


def test_qwen_windows_without_layer_types(out, tmp_path):
    peers.tiny_model("qwen2", **WINDOW).save_pretrained(out)
    edit_config(out, ["layer_types"])
    peers.assert_same_logits(out, ROWS, tmp_path)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_sharded_16_bit_checkpoints(dtype, out, tmp_path):
    peers.tiny_model().to(dtype).save_pretrained(out, max_shard_size="200KB")
    assert len(list(out.glob("*.safetensors"))) > 2
    peers.assert_same_logits(out, ROWS, tmp_path)


def test_gpt2_as_first_published_with_no_prefix_and_stored_masks(out, tmp_path):
    model = peers.tiny_model("gpt2")
    model.save_pretrained(out)
    stored = load_file(out / "model.safetensors")
    tensors = {name.removeprefix("transformer."): value.clone() for name, value in stored.items()}
    save_file(tensors | {"h.0.attn.bias": torch.ones(1, 1, 8, 8).tril()}, out / "model.safetensors")
    peers.assert_same_logits(out, ROWS, tmp_path, model)
