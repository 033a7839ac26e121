"""Each modifier and observer, against llm-compressor on the same tokens or against mathematics."""

import json
import random

import peers
import pytest
import torch
from peers import recipe_text, tensors_of
from product import assert_refused, burnish, burnish_json, write_ids

INT4 = {"num_bits": 4, "group_size": 32}
NVFP4 = {"num_bits": 4, "type": "float", "strategy": "tensor_group", "group_size": 16}
NVFP4 |= {"scale_dtype": "float8_e4m3fn"}
MXFP4 = {"num_bits": 4, "type": "float", "group_size": 32, "scale_dtype": "uint8"}
STATIC = {"symmetric": False, "observer": "static_minmax"}


def group(weights, targets="Linear", **more):
    groups = {"g": {"targets": [targets], "weights": weights, **more}}
    return {"ignore": ["lm_head"], "config_groups": groups}


@pytest.fixture
def run_both(tiny, rows, ids, out, tmp_path):
    def run(source=tiny, **modifiers):
        recipe = recipe_text(**modifiers)
        data = ["--dataset", ids, "--eval-samples", 0]
        burnish("compress", source, "-o", out, "--recipe", recipe, *data, "--runtime", "none")
        return out, peers.run_recipe(source, tmp_path / "peer", recipe, rows)

    return run


def assert_close_tensors(ours, theirs, share=0.99, within=""):
    """A near tie may go the other way, so only that share of each tensor has to agree."""
    ours, theirs = tensors_of(ours), tensors_of(theirs)
    names = {name for name in ours if within in name}
    assert names == {name for name in theirs if within in name}
    for name in names:
        assert (ours[name].dtype, ours[name].shape) == (theirs[name].dtype, theirs[name].shape)
        exact = not ours[name].is_floating_point()
        close = torch.isclose(ours[name].double(), theirs[name].double(), 0 if exact else 1e-3, 0)
        assert close.double().mean() >= share, name


@pytest.mark.parametrize(
    ("weights", "observer", "arguments"),
    [
        (INT4, "memoryless_mse", {}),
        (INT4 | {"symmetric": False}, "mse", {"norm": 2, "maxshrink": 0.5, "grid": 30}),
        (INT4, "mse", {"magnitude_normalization": True}),
        ({"num_bits": 4, "strategy": "channel"}, "imatrix_mse", {}),
        ({"num_bits": 4, "strategy": "tensor"}, "mse", {"maxshrink": 0.6}),
        ({"num_bits": 4, "strategy": "block", "block_structure": [32, 64]}, "mse", {}),
        (INT4, "imatrix_mse", {}),
        (NVFP4, "memoryless_mse", {}),
        (NVFP4, "nvfp4_expanded_mse", {}),
        (NVFP4, "nvfp4_expanded_imatrix", {}),
        (MXFP4, "nvfp4_expanded_mse", {}),
    ],
    ids=str,
)
def test_a_search_finds_the_peers_scales(weights, observer, arguments, run_both):
    weights = weights | {"observer": observer, "observer_kwargs": arguments | {"patience": 1000}}
    assert_close_tensors(*run_both(QuantizationModifier=group(weights)), share=0.97)


@pytest.mark.parametrize("algorithm", ["smoothquant", "log_equalization"])
def test_smoothing_and_static_scales_equal_the_peers(algorithm, run_both):
    smoothing = {"smoothing_strength": 0.7, "algorithm": algorithm}
    fields = group({"strategy": "channel"}, input_activations=STATIC)
    assert_close_tensors(*run_both(SmoothQuantModifier=smoothing, QuantizationModifier=fields))


def test_output_scales_cover_what_the_float_model_gives(tiny, rows, ids, out, tmp_path):
    fields = group({"strategy": "channel"}, "re:.*down_proj", output_activations=STATIC)
    flags = ["--recipe", recipe_text(QuantizationModifier=fields), "--eval-samples", 0]
    burnish("compress", tiny, "-o", out, *flags, "--dataset", ids)
    model, seen = peers.load(tiny), []
    model.model.layers[1].mlp.down_proj.register_forward_hook(lambda *call: seen.append(call[2]))
    for row in rows:
        peers.logits_of(model, row)
    low, high = torch.cat(seen, 1).aminmax()
    scale = tensors_of(out)["model.layers.1.mlp.down_proj.output_scale"]
    assert scale.item() == pytest.approx((high - low).item() / 255, rel=1e-4)
    peers.assert_same_logits_but_for_flips(out, tmp_path)


