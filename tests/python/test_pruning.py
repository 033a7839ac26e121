"""One-shot pruning, against llm-compressor 0.13 on the same tokens or against mathematics."""

import json
import re

import peers
import pytest
import torch
from peers import is_two_of_four, linear_weights, recipe_text, zeros_in
from product import assert_refused, burnish, burnish_json, older_peer, write_checkpoint

SPARED = {"targets": ["Linear"], "ignore": ["re:.*lm_head"]}


def test_sparsegpt_and_wanda_prune_as_llm_compressor_does(tiny, ids, tmp_path):
    recipes = [
        recipe_text(**{modifier: {"sparsity": 0.5, "mask_structure": structure, **SPARED}})
        for modifier in ("SparseGPTModifier", "WandaPruningModifier")
        for structure in ("0:0", "2:4")
    ]
    jobs = [word for i, recipe in enumerate(recipes) for word in (recipe, tmp_path / f"peer{i}")]
    older_peer("pruning", "prune", tiny, ids, *jobs)
    for i, recipe in enumerate(recipes):
        burnish(
            "compress",
            tiny,
            "-o",
            tmp_path / str(i),
            "--recipe",
            recipe,
            "--dataset",
            ids,
            "--eval-samples",
            0,
        )
        theirs = linear_weights(tmp_path / f"peer{i}")
        for name, weight in linear_weights(tmp_path / str(i)).items():
            assert zeros_in(weight) == 0.5
            # The peer removes one weight more in each slab, and later choices drift from there.
            share = 0.995 if ".layers.0." in name else 0.93
            assert ((weight == 0) == (theirs[name] == 0)).double().mean() > share, (i, name)
            if ".layers.0." in name:
                assert (weight - theirs[name]).norm() < 0.06 * weight.norm(), (i, name)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_magnitude_removes_the_smallest_along_the_inputs_and_writes_plus_zero(
    family, out, tmp_path
):
    model = peers.tiny_model(family).bfloat16()
    model.save_pretrained(tmp_path / "dense")
    command = ["compress", tmp_path / "dense", "-o", out, "--prune", "magnitude", "--overwrite"]
    source = peers.tensors_of(tmp_path / "dense")
    for sparsity in ("0.7", "2:4"):
        summary = burnish(*command, "--sparsity", sparsity, "--ignore", r"re:.*\.1\.mlp").stdout
        assert "--sparse-format" in summary
        assert "quantization_config" not in json.loads((out / "config.json").read_text())
        for name, weight in peers.tensors_of(out).items():
            if weight.ndim == 1 or not re.search(r"\.\d\.", name) or ".1.mlp" in name:
                assert torch.equal(weight, source[name])
                continue
            ours, dense = (x.T if family == "gpt2" else x for x in (weight, source[name]))
            groups = (-1, 4) if sparsity == "2:4" else (1, -1)
            ours, dense = ours.reshape(groups), dense.reshape(groups)
            assert zeros_in(ours) == pytest.approx(0.5 if sparsity == "2:4" else 0.7, abs=1e-4)
            assert torch.equal(ours, torch.where(ours != 0, dense, 0))
            assert not ours[ours == 0].signbit().any()
            least_kept = torch.where(ours != 0, dense.abs(), torch.inf).amin(1)
            assert (torch.where(ours == 0, dense.abs(), 0).amax(1) <= least_kept).all()
    peers.assert_same_logits(out, peers.random_rows([20]), tmp_path)


def test_any_architecture_is_pruned_by_magnitude(out, tmp_path):
    source = write_checkpoint(
        tmp_path / "x", {"layers.0.fc.weight": torch.randn(8, 8)}, model_type="x"
    )
    assert_refused("compress", source, "-o", out, "--sparsity", "2:4", naming=["magnitude"])
    burnish("compress", source, "-o", out, "--sparsity", "2:4", "--prune", "magnitude")
    assert is_two_of_four(peers.tensors_of(out)["layers.0.fc.weight"])


