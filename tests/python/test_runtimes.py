"""Outputs suit the runtimes, and Burnish says what each runtime does with them.

The first two tests ask vLLM itself, in `.venv-runtimes`. `make runtimes` asks it more.
"""

import json
import os
import re

import peers
import pytest
import torch
import transformers
from families import tiny_of
from peers import recipe_text, tensors_of
from product import ROOT, assert_refused, burnish, burnish_json, run, write_checkpoint

ENVIRONMENT = ROOT / ".venv-runtimes"
ROWS = peers.random_rows([30, 9])
GRANITE = {"num_local_experts": 4, "intermediate_size": 128}

needs_runtimes = pytest.mark.skipif(
    not (ENVIRONMENT / ".ready").exists(), reason="`make .venv-runtimes/.ready` installs vLLM"
)


def in_runtimes(script, *arguments):
    python, script = ENVIRONMENT / "bin/python", ROOT / "tests/runtimes" / script
    return run(python, script, "--jobs=1", *arguments, env=os.environ | {"OMP_NUM_THREADS": "1"})


def saved(model, folder, **config):
    model.save_pretrained(folder)
    edit_config(folder, **config)
    return folder


def config_of(folder):
    return json.loads((folder / "config.json").read_text())


def edit_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(config_of(folder) | changes))


def statuses(result):
    return [runtime["status"] for runtime in result["runtimes"]]


def compress(source, out, *flags):
    """Returns the statuses in vLLM and transformers, on which `check` has to agree."""
    said = statuses(burnish_json("compress", source, "-o", out, *flags))
    assert statuses(burnish_json("check", out, check=False)) == said
    return said


def dense_copy(folder):
    burnish("convert", folder, "-o", folder.with_name(f"{folder.name}-dense"), "--to", "dense")
    return folder.with_name(f"{folder.name}-dense")


def shapes_of(folder):
    return {name: tensor.shape for name, tensor in tensors_of(folder).items()}


@needs_runtimes
def test_a_sample_of_architectures_loads_as_burnish_says():
    hard = ["gpt_oss", "granitemoehybrid", "glm_moe_dsa", "qwen3_vl_moe", "gpt2", "bloom"]
    assert in_runtimes("matrix.py", *hard, "--sample=6").stdout.endswith("108 cells, 0 faults\n")


@needs_runtimes
def test_published_layouts_calibrate_and_then_load():
    names = ["gemma4:moe", "kimi_linear", "minimax_m3_vl", "nemotron_h_omni", "qwen3_omni_moe"]
    names += ["qwen2_audio", "step3p7", "mimo_v2_flash", "deepseek_v4", "qwen3_5_moe"]
    assert in_runtimes("calibration.py", *names).stdout.endswith("10 calibrated, 0 faults\n")


@needs_runtimes
def test_the_embedded_facts_are_those_of_the_installed_runtimes(tmp_path):
    in_runtimes("derive.py", "--output", tmp_path / "facts.json", "gpt_oss", "nemotron_h")
    embedded = ROOT / "src/burnish/quant/names/architectures.json"
    assert (tmp_path / "facts.json").read_text() == embedded.read_text()


def test_the_summary_and_the_card_name_the_runtimes(tiny, out):
    summary = burnish("compress", tiny, "-o", out, "--scheme", "W4A16").stdout
    card = next(out.glob("*urnish*.md")).read_text()
    for name in ("vLLM", "transformers"):
        for text in (summary, card):
            assert any(name in line and "loads it" in line for line in text.splitlines())


def test_an_architecture_outside_the_facts_is_unknown(out, tmp_path):
    names = {"model_type": "next_year", "architectures": ["NextYearForCausalLM"]}
    source = saved(peers.tiny_model(), tmp_path / "source", **names)
    assert compress(source, out, "--scheme", "W4A16") == ["unknown", "unknown"]
    assert burnish_json("check", out, "--gpu", "H100")["vllm"]["loads"] is None
    assert "loads it" not in burnish("check", out, "--gpu", "H100").stdout