@pytest.mark.parametrize("strategy", ["tensor", "attn_head"])
@pytest.mark.parametrize("queries", [False, True])
def test_attention_scales_equal_the_peers(strategy, queries, run_both, tmp_path):
    scheme = {"type": "float", "strategy": strategy, "observer": "static_minmax"}
    groups = {"a": {"targets": ["LlamaAttention"], "input_activations": scheme}}
    fields = {"config_groups": groups} if queries else {"kv_cache_scheme": scheme}
    weights = group({"strategy": "channel"})
    weights["config_groups"] |= fields.pop("config_groups", {})
    ours, theirs = run_both(QuantizationModifier=weights | fields)
    assert_close_tensors(ours, theirs, share=1, within="scale")
    assert ("model.layers.1.self_attn.q_scale" in tensors_of(ours)) == queries
    peers.assert_same_logits_but_for_flips(ours, tmp_path)


@pytest.mark.parametrize(
    ("weights", "settings"),
    [
        (INT4, {"actorder": None, "dampening_frac": 0.1}),
        (INT4 | {"observer": "imatrix_mse", "observer_kwargs": {"patience": 1000}}, {}),
        ({"num_bits": 4, "strategy": "tensor"}, {}),
        ({"num_bits": 4, "strategy": "channel", "symmetric": False}, {}),
        ({"type": "float", "strategy": "block", "block_structure": [32, 64]}, {}),
    ],
    ids=str,
)
def test_gptq_gives_the_peers_first_block(weights, settings, run_both):
    ours, theirs = run_both(GPTQModifier=group(weights) | settings)
    assert_close_tensors(ours, theirs, share=0.95, within="layers.0")


def test_smoothquant_then_gptq_gives_the_peers_scales(run_both):
    fields = {"scheme": "W8A8", "ignore": ["lm_head"]}
    ours, theirs = run_both(SmoothQuantModifier={}, GPTQModifier=fields)
    assert_close_tensors(ours, theirs, within="scale")
    assert_close_tensors(ours, theirs, within="norm")


@pytest.mark.parametrize("duo", [True, False, "both"])
def test_awq_is_as_close_to_the_original_as_the_peers(duo, run_both, tmp_path):
    model = peers.tiny_model(num_key_value_heads=4)
    for name, gain in model.named_parameters():
        if "layernorm" in name:
            gain.data[::16] *= 5
            gain.data /= 3
    model.save_pretrained(tmp_path / "loud")
    awq = {"AWQModifier": {"duo_scaling": duo}, "QuantizationModifier": group(INT4)}
    folders = [*run_both(tmp_path / "loud", **awq), tmp_path / "rtn"]
    burnish(
        "compress",
        tmp_path / "loud",
        "-o",
        folders[2],
        "--scheme",
        "W4A16",
        "--method",
        "rtn",
        "--group-size",
        32,
    )
    unseen = peers.random_rows([128] * 16, seed=1)
    ours, theirs, plain = (peers.scores(peers.load(x), unseen, model)["kl"] for x in folders)
    assert ours < 1.1 * theirs
    assert ours < 0.95 * plain


def test_awq_skips_a_mapping_across_shared_heads_as_the_peer_does(tiny, ids, tmp_path):
    for name, mappings in [("both", UP_TO_DOWN), ("one", UP_TO_DOWN[:1])]:
        recipe = recipe_text(AWQModifier={"mappings": mappings}, QuantizationModifier=group(INT4))
        flags = ["--recipe", recipe, "--dataset", ids, "--eval-samples", 0]
        log = burnish("compress", tiny, "-o", tmp_path / name, *flags).stderr
        assert ("skips model.layers.0.self_attn.v_proj" in log) == (name == "both")
    peers.assert_same_tensors(*(peers.tensors_of(tmp_path / name) for name in ("both", "one")))


def test_hadamard_rotations_equal_the_peers_and_its_output_runs(run_both, tiny, ids):
    quip = {"transform_type": "hadamard", "transform_block_size": 64, "rotations": ["v", "u"]}
    ours, theirs = run_both(QuIPModifier=quip, QuantizationModifier=group(INT4))
    assert_close_tensors(ours, theirs, share=0.97)
    assert burnish_json("eval", theirs, "--reference", ours, "--dataset", ids)["kl"] < 5e-3


QWEN = {"model_type": "qwen2", "tie_word_embeddings": True, "num_key_value_heads": 4}
UP_TO_DOWN = [[["re:.*down_proj"], "re:.*up_proj"], [["re:.*o_proj"], "re:.*v_proj"]]
GPT2_VALUES = [[["re:.*attn.c_proj"], "re:.*c_attn"], [["re:.*c_fc"], "re:.*ln_2"]]
ALL_SPINS = {"rotations": ["R1", "R2", "R3", "R4"]}


