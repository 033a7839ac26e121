"""Mixtures of experts, against transformers' own routing."""

import json

import peers
import pytest
import torch
from families import tiny_of
from peers import is_two_of_four, recipe_text, tensors_of
from product import assert_refused, burnish, burnish_json, write_checkpoint, write_ids
from safetensors.torch import save_file

ROWS = peers.random_rows([30, 9])
WHOLE = ["--samples", 28, "--eval-samples", 0]


def save_stacked(model, folder):
    """As transformers 5 holds them."""
    model.config.save_pretrained(folder)
    save_file(model.state_dict(), folder / "model.safetensors")
    return folder


def observe(model, rows):
    """For the first block: the tokens of each expert, and the sum of weight times |output|."""
    experts = model.model.layers[0].mlp.experts
    calls = []
    hook = experts.register_forward_pre_hook(lambda _, arguments: calls.append(arguments))
    for row in rows:
        peers.logits_of(model, row)
    hook.remove()
    x, chosen, weights = (torch.cat(part) for part in zip(*calls, strict=True))
    counts = chosen.flatten().bincount(minlength=experts.gate_up_proj.shape[0])
    norms = [
        experts(x, chosen[:, [slot]], weights[:, [slot]]).detach().norm(dim=1)
        for slot in range(chosen.shape[1])
    ]
    return counts, chosen.T.flatten().bincount(torch.cat(norms), minlength=len(counts))


@pytest.mark.parametrize("family", ["mixtral", "qwen3_moe"])
def test_stacked_and_separate_experts_run_and_compress_alike(family, ids, tmp_path):
    model = tiny_of(family)
    model.save_pretrained(tmp_path / "separate")
    peers.assert_same_logits(save_stacked(model, tmp_path / "stacked"), ROWS, tmp_path, model)
    results = []
    for name in ("separate", "stacked"):
        flags = ["-o", tmp_path / f"{name}-out", "--scheme", "W4A16", "--dataset", ids]
        results.append(burnish_json("compress", tmp_path / name, *flags)["evaluation"])
    assert results[0] == results[1]
    modules = [
        {name.rpartition(".")[0] for name in tensors_of(tmp_path / folder)}
        for folder in ("separate", "separate-out")
    ]
    assert modules[0] == modules[1]


@pytest.mark.parametrize("tokens", ["all", "routed"])
def test_tokens_are_counted_and_gptq_beats_rounding(tokens, rows, ids, out, tmp_path):
    model = tiny_of("qwen3_moe")
    model.save_pretrained(tmp_path / "source")
    command = ["compress", tmp_path / "source", "-o", out, "--scheme", "W3A16", "--overwrite"]
    judge = ["eval", out, "--reference", tmp_path / "source", "--dataset", ids, "--samples", 28]
    result = burnish_json(
        *command, "--dataset", ids, *WHOLE, "--expert-tokens", tokens, "--method", "gptq"
    )
    counts = result["expert_tokens"]["model.layers.0.mlp.experts"]
    assert counts == observe(model, rows)[0].tolist()
    solved = burnish_json(*judge)["kl"]
    burnish(*command, "--method", "rtn")
    assert solved < 0.9 * burnish_json(*judge)["kl"]


def test_transformers_reads_experts_in_a_scheme_of_their_own(out, tmp_path):
    tiny_of("qwen3_moe").save_pretrained(tmp_path / "source")
    command = ["compress", tmp_path / "source", "-o", out, "--overwrite", "--scheme", "W4A16"]
    for selector in ("re:.*self_attn", "re:.*experts"):
        assert not burnish_json(*command, "--layer-scheme", f"{selector}=W8A16")["warnings"]
        peers.assert_same_logits(out, ROWS, tmp_path)
    result = burnish_json(*command, "--layer-scheme", r"re:.*\.1\.mlp=W8A16")
    assert "all experts with one scheme" in str(result["warnings"])