@pytest.mark.parametrize(
    "flags",
    [["W4A16_ASYM"], ["W8A8"], ["NVFP4A16"], ["W4A16", "--method", "awq"]],
    ids=str,
)
def test_zeros_outlive_quantization_in_one_job_or_two(flags, tiny, ids, out, tmp_path):
    data = ["--dataset", ids, "--eval-samples", 0]
    burnish("compress", tiny, "-o", tmp_path / "pruned", "--sparsity", "2:4", *data)
    burnish("compress", tmp_path / "pruned", "-o", tmp_path / "two", "--scheme", *flags, *data)
    result = burnish_json(
        "compress", tiny, "-o", out, "--sparsity", "2:4", "--scheme", *flags, *data
    )
    assert result["pruned_layers"] == 14
    peers.assert_same_tensors(peers.tensors_of(out), peers.tensors_of(tmp_path / "two"))
    model = peers.load(out)
    for name, pruned in linear_weights(tmp_path / "pruned").items():
        assert not model.get_parameter(name)[pruned == 0].any(), name


@pytest.mark.parametrize(
    ("sparsity", "targets", "expected"),
    [
        (
            [0.25, 0.75],
            ["model.layers.1", "model.layers.0"],
            lambda name: 0.75 if ".0." in name else 0.25,
        ),
        ([0.25, 0.75], [r"re:model.layers.\d+$"], lambda name: 0.25 if ".0." in name else 0.75),
        (
            [0.5, 0.25, 0.75],
            ["re:.*q_proj", "re:.*attn", "re:.*mlp"],
            lambda name: 0.5 if "q_" in name else 0.25 if "attn" in name else 0.75,
        ),
        ({"re:.*mlp": 0.5, "Linear": 0}, ["Linear"], lambda name: 0.5 if "mlp" in name else 0),
    ],
)
def test_layers_get_their_own_sparsities(sparsity, targets, expected, tiny, ids, out):
    recipe = recipe_text(WandaPruningModifier={"sparsity": sparsity, "targets": targets})
    burnish("compress", tiny, "-o", out, "--recipe", recipe, "--dataset", ids)
    for name, weight in linear_weights(out).items():
        assert zeros_in(weight) == expected(name), name


def test_owl_prunes_the_blocks_with_more_outliers_less(rows, ids, out, tmp_path):
    model = peers.tiny_model(num_hidden_layers=3)
    model.save_pretrained(tmp_path / "dense")
    owl = {"sparsity": 0.6, "sparsity_profile": "owl", "owl_m": 3, "owl_lmbda": 0.08}
    recipe = recipe_text(SparseGPTModifier=owl | SPARED)
    burnish(
        "compress",
        tmp_path / "dense",
        "-o",
        out,
        "--recipe",
        recipe,
        "--dataset",
        ids,
        "--eval-samples",
        0,
    )

    inputs = {m: [] for m in model.model.layers.modules() if isinstance(m, torch.nn.Linear)}
    for module, seen in inputs.items():
        module.register_forward_pre_hook(lambda _, x, seen=seen: seen.append(x[0][0]))
    for row in rows:
        peers.logits_of(model, row)
    shares = []
    for block in model.model.layers:
        linears = [m for m in block.modules() if m in inputs]
        scores = torch.cat(
            [(m.weight.abs() * torch.cat(inputs[m]).norm(dim=0)).flatten() for m in linears]
        )
        shares.append((scores > 3 * scores.mean()).double().mean())
    shares = torch.stack(shares)
    expected = 0.6 - 0.16 * (shares - shares.mean()) / (shares.max() - shares.min())
    for name, weight in linear_weights(out).items():
        assert zeros_in(weight) == pytest.approx(expected[int(name.split(".")[2])].item(), abs=1e-3)


