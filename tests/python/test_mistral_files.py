"""Models in Mistral's own format, made here from transformers' models by undoing its conversion."""

import base64
import json
import os
import random
import shutil

import peers
import pytest
import torch
import transformers
from hub import serve_repositories
from peers import assert_same_tensors, tensors_of
from product import assert_refused, burnish, burnish_json
from safetensors.torch import save_file
from test_quantized_sources import FP8, assert_unsupported, converted, findings

PARAMS = {"dim": 128, "n_layers": 2, "head_dim": 32, "hidden_dim": 256, "n_heads": 4}
PARAMS |= {"n_kv_heads": 2, "rope_theta": 5000.0, "norm_eps": 1e-5, "vocab_size": peers.VOCABULARY}
SETTINGS = {"head_dim": 32, "rms_norm_eps": 1e-5, "sliding_window": None}
SETTINGS |= {"rope_parameters": {"rope_type": "default", "rope_theta": 5000.0}}
LENGTH = {"original_max_position_embeddings": 8}

# By transformers' type: its settings, and Mistral's for the same model.
MODELS = {
    "mistral": ({"sliding_window": 5}, {"sliding_window": 5}),
    "mixtral": ({"num_local_experts": 3}, {"moe": {"num_experts": 3, "num_experts_per_tok": 2}}),
    "ministral": (
        {"sliding_window": 5, "layer_types": ["full_attention", "sliding_attention"]},
        {"sliding_window": [None, 5]},
    ),
    "ministral3": (
        {
            "tie_word_embeddings": True,
            "rope_parameters": {"rope_type": "yarn", "rope_theta": 5000.0, "factor": 16.0}
            | {"mscale": 1.0, "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.5, **LENGTH},
        },
        {
            "tied_embeddings": True,
            "yarn": {"factor": 16, "beta": 32, "alpha": 1, "apply_scale": False, **LENGTH},
            "llama_4_scaling": {"beta": 0.5, **LENGTH},
            "q_lora_rank": None,
        },
    ),
}

RENAMINGS = {
    "language_model.": "",
    "model.embed_tokens": "tok_embeddings",
    "model.": "",
    "lm_head": "output",
    "self_attn": "attention",
    "post_attention_layernorm": "ffn_norm",
    "input_layernorm": "attention_norm",
    "mlp": "feed_forward",
    "block_sparse_moe": "feed_forward",
    "gate_proj": "w1",
    "down_proj": "w2",
    "up_proj": "w3",
    **{f".{letter}_proj": f".w{letter}" for letter in "qkvo"},
    "vision_tower": "vision_encoder",
    "multi_modal_projector.linear_1": "vision_language_adapter.w_in",
    "multi_modal_projector.linear_2": "vision_language_adapter.w_out",
    "multi_modal_projector.norm": "pre_mm_projector_norm",
    "multi_modal_projector.": "",
}


def as_mistral(tensors, head_dim=32):
    result = {}
    for name, x in tensors.items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):
            x = x.view(-1, 2, head_dim // 2, x.shape[1]).transpose(1, 2).reshape(x.shape)
        for old, new in RENAMINGS.items():
            name = name.replace(old, new)
        result[name] = x.contiguous()
    return result


def write_mistral(folder, tensors, **params):
    folder.mkdir(exist_ok=True)
    (folder / "params.json").write_text(json.dumps(PARAMS | params))
    save_file(tensors, folder / "consolidated.safetensors")
    return folder


def both_forms(kind, tmp_path):
    settings, params = MODELS[kind]
    model = peers.tiny_model(kind, **(SETTINGS | settings))
    model.save_pretrained(tmp_path / "hf")
    tensors = as_mistral(tensors_of(tmp_path / "hf"))
    return model, write_mistral(tmp_path / "own", tensors, **params)


@pytest.mark.parametrize("kind", MODELS)
def test_mistrals_files_become_the_model_that_they_were_made_from(kind, out, tmp_path):
    model, own = both_forms(kind, tmp_path)
    assert findings(own, 0) == []
    dense = converted(own, "dense")
    assert_same_tensors(tensors_of(dense), tensors_of(tmp_path / "hf"))
    row = peers.random_rows([40])[0]
    expected = peers.logits_of(model, row)
    torch.testing.assert_close(peers.logits_of(peers.load(dense), row), expected)
    if kind in ("mistral", "mixtral"):
        peers.assert_same_logits(own, [row], tmp_path, model)
    burnish("compress", own, "-o", out, "--scheme", "W8A16", "--method", "rtn")
    assert not [*out.glob("params.json"), *out.glob("consolidated*")]
    errors = (peers.logits_of(peers.load(out), row) - expected).norm(dim=1) / expected.norm(dim=1)
    assert errors.median() < 0.1  # Rounding sends a few tokens to other experts.


@pytest.mark.parametrize("merges", [False, True])
def test_pixtrals_tower_gives_the_same_logits_for_an_image(merges, tmp_path):
    sizes = {"hidden_size": 64, "intermediate_size": 64, "num_hidden_layers": 1, "patch_size": 4}
    sizes |= {"num_attention_heads": 2, "num_channels": 3, "image_size": 16, "rope_theta": 100.0}
    text = peers.tiny_model("mistral", **SETTINGS).config.to_dict()
    vision = {"model_type": "pixtral", "hidden_act": "silu", **sizes}
    settings = {"image_token_index": 9, "vision_feature_layer": -1, "tie_word_embeddings": False}
    settings |= {} if merges else {"vision_feature_select_strategy": "full"}
    config = transformers.AutoConfig.for_model(
        "mistral3" if merges else "llava", text_config=text, vision_config=vision, **settings
    )
    kind = transformers.AutoModelForImageTextToText
    model = kind.from_config(config).eval()
    for parameter in model.parameters():
        parameter.data.add_(0.1 * torch.randn_like(parameter))
    model.save_pretrained(tmp_path / "hf")
    tower = sizes | {"image_token_id": 9}
    if merges:
        tower |= {"mm_projector_id": "patch_merge", "spatial_merge_size": 2, "adapter_bias": False}
        tower |= {"add_pre_mm_projector_layer_norm": True}
    tensors = as_mistral(tensors_of(tmp_path / "hf"))
    dense = converted(write_mistral(tmp_path / "own", tensors, vision_encoder=tower), "dense")
    loaded, report = kind.from_pretrained(dense, output_loading_info=True)
    assert not any(report.values())
    inputs = {"input_ids": torch.tensor([[1] + [9] * (4 if merges else 16) + [2]])}
    inputs |= {"pixel_values": torch.randn(1, 3, 16, 16), "image_sizes": torch.tensor([[16, 16]])}
    torch.testing.assert_close(loaded(**inputs).logits, model(**inputs).logits)


@pytest.mark.parametrize("case", range(6))
def test_fp8_scales_follow_their_rows(case, tmp_path):
    choose = random.Random(case).choice
    torch.manual_seed(case)
    head_dim, heads = choose([2, 8, 32]), choose([1, 2, 4])
    rows, scheme = heads * head_dim, ["tensor", "row", "block"][case % 3]
    weight = (20 * torch.randn(rows, 32)).to(FP8)
    grid = {"tensor": (1, 1), "row": (rows, 1), "block": (heads, 2)}[scheme]
    scale = 0.01 + torch.rand(grid)
    values = weight.float() * scale.repeat_interleave(rows // grid[0], 0).repeat_interleave(
        32 // grid[1], 1
    )
    tensors = {"weight": weight, "qscale_weight": scale if scheme == "block" else scale.squeeze()}
    quantization = {"qformat_weight": "fp8_e4m3", "qscheme_act": "TENSOR"}
    if scheme == "block":
        quantization |= {"qscheme_act": "BLOCK", "qscheme_weight": "BLOCK"}
        quantization |= {"block_size_out": head_dim, "block_size_in": 16}
    else:
        tensors["qscale_act"] = torch.tensor(0.5)
    tensors = {f"layers.0.attention.wq.{name}": x for name, x in tensors.items()}
    tensors["layers.0.attention.k_fake_quantizer.qscale_act"] = torch.tensor(1.0)
    tensors["norm.weight"] = torch.ones(32)
    # No family describes a model with a list of windows, so one layer will do.
    params = {"head_dim": head_dim, "sliding_window": [None, 4], "quantization": quantization}
    own = write_mistral(tmp_path / "own", tensors, **params)
    result = burnish("convert", own, "-o", tmp_path / "out", "--to", "dense")
    assert "k_fake_quantizer" in result.stderr
    expected = {"layers.0.attention.wq.weight": values, "norm.weight": torch.ones(32)}
    assert_same_tensors(as_mistral(tensors_of(tmp_path / "out"), head_dim), expected)


def write_tekken(folder):
    """One token a byte, after four special ones."""
    words = [{"rank": i, "token_bytes": base64.b64encode(bytes([i])).decode()} for i in range(256)]
    specials = [
        {"rank": i, "token_str": text, "is_control": True}
        for i, text in enumerate(["<unk>", "<s>", "</s>", "<pad>"])
    ]
    config = {"pattern": r"\S+|\s+", "default_vocab_size": 260, "default_num_special_tokens": 4}
    tekken = {"config": config | {"version": "v7"}, "vocab": words, "special_tokens": specials}
    (folder / "tekken.json").write_text(json.dumps(tekken))


def test_tekken_alone_tokenizes_for_the_source_and_for_the_output(tmp_path):
    _, own = both_forms("mistral", tmp_path)
    write_tekken(own)
    expected = [1, *(4 + byte for byte in b"to be")]
    tokenizer = transformers.AutoTokenizer.from_pretrained(converted(own, "dense"))
    assert tokenizer("to be").input_ids == expected
    (tmp_path / "text.jsonl").write_text('{"text": "to be"}\n')
    burnish("tokenize", own, "--dataset", tmp_path / "text.jsonl", "-o", tmp_path / "a.safetensors")
    assert tensors_of(tmp_path)["input_ids"].tolist() == expected


def test_shards_are_read_by_their_index(tmp_path):
    _, own = both_forms("mistral", tmp_path)
    tensors = tensors_of(own)
    (own / "consolidated.safetensors").unlink()
    places = {name: f"consolidated-{i % 2}.safetensors" for i, name in enumerate(tensors)}
    for file in set(places.values()):
        save_file({name: x for name, x in tensors.items() if places[name] == file}, own / file)
    (own / "consolidated.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert_same_tensors(tensors_of(converted(own, "dense")), tensors_of(tmp_path / "hf"))
    (own / "consolidated-1.safetensors").unlink()
    assert findings(own, 1) == ["missing-file"]


def test_mistrals_weights_are_fetched_only_if_they_are_the_only_ones(tmp_path):
    _, own = both_forms("mistral", tmp_path)
    both = shutil.copytree(own, tmp_path / "hf", dirs_exist_ok=True)
    repositories = {
        f"org/{name}": {path.name: path.read_bytes() for path in folder.iterdir()}
        for name, folder in (("both", both), ("own", own))
    }
    with serve_repositories(repositories) as (address, fetched):
        hub = {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "cache"), "NO_PROXY": "*"}
        flags = ["--scheme", "W8A16", "--method", "rtn"]
        burnish("compress", "org/both", "-o", tmp_path / "a", *flags, env=os.environ | hub)
        assert "consolidated.safetensors" not in fetched
        burnish("compress", "org/own", *flags, "--dry-run", env=os.environ | hub)
        burnish("compress", "org/own", "-o", tmp_path / "b", *flags, env=os.environ | hub)
    assert_same_tensors(tensors_of(tmp_path / "a"), tensors_of(tmp_path / "b"))


def test_a_folder_with_both_forms_gives_an_output_with_only_hugging_faces(out, tmp_path):
    _, own = both_forms("mistral", tmp_path)
    both = shutil.copytree(own, tmp_path / "hf", dirs_exist_ok=True)
    (both / "params.json").write_text('{"dsa": true}')
    assert burnish_json("check", both)["sound"]
    burnish("compress", both, "-o", out, "--scheme", "W8A16", "--method", "rtn")
    assert not [*out.glob("params.json"), *out.glob("consolidated*")]


@pytest.mark.parametrize(
    ("params", "tensor", "naming"),
    [
        ({"kv_lora_rank": 64}, "output.weight", "kv_lora_rank"),
        ({"moe": {"num_experts": 2, "num_shared_experts": 1}}, "output.weight", "shared_experts"),
        ({"multimodal": {"whisper_model_args": {}}}, "output.weight", "multimodal"),
        ({"quantization": {"quant_method": "compressed-tensors"}}, "output.weight", "quantization"),
        ({}, "layers.0.ada_rms_norm.weight", "ada_rms_norm"),
    ],
)
def test_what_has_no_hugging_face_form_is_unsupported(params, tensor, naming, out, tmp_path):
    own = write_mistral(tmp_path / "own", {tensor: torch.ones(4, 4)}, **params)
    assert_unsupported(own, out, naming)


@pytest.mark.parametrize("name", ["consolidated.00.pth", "model.gguf"])
def test_weights_in_another_file_format_are_unsupported(name, out, tmp_path):
    (tmp_path / "source").mkdir()
    (tmp_path / "source" / "params.json").write_text(json.dumps(PARAMS))
    (tmp_path / "source" / name).write_bytes(b"weights")
    command = ["compress", tmp_path / "source", "-o", out, "--scheme", "W8A16"]
    assert_refused(*command, naming=[name, "unsupported by this version"])
