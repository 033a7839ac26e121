"""Ways in which compression goes wrong, where no other file has a test."""

import json
import math

import peers
import pytest
import torch
from families import tiny_of
from peers import recipe_text, tensors_of
from product import assert_refused, burnish, burnish_json, write_checkpoint, write_ids


def saved(model, folder):
    model.save_pretrained(folder)
    return folder


def test_one_long_row_is_cut_by_default_and_attention_takes_linear_memory(out, tmp_path):
    length = 8192
    source = saved(peers.tiny_model(max_position_embeddings=length), tmp_path / "source")
    ids = write_ids(tmp_path / "long.jsonl", peers.random_rows([length]))
    command = ["compress", source, "-o", out, "--scheme", "W4A16", "--dataset", ids, "--overwrite"]
    assert "1 sample of at most 2,048 tokens" in burnish(*command).stderr
    whole = burnish_json(*command, "--seq-len", length, device="cpu")
    assert whole["calibration_tokens"] == length
    assert whole["peak_memory_bytes"] < 4 * length**2 / 2  # Half of one head's scores.


def test_sparsegpt_reports_dead_columns_and_damping(out, tmp_path):
    model = peers.tiny_model()
    model.model.layers[0].input_layernorm.weight.data[:3] = 0
    data = ["--dataset", write_ids(tmp_path / "ids.jsonl", [[1, 2, 3]]), "--eval-samples", 0]
    pruning = {"sparsity": 0.5, "dampening_frac": 0, "ignore": ["lm_head"]}
    recipe = recipe_text(SparseGPTModifier=pruning)
    burnish("compress", saved(model, tmp_path / "source"), "-o", out, "--recipe", recipe, *data)
    report = json.loads((out / "burnish-report.json").read_text())
    first = [each for each in report["warnings"] if "layers.0.self_attn.q_proj" in each]
    assert ["needed a damping" in first[0], "3 input columns" in first[1]] == [True, True]
    assert not tensors_of(out)["model.layers.0.self_attn.q_proj.weight"][:, :3].any()


def test_activations_past_float16_calibrate_unless_a_scale_would_have_to_hold_them(
    ids, out, tmp_path
):
    model = peers.tiny_model()
    mlp = model.model.layers[0].mlp
    for layer in (mlp.gate_proj, mlp.up_proj):
        layer.weight.data *= 1000
    source = saved(model.half(), tmp_path / "source")
    assert not peers.logits_of(model, list(range(50))).isfinite().all()
    result = burnish_json("compress", source, "-o", out, "--scheme", "W8A16", "--dataset", ids)
    assert result["evaluation"]["kl"] < 0.01
    static = ["compress", source, "-o", out, "--overwrite", "--scheme", "FP8", "--dataset", ids]
    assert_refused(*static, naming=["model.layers.0.mlp.down_proj", "overflow F16"])


@pytest.mark.parametrize("scheme", ["W4A16_ASYM", "FP8_DYNAMIC", "NVFP4A16"])
def test_degenerate_ranges_get_positive_scales(scheme, out, tmp_path):
    model = peers.tiny_model()
    weight = model.model.layers[0].mlp.up_proj.weight.data
    weight[0], weight[1], weight[2] = 0, 6e-8, 0.25
    burnish("compress", saved(model.half(), tmp_path / "source"), "-o", out, "--scheme", scheme)
    for name, tensor in tensors_of(out).items():
        if name.endswith("scale"):
            assert (tensor.float().isfinite() & (tensor.float() > 0)).all(), name


def test_a_static_scale_that_was_never_observed_is_an_error(ids, out, tmp_path):
    static = ["-o", out, "--scheme", "FP8", "--method", "gptq", "--dataset"]
    one_token = write_ids(tmp_path / "one.jsonl", [[5]])
    experts = saved(tiny_of("qwen3_moe"), tmp_path / "experts")
    naming = ["No calibration token reached", "no scale"]
    assert_refused(
        "compress", experts, *static, one_token, "--expert-tokens", "routed", naming=naming
    )
    assert not out.exists()


def test_spinquant_refuses_to_leave_a_value_head_behind(out, tmp_path):
    model = peers.tiny_model()
    tensors = model.state_dict() | {"v_head.summary.weight": torch.randn(1, 128)}
    source = write_checkpoint(tmp_path / "source", tensors, **model.config.to_dict())
    recipe = recipe_text(SpinQuantModifier={})
    assert_refused("compress", source, "-o", out, "--recipe", recipe, naming=["v_head.summary"])


def test_only_an_output_that_loses_its_kv_cache_scales_says_so(tiny, ids, out, tmp_path):
    modifier = {"scheme": "FP8", "ignore": ["lm_head"], "kv_cache_scheme": {"type": "float"}}
    recipe = recipe_text(QuantizationModifier=modifier)
    burnish("compress", tiny, "-o", out, "--recipe", recipe, "--dataset", ids)
    # `oneshot` decodes its output in this way, to update the model that it was given.
    assert not burnish_json("convert", out, "-o", tmp_path / "dense", "--to", "dense")["warnings"]
    again = burnish_json("compress", out, "-o", tmp_path / "again", "--scheme", "W8A16")
    assert "4 scales for it are left out" in str(again["warnings"])


