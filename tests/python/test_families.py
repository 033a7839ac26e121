"""Each family's logits against transformers', in float32."""

import json

import peers
import pytest
import torch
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