def test_a_flat_config_is_known_as_the_nested_one_is(out, tmp_path):
    tensors = {"model.layers.0.mlp.down_proj.weight": torch.randn(128, 128)}
    names = {"model_type": "qwen2_vl", "architectures": ["Qwen2VLForConditionalGeneration"]}
    write_checkpoint(tmp_path / "source", tensors, **names, rope_scaling={"type": "unheard_of"})
    result = burnish_json("compress", tmp_path / "source", "-o", out, "--scheme", "W4A16")
    assert statuses(result) == ["loads", "loads"]


def test_a_layer_outside_the_facts_is_unknown(out, tmp_path):
    source = saved(peers.tiny_model("cohere"), tmp_path / "plain")
    tensors = tensors_of(source) | {"model.layers.0.mlp.new_proj.weight": torch.ones(128, 128)}
    write_checkpoint(tmp_path / "source", tensors, **config_of(source))
    assert compress(tmp_path / "source", out, "--scheme", "W4A16") == ["unknown", "unknown"]


def test_an_architecture_that_vllm_dropped_is_written_for_transformers(out, tmp_path):
    source = saved(tiny_of("mpt"), tmp_path / "source")
    assert compress(source, out, "--scheme", "W4A16") == ["refuses", "loads"]
    peers.assert_same_logits(out, ROWS, tmp_path)
    flags = ["-o", tmp_path / "other", "--scheme", "W4A16", "--runtime", "vLLM"]
    assert_refused("compress", source, *flags, naming=["dropped", "--runtime transformers"])


def test_a_job_that_no_runtime_would_load_waits_for_a_choice(out, tmp_path):
    source = saved(tiny_of("gpt_oss"), tmp_path / "source")
    flags = ["--scheme", "FP8_DYNAMIC"]
    assert_refused("compress", source, "-o", out, *flags, naming=["W4A16", "--runtime none"])
    assert not out.exists()
    assert_refused("compress", source, "-o", out, *flags, "--runtime=sglang", naming=["--runtime"])
    assert "loads" not in compress(source, out, *flags, "--runtime", "none")


@pytest.mark.parametrize(
    ("family", "settings", "flags"),
    [
        ("gpt2", {}, ["--scheme", "W4A16"]),
        ("granitemoe", GRANITE, ["--scheme", "W4A16"]),
        ("qwen3_moe", {}, ["--scheme", "NVFP4A16"]),
        ("llama", {}, ["--recipe", recipe_text(QuIPModifier={"ignore": ["lm_head"]})]),
    ],
)
def test_transformers_stops_where_it_would_run_wrong_weights(
    family, settings, flags, out, tmp_path
):
    source = saved(tiny_of(family, **settings), tmp_path / "source")
    assert compress(source, out, *flags) == ["loads", "refuses"]
    assert "so `global_compression_ratio` in" in next(out.glob("*urnish*.md")).read_text()
    with pytest.raises(ValueError, match="vLLM only: transformers would misread this"):
        transformers.AutoModelForCausalLM.from_pretrained(out)
    assert compress(source, tmp_path / "bare", *flags, "--runtime", "none")[1] == "misreads"


def test_a_guard_against_vllm_leaves_transformers_alone(out, tmp_path):
    source = saved(tiny_of("qwen2_moe"), tmp_path / "source")
    targets = ["re:.*(shared_expert_gate|[qkvo]_proj)$"]  # vLLM builds that gate dense.
    recipe = recipe_text(QuantizationModifier={"scheme": "W8A16", "targets": targets})
    assert compress(source, out, "--recipe", recipe, "--runtime=transformers") == [
        "refuses",
        "loads",
    ]
    assert "vLLM would misread" in config_of(out)["quantization_config"]["transform_config"]
    peers.assert_same_logits(out, ROWS, tmp_path)