def test_awq_leaves_alone_what_no_factor_would_improve(ids, out, tmp_path):
    """These weights lie on their grid, but for a column whose inputs are tiny."""
    model = peers.tiny_model()
    block = model.model.layers[0]
    for layer in (block.mlp.gate_proj, block.mlp.up_proj):
        layer.weight.data = torch.randint_like(layer.weight, -7, 8) / 64
        layer.weight.data[:, 0] = 7.5 / 64
    block.post_attention_layernorm.weight.data = torch.logspace(-3, 1, 128)
    flags = ["--scheme", "W4A16", "--method", "awq", "--dataset", ids]
    burnish("compress", saved(model, tmp_path / "source"), "-o", out, *flags)
    before, after = model.state_dict(), tensors_of(out)
    for index, same in enumerate([True, False]):
        name = f"model.layers.{index}.post_attention_layernorm.weight"
        assert torch.equal(before[name], after[name]) == same


def test_a_nan_under_any_name_is_refused_and_an_infinite_bound_is_not(out, tmp_path):
    weights = {"a.in_proj.weight": torch.randn(64, 128), "a.bound": torch.tensor([math.inf, 1])}
    command = ["-o", out, "--overwrite", "--scheme", "FP8_DYNAMIC"]
    burnish("compress", write_checkpoint(tmp_path / "sound", weights, model_type="x"), *command)
    weights["a.bound"][1] = math.nan
    damaged = write_checkpoint(tmp_path / "damaged", weights, model_type="x")
    assert_refused("compress", damaged, *command, naming=["`a.bound` holds NaN at [1]"])


def test_what_a_source_hands_on_or_keeps_is_in_the_report(out, tmp_path):
    model = peers.tiny_model()
    model.model.layers[1].mlp.up_proj.weight.data.zero_()
    tensors = model.state_dict() | {"model.layers.0.mlp.up_proj.bias": torch.ones(256)}
    source = write_checkpoint(tmp_path / "source", tensors, **model.config.to_dict())
    (source / "tokenizer.json").write_text("version https://git-lfs.github.com/spec/v1\n")
    for name in ("speakers.pt", "pytorch_model.bin"):
        (source / name).write_text("")
    assert "speakers.pt" in burnish("compress", source, "-o", out, "--scheme", "W4A16").stderr
    report = json.loads((out / "burnish-report.json").read_text())
    assert report["files_left_out"] == ["pytorch_model.bin"]  # The other name may be private.
    for part in ("Git LFS pointer", "layers.0.mlp.up_proj.bias", "1.mlp.up_proj is all zero"):
        assert part in str(report["warnings"])


def test_numbers_that_only_python_writes_stay_in_the_config(out, tmp_path):
    odd = {"time_step_limit": [-math.inf, math.inf], "note": 'a "NaN" or \\', "other": math.nan}
    weights = {"layers.0.in_proj.weight": torch.randn(64, 128)}
    source = write_checkpoint(tmp_path / "source", weights, model_type="unheard", **odd)
    burnish("compress", source, "-o", out, "--scheme", "FP8_DYNAMIC")
    burnish("check", out, device="cpu")
    config = json.loads((out / "config.json").read_text())
    assert repr({key: config[key] for key in odd}) == repr(odd)


def test_a_plan_is_held_to_its_gpu_and_lists_the_sizes_that_divide_it(wide, out):
    command = ["compress", wide["bfloat16"], "-o", out, "--gpu", "b200"]
    assert_refused(*command, "--scheme", "W8A8", naming=["B200", "FP8_DYNAMIC"])
    sparse = ["--sparsity", "2:4", "--prune", "magnitude", "--sparse-format", "sparse-bitmask"]
    assert_refused(*command, *sparse, naming=["sparse-bitmask", "--gpu"])
    assert not out.exists()
    # There are four heads, and rows of 256 columns.
    for size, sizes in ((128, [1, 2]), (64, [1, 2, 4])):
        plan = burnish_json(*command, "--scheme", "W4A16", "--group-size", size, "--dry-run")
        assert plan["tensor_parallel_sizes"] == sizes


@pytest.mark.parametrize("scheme", ["W8A8", "W4A16_ASYM"])
def test_the_config_has_no_key_that_older_releases_refuse(scheme, tiny, ids, out):
    burnish("compress", tiny, "-o", out, "--scheme", scheme, "--method", "gptq", "--dataset", ids)
    config = (out / "config.json").read_text()
    assert "num_bits" in config
    assert [key for key in ("scale_dtype", "zp_dtype", "actorder") if key in config] == []