@pytest.mark.parametrize(
    ("settings", "modifiers"),
    [
        ({}, {"SmoothQuantModifier": {}}),
        ({"attention_bias": True}, {"SmoothQuantModifier": {"mappings": UP_TO_DOWN}}),
        (QWEN, {"SmoothQuantModifier": {"mappings": UP_TO_DOWN}}),
        ({"model_type": "gpt2"}, {"SmoothQuantModifier": {"mappings": GPT2_VALUES}}),
        ({"model_type": "gpt2"}, {"QuIPModifier": {"rotations": ["v", "u"], "ignore": "re:lm"}}),
        (QWEN, {"SpinQuantModifier": {}, "LogarithmicEqualizationModifier": {}}),
        ({"model_type": "qwen3", "head_dim": 32}, {"SpinQuantModifier": ALL_SPINS}),
        (
            {"hidden_size": 96, "intermediate_size": 224, "attention_bias": True, "mlp_bias": True},
            {"SpinQuantModifier": ALL_SPINS | {"transform_type": "random-hadamard"}},
        ),
        (QWEN, {"QuIPModifier": {"rotations": ["v", "u"], "transform_type": "random-matrix"}}),
        (QWEN, {"SmoothQuantModifier": {}, "QuIPModifier": {"ignore": []}}),
    ],
    ids=str,
)
def test_an_edit_alone_keeps_the_float_models_logits(settings, modifiers, ids, out, tmp_path):
    model = peers.tiny_model(**settings)
    model.save_pretrained(tmp_path / "source")
    flags = ["--recipe", recipe_text(**modifiers), "--dataset", ids, "--eval-samples", 0]
    result = burnish_json("compress", tmp_path / "source", "-o", out, *flags)
    before, after = tensors_of(tmp_path / "source"), tensors_of(out)
    assert sum(not torch.allclose(x, after[name], rtol=0.01) for name, x in before.items()) >= 6
    rows = peers.random_rows([40])
    peers.assert_same_logits(out, rows, tmp_path, model)
    if not result["warnings"]:
        peers.assert_same_logits(out, rows, tmp_path)


@pytest.mark.parametrize("target", ["re:.*o_proj", "lm_head"])
def test_a_rotation_that_is_not_undone_is_caught(target, tiny, out):
    use = {"targets": [target], "location": "weight_input"}
    config = {"config_groups": {"v": {"type": "hadamard", "apply": [use]}}}
    recipe = recipe_text(QuIPModifier={"transform_config": config})
    naming = ["changes the float model's output"]
    assert_refused("compress", tiny, "-o", out, "--recipe", recipe, naming=naming)
    assert not out.exists()


@pytest.mark.parametrize("modifier", ["QuantizationModifier", "GPTQModifier"])
def test_a_tied_head_is_untied_and_quantized(modifier, ids, out, tmp_path):
    peers.tiny_model(tie_word_embeddings=True).save_pretrained(tmp_path / "source")
    recipe = recipe_text(SpinQuantModifier={}, **{modifier: {"scheme": "W8A16"}})
    flags = ["--recipe", recipe, "--dataset", ids, "--samples", 24]
    assert (
        burnish_json("compress", tmp_path / "source", "-o", out, *flags)["evaluation"]["kl"] < 0.01
    )
    assert not json.loads((out / "config.json").read_text())["tie_word_embeddings"]
    assert "lm_head.weight_packed" in tensors_of(out)
    peers.assert_same_logits(out, peers.random_rows([20]), tmp_path)


@pytest.mark.parametrize("observer", ["static_minmax", "minmax", "mse"])
def test_statistics_do_not_depend_on_row_order_or_batching(observer, tiny, rows, tmp_path):
    weights = {"strategy": "channel", "observer": "imatrix_mse"}
    fields = group(weights, input_activations={"observer": observer})
    fields["kv_cache_scheme"] = {"observer": observer}
    # On a fine grid, neighbouring candidates tie to within the rounding of a sum.
    awq = {"n_grid": 4}
    recipe = recipe_text(SmoothQuantModifier={}, AWQModifier=awq, QuantizationModifier=fields)
    for seed in (0, 1):
        random.Random(seed).shuffle(rows)
        data = ["--dataset", write_ids(tmp_path / "ids.jsonl", rows), "--eval-samples", 0]
        flags = ["--recipe", recipe, "--seed", seed, "--threads", 1 + seed, "--runtime", "none"]
        burnish("compress", tiny, "-o", tmp_path / str(seed), *flags, *data)
    assert_close_tensors(tmp_path / "0", tmp_path / "1")


def test_a_singular_hessian_gets_more_damping_and_the_summary_says_where(tiny, out, tmp_path):
    data = ["--dataset", write_ids(tmp_path / "ids.jsonl", [[1, 2, 3]]), "--eval-samples", 0]
    recipe = recipe_text(GPTQModifier=group(INT4) | {"dampening_frac": 0})
    summary = burnish("compress", tiny, "-o", out, "--recipe", recipe, *data).stdout
    assert "model.layers.0.self_attn.q_proj: the Hessian needed a damping of 0.01" in summary