@pytest.mark.parametrize("ignored", [r"re:.*experts\.1\.", "re:.*experts.*down_proj"])
def test_no_runtime_is_promised_a_block_of_partly_dense_experts(ignored, out, tmp_path):
    source = saved(tiny_of("qwen3_moe"), tmp_path / "source")
    flags = ["--scheme", "W4A16", "--ignore", ignored]
    for runtime in ([], ["--runtime=vllm"], ["--runtime=transformers"]):
        assert_refused("compress", source, "-o", out, *flags, *runtime, naming=["--runtime none"])
    assert compress(source, out, *flags, "--runtime=none") == ["misreads", "misreads"]


def test_small_layers_that_are_not_whole_blocks_stay_dense(out, tmp_path):
    heads = {"linear_key_head_dim": 128, "linear_value_head_dim": 128, "head_dim": 128}
    model = tiny_of("qwen3_5_text", **heads, hidden_size=256, intermediate_size=256)
    said = compress(saved(model, tmp_path / "source"), out, "--scheme", "FP8_BLOCK")
    assert said == ["loads", "loads"]
    scaled = {name.split(".")[-2] for name in tensors_of(out) if name.endswith("weight_scale")}
    assert {"in_proj_qkv", "in_proj_z"} <= scaled
    assert not {"in_proj_a", "in_proj_b"} & scaled


@pytest.mark.parametrize("method", ["search", "refine"])
def test_fused_layers_share_a_static_fp8_scale_so_that_vllm_rounds_none_again(
    method, tiny, ids, out
):
    burnish("compress", tiny, "-o", out, "--scheme", "FP8", "--method", method, "--dataset", ids)
    for fused in (r"0\.self_attn\.[qkv]_proj", r"1\.mlp\.(gate|up)_proj"):
        scales = [x for name, x in tensors_of(out).items() if re.search(f"{fused}.weight_", name)]
        assert len(scales) > 1
        assert len(torch.cat(scales).unique()) == 1


def test_only_vllm_needs_the_layers_that_it_fuses_to_be_alike(out, tmp_path):
    sizes = {"hidden_size": 128, "num_attention_heads": 4, "intermediate_size": 128}
    config = transformers.BertConfig(vocab_size=260, num_hidden_layers=2, **sizes)
    source = saved(transformers.BertModel(config).half(), tmp_path / "source")
    flags = ["--scheme", "W4A16", "--ignore", "re:.*query"]
    assert_refused("compress", source, "-o", out, *flags, naming=["--runtime transformers"])
    result = burnish_json("compress", source, "-o", out, *flags, "--runtime=transformers")
    assert statuses(result) == ["refuses", "loads"]
    assert "encoder.layer.0.attention.self.key.weight_packed" in tensors_of(out)

    flags = ["--scheme", "W4A16", "--method", "rtn", "--ignore", "re:.*attention"]
    burnish("compress", source, "-o", tmp_path / "mlp", *flags)
    result = burnish_json("convert", tmp_path / "mlp", "-o", tmp_path / "awq", "--to", "awq")
    assert statuses(result)[0] == "unknown"  # vLLM has its own name for the dense attention.


def test_layers_that_a_runtime_cannot_quantize_stay_dense(out, tmp_path):
    source = saved(tiny_of("bloom"), tmp_path / "source")
    result = burnish_json("compress", source, "-o", out, "--scheme", "W4A16")
    assert statuses(result) == ["loads", "loads"]
    assert any("query_key_value" in each and "25.0%" in each for each in result["warnings"])
    assert "transformer.h.0.self_attention.query_key_value.weight" in tensors_of(out)
    peers.assert_same_logits(out, ROWS, tmp_path)
    flags = ["--scheme", "W4A16", "--runtime", "transformers"]
    assert compress(source, tmp_path / "all", *flags) == ["refuses", "loads"]


@pytest.mark.parametrize("method", ["rtn", "awq", "refine"])
def test_dense_experts_beside_packed_layers_load_in_transformers(method, ids, out, tmp_path):
    source = saved(tiny_of("qwen3_moe"), tmp_path / "source")
    flags = ["--scheme", "W4A16", "--method", method, "--dataset", ids, "--max-kl", "inf"]
    assert compress(source, out, *flags, "--ignore", r"re:.*\.0\.mlp") == ["loads", "loads"]
    peers.assert_same_logits(out, ROWS, tmp_path)
    assert shapes_of(dense_copy(out)) == shapes_of(source)