def test_a_recipe_that_reaches_a_tied_head_unties_it_and_says_so(ids, out, tmp_path):
    peers.tiny_model(tie_word_embeddings=True).save_pretrained(tmp_path / "tied")
    recipe = recipe_text(SparseGPTModifier={"mask_structure": "2:4"})
    result = burnish_json(
        "compress", tmp_path / "tied", "-o", out, "--recipe", recipe, "--dataset", ids
    )
    assert "unties" in result["warnings"][0]
    model = peers.load(out)
    assert is_two_of_four(model.lm_head.weight)
    assert zeros_in(model.model.embed_tokens.weight) == 0


def test_autoround_beats_rounding_and_keeps_zeros(tiny, ids, out, tmp_path):
    def kl(source, **modifiers):
        options = ["--recipe", recipe_text(**modifiers), "--dataset", ids, "--overwrite"]
        burnish("compress", source, "-o", out, *options, "--eval-samples", 0)
        return burnish_json("eval", out, "--reference", source, "--dataset", ids)["kl"]

    for scheme in ("W4A16", "W4A16_ASYM", "NVFP4A16"):
        fields = {"scheme": scheme, "ignore": ["lm_head"]}
        assert kl(tiny, QuantizationModifier=fields) > 1.5 * kl(
            tiny, AutoRoundModifier=fields | {"iters": 40}
        )
        peers.assert_same_logits(out, peers.random_rows([20]), tmp_path)
    burnish(
        "compress", tiny, "-o", tmp_path / "pruned", "--sparsity", "2:4", "--prune", "magnitude"
    )
    kl(tmp_path / "pruned", AutoRoundModifier={"scheme": "W8A16", "iters": 5, "lr": 1, **SPARED})
    assert all(
        is_two_of_four(p)
        for n, p in peers.load(out).named_parameters()
        if n.endswith("proj.weight")
    )


def test_autoround_that_goes_astray_keeps_its_start_and_says_so(tiny, ids, out):
    recipe = recipe_text(AutoRoundModifier={"scheme": "W4A16", "iters": 1, "lr": 1, **SPARED})
    flags = ["compress", tiny, "-o", out, "--overwrite", "--dataset", ids]
    astray = burnish_json(*flags, "--recipe", recipe)
    assert "no better than rounding" in str(astray["warnings"])
    plain = burnish_json(*flags, "--scheme", "W4A16", "--method", "rtn")
    assert astray["evaluation"]["kl"] < 1.2 * plain["evaluation"]["kl"]


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        (["--sparsity", "50"], ["--sparsity", "between 0 and 1"]),
        (["--sparsity", "0,5"], ["--sparsity", "0,5"]),
        (["--sparsity", "4:2"], ["N below M"]),
        (["--sparsity", "2:5"], ["128 inputs", "groups of 5"]),
        (["--sparsity", "0.5", "--prune", "wnda"], ["nearest is wanda"]),
        (["--sparsity", "0.5", "--method", "gptq"], ["--method needs --scheme"]),
        (["--prune", "wanda", "--scheme", "FP8"], ["--prune needs --sparsity"]),
        (["--sparsity", "0.5", "--steps", 3], ["training stages"]),
        (["--recipe", recipe_text(WandaPruningModifier={})], ["`sparsity` is missing"]),
        (
            ["--recipe", recipe_text(WandaPruningModifier={"sparsity": [0.1] * 7})],
            ["line 4", "15 layers"],
        ),
        (
            ["--recipe", recipe_text(SparseGPTModifier={"sparsity": 0.5, "owl_m": 5})],
            ["sparsity_profile"],
        ),
        (
            ["--recipe", recipe_text(WandaPruningModifier={"sparsity": 0.5}, QuIPModifier={})],
            ["Move it before the pruning"],
        ),
    ],
)
def test_mistakes_are_refused_before_any_work(flags, naming, tiny, out):
    assert_refused("compress", tiny, "-o", out, *flags, naming=naming)
    assert not out.exists()