def test_an_expert_with_no_tokens_is_rounded_and_reported(out, tmp_path):
    model = tiny_of("qwen3_moe")
    # Two of the first four logits are positive for any token, so the last two experts get none.
    router = model.model.layers[0].mlp.gate.weight.data
    router[2:4], router[4:] = -router[:2], 0
    model.save_pretrained(tmp_path / "source")
    command = ["compress", tmp_path / "source", "-o", out, "--expert-tokens", "routed"]
    command += ["--dataset", write_ids(tmp_path / "ids.jsonl", [[1, 1]]), "--eval-samples", 0]
    assert_refused(*command, "--scheme", "FP8", naming=["--expert-tokens all"])
    result = burnish_json(*command, "--scheme", "W4A16")
    idle = result["expert_tokens"]["model.layers.0.mlp.experts"].index(0)
    module = f"model.layers.0.mlp.experts.{idle}.down_proj"
    assert f"No calibration token reached {module}" in str(result["warnings"])
    burnish("compress", tmp_path / "source", "-o", tmp_path / "rtn", "--scheme", "W4A16")
    name = f"{module}.weight_packed"
    assert torch.equal(tensors_of(out)[name], tensors_of(tmp_path / "rtn")[name])


@pytest.mark.parametrize("family", ["gpt_oss", "qwen3_moe"])
@pytest.mark.parametrize("modifier", ["SmoothQuantModifier", "SpinQuantModifier"])
def test_edits_keep_routers_correct_and_stacks_whole(family, modifier, ids, out, tmp_path):
    model = tiny_of(family)
    source = save_stacked(model, tmp_path / "source")
    burnish(
        "compress", source, "-o", out, "--recipe", recipe_text(**{modifier: {}}), "--dataset", ids
    )
    before, after = tensors_of(source), tensors_of(out)
    assert before.keys() == after.keys()
    router = next(name for name in before if name.endswith(("gate.weight", "router.weight")))
    assert not torch.allclose(before[router], after[router])
    peers.assert_same_logits(out, ROWS, tmp_path, model)


def test_stacks_are_pruned_and_trained_in_place(ids, out, tmp_path):
    source = save_stacked(tiny_of("gpt_oss"), tmp_path / "source")
    burnish("compress", source, "-o", tmp_path / "pruned", "--sparsity", "2:4", "--dataset", ids)
    flags = ["--dataset", ids, "--steps", 2, "--config", "{sparsity: {init_method: from_zeros}}"]
    burnish("train", tmp_path / "pruned", "-o", out, *flags)
    tensors = tensors_of(out)
    assert tensors.keys() == tensors_of(source).keys()
    assert all(is_two_of_four(x.transpose(1, 2)) for x in tensors.values() if x.ndim == 3)
    peers.assert_same_logits(out, ROWS, tmp_path)
    assert (
        burnish_json("diff", out, f"{out}.training-state/checkpoint-2", "--decoded", check=False)[
            "tensors"
        ]
        == []
    )
    flags = ["--sparsity", "0.5", "--ignore", r"re:.*experts\.1\."]
    assert_refused("compress", source, "-o", tmp_path / "no", *flags, naming=["all of a stack"])


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--scheme", "W4A16", "--samples", 12], "routed"),  # 12 * 64 * 2 / 6 = 2 * 128.
        (["--scheme", "W4A16", "--samples", 11], "all"),
        (["--scheme", "FP8", "--samples", 12], "all"),
        (["--scheme", "W4A16", "--samples", 12, "--method", "gptq"], "all"),
    ],
    ids=str,
)
def test_by_default_refine_calibrates_experts_on_their_own_tokens(flags, expected, out, tmp_path):
    tiny_of("qwen3_moe").save_pretrained(tmp_path / "source")
    rows = write_ids(tmp_path / "rows.jsonl", peers.random_rows([64] * 24))
    command = ["compress", tmp_path / "source", "--dataset", rows, *flags]
    burnish(*command, "-o", out)
    burnish(*command, "-o", tmp_path / "stated", "--expert-tokens", expected)
    peers.assert_same_tensors(tensors_of(out), tensors_of(tmp_path / "stated"))


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss", "deepseek_v3"])
def test_reap_drops_the_least_salient_experts(family, rows, ids, out, tmp_path):
    model = tiny_of(family, **({"first_k_dense_replace": 0} if family == "deepseek_v3" else {}))
    model.save_pretrained(tmp_path / "source")
    recipe = recipe_text(REAPPruningModifier={"sparsity": 0.34, "report_path": "/a/reap.json"})
    burnish(
        "compress", tmp_path / "source", "-o", out, "--recipe", recipe, "--dataset", ids, *WHOLE
    )
    counts, sums = observe(model, rows)
    saliency = sums / counts.clamp(min=1)
    report = json.loads((out / "reap.json").read_text())["model.layers.0.mlp.experts"]
    assert report["saliency"] == pytest.approx(saliency.tolist(), 1e-3)
    groups = saliency.view(3 if family == "deepseek_v3" else 1, -1)
    kept = (groups >= groups.topk(3 if family == "deepseek_v3" else 4).values[:, -1:]).flatten()
    assert report["kept"] == kept.nonzero().flatten().tolist()
    smaller = peers.load(out)
    for name, whole in model.model.layers[0].mlp.state_dict().items():
        own = smaller.model.layers[0].mlp.state_dict()[name]
        assert torch.equal(own, whole if "shared" in name else whole[kept]), name
    peers.assert_same_logits(out, ROWS, tmp_path, smaller)


