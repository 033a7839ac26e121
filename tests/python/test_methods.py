"""`search`, `refine` and `distill` lose less than what they replace, in the same formats."""

import peers
import pytest
import torch
from awkward import awkward_model, massive_channel
from families import tiny_of
from peers import recipe_text, tensors_of
from product import assert_refused, burnish, burnish_json, files_of, write_ids
from safetensors.torch import load_file, save_file

import burnish as library

ROWS = peers.random_rows([96, 64] * 20)
UNSEEN = peers.random_rows([128] * 12, seed=1)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    path = write_ids(tmp_path_factory.mktemp("data") / "ids.jsonl", ROWS)
    return ["--dataset", path, "--samples", 32]


def judged(source, folder):
    return peers.scores(peers.load(folder), UNSEEN, peers.load(source))["kl"]


def compress(source, folder, *flags):
    return burnish_json("compress", source, "-o", folder, "--overwrite", *flags)


def loss_of(source, folder, *flags):
    return compress(source, folder, *flags)["evaluation"]["kl"]


@pytest.mark.parametrize(
    "scheme", ["W4A16", "W3A16", "W4A16_ASYM", "W8A8", "FP8_DYNAMIC", "NVFP4A16", "MXFP4A16"]
)
def test_search_is_the_default_and_transformers_decodes_nearer_weights(scheme, wide, out):
    def error_of(*flags):
        result = compress(wide["bfloat16"], out, "--scheme", scheme, *flags)
        decoded = peers.load(out).state_dict()
        dense = peers.linear_weights(wide["bfloat16"])
        return result["method"], sum((decoded[k] - w).square().sum() for k, w in dense.items())

    _, rounded = error_of("--method", "rtn")
    method, searched = error_of()
    assert method == "search"
    # A power of two leaves little to choose from, so MX gains less than a percent.
    assert searched < rounded * (1 if scheme == "MXFP4A16" else 0.98)
    burnish("check", out)


def test_search_takes_the_finer_mx_scale_where_that_clips_no_more(tiny, out, tmp_path):
    """At a scale of 1, FP4 has neither 0.25 nor 3.5. At a half it has the first, and ends at 3."""
    model = peers.load(tiny)
    row = model.model.layers[0].self_attn.o_proj.weight.data[0]
    row[:32] = torch.tensor([3.5] + [0.25] * 31)
    model.save_pretrained(tmp_path / "source")
    compress(tmp_path / "source", out, "--scheme", "MXFP4A16")
    decoded = peers.load(out).model.layers[0].self_attn.o_proj.weight[0]
    assert decoded[:32].tolist() == [3] + [0.25] * 31


def test_search_finds_the_nvfp4_scale_with_the_least_squared_error(tiny, out):
    name = "model.layers.0.self_attn.o_proj.weight"
    compress(tiny, out, "--scheme", "NVFP4A16")
    stored = tensors_of(out)
    groups = tensors_of(tiny)[name].abs().view(-1, 16) * stored[f"{name}_global_scale"]
    points = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])

    def errors(scales):
        return (groups[..., None] - scales.view(-1, 1, 1) * points).square().amin(-1).sum(-1)

    chosen = errors(stored[f"{name}_scale"].float())
    for factor in torch.linspace(0.8, 1.9, 40):
        other = (factor * groups.amax(-1) / 6).to(torch.float8_e4m3fn).float()
        assert (chosen <= 1.0001 * errors(other)).all()


def test_scales_are_negative_only_where_inputs_are_not_rounded(tiny, out):
    for scheme, signed in (("W4A16", True), ("W4A8", False)):
        compress(tiny, out, "--scheme", scheme)
        scales = [x for name, x in tensors_of(out).items() if name.endswith("weight_scale")]
        assert all(bool((x < 0).any()) == signed for x in scales)


def test_a_layer_whose_scales_lean_to_one_side_is_no_fault(tiny, out, tmp_path):
    model = peers.load(tiny)
    model.model.layers[0].self_attn.o_proj.weight.data[:, 3] = 2
    model.save_pretrained(tmp_path / "leaning")
    assert not compress(tmp_path / "leaning", out, "--scheme", "W4A16")["warnings"]
    assert (tensors_of(out)["model.layers.0.self_attn.o_proj.weight_scale"] < 0).all()
    burnish("check", out)


@pytest.mark.parametrize("scheme", ["W4A16", "NVFP4A16"])
def test_refine_and_distill_beat_gptq_as_transformers_judges(scheme, tiny, data, out):
    losses = {}
    for method in ("gptq", "refine", "distill"):
        compress(tiny, out, "--scheme", scheme, "--method", method, *data)
        burnish("check", out)
        losses[method] = judged(tiny, out)
    assert max(losses["refine"], losses["distill"]) < 0.85 * losses["gptq"]


