"""--fit keeps to a size, and spends it where it counts."""

import json
import re

import peers
import pytest
from families import tiny_of
from product import assert_refused, burnish, burnish_json, write_ids

from burnish import InputError, oneshot


def bits_of(result):
    return {
        module["name"]: int(re.search(r"int(\d)", module["encoding"])[1])
        for module in result["modules"]
        if module["encoding"] != "dense"
    }


def fitted(source, out, *flags):
    burnish("compress", source, "-o", out, "--overwrite", *flags)
    return json.loads((out / "burnish-report.json").read_text())


def size_of(folder):
    return sum(path.stat().st_size for path in folder.glob("*.safetensors"))


def test_it_fills_the_size_and_its_recipe_gives_the_same_bytes(tiny, ids, rows, out, tmp_path):
    burnish("compress", tiny, "-o", out, "--scheme", "W4A16")
    limit = size_of(out) + 20_000
    result = fitted(tiny, out, "--fit", limit, "--dataset", ids, "--gpu", "A100")
    # The least step is one bit for each weight of the smallest layer.
    assert limit - 128 * 128 // 8 - 64 < size_of(out) <= limit
    assert len(set(bits_of(result).values())) > 1
    assert result["method"] == "distill"
    burnish("check", out, "--gpu", "A100")
    peers.assert_same_logits(out, rows[:1], tmp_path)
    again = ["--recipe", out / "recipe.yaml", "--dataset", ids]
    burnish("compress", tiny, "-o", tmp_path / "again", *again)
    peers.assert_same_tensors(peers.tensors_of(tmp_path / "again"), peers.tensors_of(out))


@pytest.mark.parametrize("ranks", [1, 2])
def test_layers_that_hardly_count_give_their_bits_to_the_others(ranks, tiny, ids, out, tmp_path):
    model = peers.load(tiny)
    model.model.layers[1].mlp.down_proj.weight.data /= 100
    model.save_pretrained(source := tmp_path / "source")
    result = fitted(source, out, "--fit", "4.26 Bits", "--dataset", ids, "--tp", ranks)
    assert result["bits_per_weight"] <= 4.26
    for name, bits in bits_of(result).items():
        assert bits == 2 if name.startswith("model.layers.1.mlp") else bits >= 4
    even = fitted(source, out, "--scheme", "W4A16", "--dataset", ids, "--method", "distill")
    assert result["evaluation"]["kl"] < 0.5 * even["evaluation"]["kl"]


def test_a_blocks_experts_share_one_of_the_listed_schemes(ids, out, tmp_path):
    tiny_of("qwen3_moe").save_pretrained(source := tmp_path / "source")
    flags = ["--scheme", "w4a16, W8A16", "--method", "search", "--ignore", "re:.*1.self_attn"]
    bits = bits_of(fitted(source, out, "--fit", "6.9bits", "--dataset", ids, *flags))
    assert set(bits.values()) == {4, 8}
    assert not [name for name in bits if "1.self_attn" in name]
    for block in range(2):
        assert len({each for name, each in bits.items() if f"{block}.mlp.experts" in name}) == 1
    burnish("check", out, "--gpu", "H100")


def test_experts_that_are_ignored_stay_dense(ids, out, tmp_path):
    tiny_of("qwen3_moe").save_pretrained(source := tmp_path / "source")
    flags = ["--method", "search", "--ignore", "re:.*experts.*down_proj", "--runtime", "none"]
    result = fitted(source, out, "--fit", "4.5bits", "--dataset", ids, *flags)
    experts = {name.split(".")[-1] for name in bits_of(result) if ".experts." in name}
    assert experts == {"gate_proj", "up_proj"}


def test_ignoring_part_of_a_fused_set_names_the_flags_that_were_given(tiny):
    flags = ["--fit", "4bits", "--ignore", "re:.*k_proj", "--dry-run"]
    assert_refused("compress", tiny, *flags, naming=["--fit gives", "--ignore leaves out"])


def test_a_dry_run_shows_the_widest_scheme_that_fits_as_its_flag_would(tiny):
    fit, flag = (
        burnish("compress", tiny, "--dry-run", *flags).stdout
        for flags in (["--fit", "5-bit"], ["--scheme", "W4A16"])
    )
    assert "int4" in fit
    assert fit.count("\n") <= flag.count("\n") + 1


def test_a_size_out_of_reach_is_refused_with_ones_that_work(tiny, out):
    refusal = burnish("compress", tiny, "-o", out, "--fit", "1.5bits", check=False)
    assert refusal.returncode == 2
    assert not out.exists()
    size, bits = re.search(r"smallest that can is (\S+), or (\S+):", refusal.stderr).groups()
    for limit in (size, bits):
        plan = burnish_json("compress", tiny, "--fit", limit, "--dry-run")
        assert set(bits_of(plan).values()) == {2}
    less = f"{float(bits.removesuffix('bits')) - 0.002}bits"
    assert_refused("compress", tiny, "--fit", less, "--dry-run", naming=["cannot be reached"])


def test_rows_that_predict_nothing_are_refused(tiny, out, tmp_path):
    rows = write_ids(tmp_path / "single.jsonl", [[token] for token in range(3, 30)])
    # Burnish's own methods would add rows of random tokens.
    flags = ["--fit", "1GB", "--method", "gptq", "--dataset", rows, "--eval-samples", 0]
    assert_refused("compress", tiny, "-o", out, *flags, naming=["two tokens"])
    assert not out.exists()


def test_python_fits_as_the_flag_does(tiny, ids, out):
    burnish("compress", tiny, "-o", out, "--fit", "4.25bits", "--dataset", ids, "--samples", 8)
    data = {"dataset": ids, "num_calibration_samples": 8}
    result = oneshot(tiny, fit="4.25bits", **data)
    peers.assert_same_tensors(peers.tensors_of(result.folder), peers.tensors_of(out))
    with pytest.raises(InputError, match="cannot be combined with fit"):
        oneshot(tiny, fit="4.25bits", recipe=out / "recipe.yaml", **data)
    with pytest.raises(InputError, match="recipe"):
        oneshot(tiny, **data)


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        (["4.5"], "4.25bits"),
        (["4b"], "4.25bits"),
        (["4,5bits"], "4.25bits"),
        (["nanbits"], "4.25bits"),
        (["4 gigs"], "--fit"),
        (["4bits", "--scheme", "W4A16"], "two or more"),
        (["4bits", "--scheme", "W4A16,W8A8"], "quantizes activations"),
        (["4bits", "--recipe", "recipe.yaml"], "--recipe"),
        (["4bits", "--sparsity", "2:4"], "Prune in a run of its own"),
    ],
)
def test_bad_flags_are_refused_before_the_model_is_opened(flags, naming, out):
    assert_refused("compress", "no/such/model", "-o", out, "--fit", *flags, naming=[naming])