def test_reap_keeps_codes_and_unlists_the_drafts_that_it_leaves_out(ids, out, tmp_path):
    model = tiny_of("deepseek_v3")
    model.save_pretrained(source := tmp_path / "source")
    tensors = tensors_of(source) | {"model.layers.2.eh_proj.weight": torch.ones(128, 256)}
    config = model.config.to_dict() | {"num_nextn_predict_layers": 1}
    write_checkpoint(tmp_path / "drafted", tensors, **config)
    burnish("compress", tmp_path / "drafted", "-o", tmp_path / "packed", "--scheme", "W4A16")
    recipe = recipe_text(REAPPruningModifier={"sparsity": 0.34})
    result = burnish_json(
        "compress", tmp_path / "packed", "-o", out, "--recipe", recipe, "--dataset", ids
    )
    assert json.loads((out / "config.json").read_text())["num_nextn_predict_layers"] == 0
    assert "int4" in result["scheme"].lower()
    parts = ("_packed", "_scale", "_shape")
    dense = sum(x.nbytes for name, x in tensors_of(out).items() if not name.endswith(parts))
    assert result["dense_bytes"] == dense


@pytest.mark.parametrize(
    ("fields", "naming"),
    [
        ({"sparsity": 0.9}, "each token needs 2"),
        ({"sparsity": 0.1}, "would change nothing"),
        ({"sparsity": 0.5, "ignore": ["layers.1"]}, "one number of experts"),
        ({"sparsity": 0.5, "report_path": "config.json"}, "a name of its own"),
        ({"sparsity": 0.5, "report_path": "chat_template.json"}, "a name of its own"),
        ({"sparsity": 0.5, "report_path": "burnish-report.json"}, "a name of its own"),
    ],
    ids=str,
)
def test_reap_refuses_what_cannot_work(fields, naming, out, tmp_path):
    tiny_of("qwen3_moe").save_pretrained(tmp_path / "source")
    recipe = recipe_text(REAPPruningModifier=fields)
    assert_refused("compress", tmp_path / "source", "-o", out, "--recipe", recipe, naming=[naming])


def test_reap_refuses_codes_that_only_a_side_file_describes(out, tmp_path):
    tiny_of("qwen3_moe").half().save_pretrained(tmp_path / "dense")
    burnish("compress", tmp_path / "dense", "-o", tmp_path / "packed", "--scheme", "W4A16")
    burnish("convert", tmp_path / "packed", "-o", older := tmp_path / "older", "--to", "gptq")
    config = json.loads((older / "config.json").read_text())
    (older / "quantize_config.json").write_text(json.dumps(config.pop("quantization_config")))
    (older / "config.json").write_text(json.dumps(config))
    recipe = recipe_text(REAPPruningModifier={"sparsity": 0.34})
    assert_refused("compress", older, "-o", out, "--recipe", recipe, naming=["convert"])