def test_distill_moves_errors_to_where_the_head_does_not_look(tiny, data, out, tmp_path):
    model = peers.load(tiny)
    head = model.lm_head.weight.data
    head.copy_(head[:, :4] @ head[:4] / head[:4].norm(dim=1).mean())
    model.save_pretrained(source := tmp_path / "source")
    flags = ["--scheme", "W4A16", "--ignore", r"re:(?!.*1\.mlp\.down).*_proj", *data, "--method"]
    assert loss_of(source, out, *flags, "distill") < 0.5 * loss_of(source, out, *flags, "refine")


@pytest.mark.parametrize("modifier", ["SearchModifier", "RefineModifier"])
def test_blocks_of_one_row_are_searched_only_if_they_are_whole(modifier, tiny, data, out):
    def recipe(name, width):
        weights = {"type": "float", "strategy": "block", "block_structure": [1, width]}
        group = {"targets": ["Linear"], "weights": weights}
        return ["--recipe", recipe_text(**{name: {"config_groups": {"a": group}}})]

    rounded = loss_of(tiny, out, *recipe("QuantizationModifier", 64), *data)
    assert loss_of(tiny, out, *recipe(modifier, 64), *data) < rounded
    for width in (96, 512):
        naming = ["128 input columns", f"{width}", "ignore"]
        assert_refused("compress", tiny, "--dry-run", *recipe(modifier, width), naming=naming)


def test_distill_says_where_it_adds_nothing(tiny):
    flags = ["compress", tiny, "--dry-run", "--method", "distill", "--scheme"]
    assert "channels share a scale" in burnish(*flags, "FP8").stderr
    assert burnish_json(*flags, "FP8")["method"] == "refine"
    assert "channels share a scale" not in burnish(*flags, "FP8_DYNAMIC").stderr


@pytest.mark.parametrize("sparsity", ["2:4", "0.6"])
def test_refine_prunes_better_than_sparsegpt_and_quantizing_keeps_that(sparsity, tiny, data, out):
    compress(tiny, out, "--sparsity", sparsity, *data)
    swept = judged(tiny, out)
    compress(tiny, out, "--sparsity", sparsity, "--prune", "refine", *data)
    assert judged(tiny, out) < 0.9 * swept
    zeros = {name: weight == 0 for name, weight in peers.linear_weights(out).items()}
    assert all(
        mask.float().mean() >= (0.6 if sparsity == "0.6" else 0.5) for mask in zeros.values()
    )
    compress(tiny, out, "--sparsity", sparsity, "--prune", "refine", "--scheme", "W4A16", *data)
    decoded = peers.load(out).state_dict()
    assert not any(decoded[name][mask].any() for name, mask in zeros.items())


def test_a_massive_activation_that_only_the_quantized_model_has_ruins_nothing(out, tmp_path):
    """One rare token opens a neuron whose value cancels exactly, but not once it is rounded."""
    model, rare = peers.tiny_model(hidden_act="relu"), peers.BOS
    table, first = model.model.embed_tokens.weight.data, model.model.layers[0]
    first.self_attn.o_proj.weight.data.zero_()
    table[:, 0], table[rare, 0] = -0.1, 0.1
    x = first.post_attention_layernorm(table[rare]).detach()
    gate, up = first.mlp.gate_proj.weight.data[0], first.mlp.up_proj.weight.data[0]
    gate.zero_()[0] = x[0].sign()
    up -= x * (up @ x) / (x @ x)
    first.mlp.down_proj.weight.data[7, 0] = 1e5
    model.save_pretrained(source := tmp_path / "source")
    rows = write_ids(tmp_path / "ids.jsonl", [[*row, rare] for row in ROWS])
    flags = ["--scheme", "W4A16", "--dataset", rows, "--samples", len(ROWS), "--eval-samples", 0]
    flags += ["--ignore", "model.layers.0.mlp.down_proj", "--method"]
    losses = {}
    for method in ("search", "refine"):
        compress(source, out, *flags, method)
        losses[method] = judged(source, out)
    assert losses["refine"] < losses["search"], losses


# Parallel halves, norms after each, fused and transposed layers, latent attention, experts.
@pytest.mark.parametrize(
    "family", ["gpt_neox", "gemma2", "gpt2", "deepseek_v3", "qwen2_moe", "gpt_oss", "qwen3_next"]
)
def test_they_gain_on_every_kind_of_block(family, data, out, tmp_path):
    tiny_of(family).save_pretrained(source := tmp_path / "source")
    flags = ["--scheme", "W3A16", "--group-size", 32, *data, "--method"]
    swept = loss_of(source, out, *flags, "gptq")
    assert loss_of(source, out, *flags, "refine") < 0.9 * swept
    routed = ["--expert-tokens", "routed"] if family == "qwen2_moe" else []
    assert loss_of(source, out, *flags, "distill", *routed) < 0.9 * swept