@pytest.mark.parametrize(("method", "ranks"), [("rtn", 1), ("rtn", 3), ("refine", 1), ("gptq", 2)])
def test_joined_experts_hold_the_same_layers(method, ranks, ids, out, tmp_path):
    source = saved(tiny_of("gpt_oss"), tmp_path / "source")
    flags = ["--scheme", "W4A16", "--group-size", 32, "--method", method, "--tp", ranks]
    flags += ["--dataset", ids, "--max-kl", "inf"]
    assert compress(source, out, *flags)[0] == "loads"
    assert compress(source, tmp_path / "apart", *flags, "--runtime", "none")[0] == "misreads"
    joined, apart = tensors_of(out), tensors_of(tmp_path / "apart")
    expert = "model.layers.1.mlp.experts.5"
    for suffix in ("weight_packed", "weight_scale", "bias"):
        rows = joined[f"{expert}.w13_{suffix}"]
        assert torch.equal(rows[0::2], apart[f"{expert}.gate_proj.{suffix}"])
        assert torch.equal(rows[1::2], apart[f"{expert}.up_proj.{suffix}"])
    dense = dense_copy(out)
    assert shapes_of(dense) == shapes_of(source)
    peers.assert_same_logits(out, ROWS, tmp_path, peers.load(dense))

    # The first release wrote the experts apart, and a repair joins them.
    result = burnish_json("check", tmp_path / "apart", "--fix", "-o", tmp_path / "mended")
    assert "vllm-misreads" in [finding["code"] for finding in result["findings"]]
    peers.assert_same_tensors(tensors_of(tmp_path / "mended"), joined)


def test_a_dense_copy_has_the_published_layout_even_without_a_record(out, tmp_path):
    source = saved(tiny_of("granitemoe", **GRANITE), tmp_path / "source")
    burnish("compress", source, "-o", out, "--scheme", "W8A16")
    section = config_of(out)["quantization_config"]
    edit_config(out, quantization_config=section | {"source_experts": {"stacks": ["../x"]}})
    flags = ["-o", tmp_path / "dense", "--to", "dense"]
    assert_refused("convert", out, *flags, naming=["source_experts.stacks"])
    edit_config(out, quantization_config=section | {"source_experts": None})
    expected = peers.logits_of(peers.load(source), ROWS[0])
    logits = peers.logits_of(peers.load(dense_copy(out)), ROWS[0])
    assert (logits - expected).norm() < 0.1 * expected.norm()


def test_check_finds_lists_that_a_renaming_breaks(out, tmp_path):
    source = saved(tiny_of("gpt_neox"), tmp_path / "source")
    recipe = recipe_text(QuantizationModifier={"scheme": "W4A16", "ignore": ["lm_head"]})
    assert compress(source, out, "--recipe", recipe) == ["loads", "loads"]
    assert "embed_out.weight" in tensors_of(out)
    section = config_of(out)["quantization_config"]
    edit_config(out, quantization_config=section | {"ignore": ["embed_out"]})
    result = burnish_json("check", out, "--fix", "-o", tmp_path / "mended")
    assert statuses(result)[1] == "misreads"
    assert statuses(result["repaired"]) == ["loads", "loads"]


def test_mtp_blocks_and_unknown_tensors_stay_dense_and_are_named(out, tmp_path):
    tensors = {f"model.layers.{i}.mlp.up_proj.weight": torch.randn(128, 128) for i in range(3)}
    tensors["model.layers.0.mlp.table"] = torch.randn(4, 128, 128)
    config = {"model_type": "next_year", "num_hidden_layers": 2, "num_nextn_predict_layers": 1}
    write_checkpoint(tmp_path / "source", tensors, **config)
    result = burnish_json("compress", tmp_path / "source", "-o", out, "--scheme", "W4A16")
    assert result["quantized_layers"] == 2
    assert any(each.startswith("57% of the model stays dense") for each in result["warnings"])
    assert "model.layers.2.mlp.up_proj.weight" in tensors_of(out)