def test_a_column_that_no_token_reaches_keeps_its_weights(tiny, data, out, tmp_path):
    model = peers.load(tiny)
    model.model.layers[0].input_layernorm.weight.data[5] = 0
    model.save_pretrained(tmp_path / "dead")
    compress(tmp_path / "dead", out, "--scheme", "W8A16", *data)
    before, after = (m.model.layers[0].self_attn.q_proj.weight for m in (model, peers.load(out)))
    torch.testing.assert_close(after[:, 5], before[:, 5], rtol=0, atol=0.01)


def test_fine_layers_are_equalized_only_beside_coarse_ones(data, out, tmp_path):
    awkward_model("llama", massive_channel).save_pretrained(source := tmp_path / "source")
    name = "model.layers.0.post_attention_layernorm.weight"
    compress(source, out, "--scheme", "W8A16", *data)
    assert torch.equal(tensors_of(out)[name], tensors_of(source)[name])
    compress(source, out, "--scheme", "W8A16", "--layer-scheme", "re:.*self_attn=W4A16", *data)
    assert not torch.equal(tensors_of(out)[name], tensors_of(source)[name])


def test_equalizing_spares_the_neighbours_of_an_outlier(tiny, data, out, tmp_path):
    """The same function, with one input 1,000 times smaller and its weights that much larger."""
    peers.load(tiny).save_pretrained(source := tmp_path / "source")
    tensors = load_file(source / "model.safetensors")
    tensors["model.layers.0.post_attention_layernorm.weight"][7] /= 1000
    for name in ("gate", "up"):
        tensors[f"model.layers.0.mlp.{name}_proj.weight"][:, 7] *= 1000
    save_file(tensors, source / "model.safetensors", {"format": "pt"})
    compress(source, out, "--scheme", "W4A16", *data)
    gain = tensors_of(out)["model.layers.0.post_attention_layernorm.weight"]
    assert gain[7] / tensors["model.layers.0.post_attention_layernorm.weight"][7] > 3


@pytest.mark.parametrize("method", ["search", "refine", "distill"])
def test_flags_recipes_python_and_threads_give_the_same_bytes(method, tiny, data, out, tmp_path):
    named = [] if method == "refine" else ["--method", method]
    assert compress(tiny, out, "--scheme", "NVFP4", *named, *data)["method"] == method
    compress(tiny, tmp_path / "again", "--recipe", out / "recipe.yaml", *data, "--threads", 1)
    assert files_of(tmp_path / "again") == files_of(out)
    modifier = getattr(library, f"{method.title()}Modifier")(scheme="NVFP4", ignore=["lm_head"])
    options = {"dataset": data[1], "num_calibration_samples": 32, "quiet": True}
    library.oneshot(tiny, recipe=modifier, output_dir=tmp_path / "python", **options)
    peers.assert_same_tensors(tensors_of(tmp_path / "python"), tensors_of(out))


@pytest.mark.parametrize("way", [["--tp", 3], ["--device", "emulated"]])
def test_ranks_and_the_gpus_kernels_lose_as_little(way, tiny, out, tmp_path, unseen_kl):
    few = write_ids(tmp_path / "few.jsonl", ROWS[:10])
    arguments = ["compress", tiny, "-o", out, "--overwrite", "--scheme", "W4A16", "--dataset", few]
    arguments += ["--samples", 6, "--eval-samples", 0, "--method", "distill"]
    alone = burnish_json(*arguments, device="cpu")
    expected = unseen_kl(out)
    device, flags = (way[1], []) if way[0] == "--device" else ("cpu", way)
    other = burnish_json(*arguments, *flags, device=device)
    assert other["weight_error"] == pytest.approx(alone["weight_error"], rel=0.05)
    assert unseen_kl(out) == pytest.approx(expected, rel=0.03)


def test_a_recipe_may_mix_them_with_gptq_and_rotations_but_not_autoround(tiny, data, out):
    mlp = {"scheme": "W4A16", "targets": ["re:.*mlp"]}
    rest = {"scheme": "W4A16", "targets": ["re:.*self_attn", "lm_head"]}
    turned = {"SpinQuantModifier": {"rotations": ["R1", "R2"]}}
    swept = recipe_text(**turned, GPTQModifier=mlp | {"targets": ["Linear"]})
    mixed = recipe_text(**turned, GPTQModifier=mlp, DistillModifier=rest)
    assert loss_of(tiny, out, "--recipe", mixed, *data) < loss_of(
        tiny, out, "--recipe", swept, *data
    )
    recipe = recipe_text(AutoRoundModifier=mlp, RefineModifier=rest)
    assert_refused(
        "compress", tiny, "--dry-run", "--recipe", recipe, naming=["AutoRound", "refine"]
    )
