"""What keeps calibration from doing harm: folds on trial, exact gains, and synthetic rows."""

import awkward
import peers
import pytest
import torch
from families import tiny_of
from interruptions import Job
from peers import recipe_text, tensors_of
from product import burnish, burnish_json, files_of, write_ids

UNSEEN = peers.random_rows([128] * 8, seed=99)
ADDED = "random tokens are added"


def dataset(folder, kind):
    rows = awkward.calibration_rows(kind, 0)
    path = write_ids(folder / "rows.jsonl", rows)
    return ["--dataset", path, "--samples", len(rows), "--eval-samples", 0]


def saved(model, folder):
    model.save_pretrained(folder / "source")
    return folder / "source"


def compress(source, name, *flags):
    burnish("compress", source, "-o", source.with_name(name), *flags)
    return source.with_name(name)


def kl_of(folder, source):
    return peers.scores(peers.load(folder), UNSEEN, peers.load(source))["kl"]


@pytest.mark.parametrize("family", ["opt", "gpt_neox"])
def test_w8a8_beats_rtn_with_a_nearly_constant_channel(family, tmp_path):
    source = saved(awkward.awkward_model(family, awkward.constant_channel), tmp_path)
    default = compress(source, "default", "--scheme", "W8A8", *dataset(tmp_path, "varied"))
    rtn = compress(source, "rtn", "--scheme", "W8A8", "--method", "rtn")
    assert kl_of(default, source) < kl_of(rtn, source)
    assert "SmoothQuant" not in (default / "recipe.yaml").read_text()


@pytest.mark.parametrize("change", [awkward.outlier_channel, awkward.massive_channel])
def test_w8a8_keeps_the_folds_that_remove_an_outlier(change, tmp_path):
    source = saved(awkward.awkward_model("opt", change), tmp_path)
    default = compress(source, "default", "--scheme", "W8A8", *dataset(tmp_path, "varied"))
    search = compress(source, "search", "--scheme", "W8A8")
    assert kl_of(default, source) < 0.35 * kl_of(search, source)


def with_adapter(model):
    """Adds the same LoRA of rank 4 to each projection, about a fifth the size of its output."""
    generator = torch.Generator().manual_seed(0)
    for name, layer in model.named_modules():
        if name.endswith("proj"):
            down = 0.1 * torch.randn(layer.in_features, 4, generator=generator)
            up = 0.1 * torch.randn(4, layer.out_features, generator=generator)
            layer.register_forward_hook(lambda _, x, y, delta=down @ up: y + x[0] @ delta)
    return model


@pytest.mark.parametrize("scheme", ["W8A8", "W4A8", "W4A16"])
def test_an_adapter_of_the_base_model_works_as_well_as_on_rtn(scheme, tmp_path):
    source = saved(tiny_of("llama"), tmp_path)
    default = compress(source, "default", "--scheme", scheme, *dataset(tmp_path, "varied"))
    rtn = compress(source, "rtn", "--scheme", scheme, "--method", "rtn")
    tuned = with_adapter(peers.load(source))
    ours, plain = (
        peers.scores(with_adapter(peers.load(folder)), UNSEEN, tuned)["kl"]
        for folder in (default, rtn)
    )
    assert ours < 1.1 * plain


@pytest.mark.parametrize("family", ["gemma2", "qwen3_5_text"])
@pytest.mark.parametrize("modifier", ["SmoothQuantModifier", "LogarithmicEqualizationModifier"])
def test_a_fold_into_a_norm_that_adds_one_keeps_each_product(family, modifier, tmp_path):
    """Only the weight is rounded, so gain times weight moves by half a step of BF16 at most."""
    model = awkward.awkward_model(family, awkward.plain)
    block = model.model.layers[1]
    block.self_attn.q_proj.weight.data.mul_(0.01)
    for layer in (block.self_attn.k_proj, block.self_attn.v_proj):
        layer.weight.data.mul_(0.01)
    source = saved(model, tmp_path)
    recipe = ["--recipe", recipe_text(**{modifier: {}})]
    output = compress(source, "smoothed", *recipe, *dataset(tmp_path, "varied"))

    def gain_and_product(folder):
        block = peers.load(folder).model.layers[1]
        gain = 1 + block.input_layernorm.weight
        return gain, gain * block.self_attn.q_proj.weight

    (gain, before), (folded, after) = map(gain_and_product, (source, output))
    assert (folded / gain).median() < 0.7
    torch.testing.assert_close(after, before, rtol=1.01 * 2**-8, atol=0)


def test_a_massive_input_does_not_spoil_8_bit_weights(tmp_path):
    source = saved(awkward.awkward_model("llama", awkward.unread_massive_channel), tmp_path)
    default = compress(source, "default", "--scheme", "W8A16", *dataset(tmp_path, "varied"))
    assert kl_of(default, source) < kl_of(compress(source, "search", "--scheme", "W8A16"), source)


@pytest.mark.parametrize("kind", awkward.DATA)
def test_only_narrow_text_gets_random_tokens_and_they_are_not_counted(kind, tiny, out, tmp_path):
    flags = ["compress", tiny, "-o", out, "--overwrite", "--scheme", "W4A16"]
    flags += dataset(tmp_path, kind)
    assert (ADDED in burnish(*flags).stderr) == (kind != "varied")
    result = burnish_json(*flags)
    rows = awkward.calibration_rows(kind, 0)
    assert result["calibration_rows"] == len(rows)
    assert result["calibration_tokens"] == sum(map(len, rows))


def test_llm_compressors_methods_get_no_random_tokens(tmp_path):
    source = saved(peers.tiny_model(), tmp_path)
    narrow = dataset(tmp_path, "ten tokens")
    for method in ("gptq", "awq", "rtn"):
        flags = ["-o", tmp_path / method, "--scheme", "FP8", "--method", method, *narrow]
        assert ADDED not in burnish("compress", source, *flags).stderr
    # Nor do they in a job whose other step gets them.
    pruned = compress(source, "pruned", "--sparsity", "2:4", *narrow)
    gptq = ["--scheme", "W4A16", "--method", "gptq", *narrow]
    at_once = compress(source, "at_once", "--sparsity", "2:4", *gptq)
    peers.assert_same_tensors(tensors_of(at_once), tensors_of(compress(pruned, "in_turn", *gptq)))


def test_the_saved_recipe_gives_the_same_bytes_on_narrow_text(tmp_path):
    source = saved(peers.tiny_model(), tmp_path)
    narrow = dataset(tmp_path, "repeated sentence")
    first = compress(source, "first", "--scheme", "W8A8", *narrow)
    again = compress(source, "again", "--recipe", first / "recipe.yaml", *narrow, "--threads", 1)
    assert files_of(again) == files_of(first)


def test_a_job_with_random_tokens_resumes_to_the_same_files(tiny, tmp_path):
    job = Job(tmp_path, "compress", tiny, "--scheme", "W8A8", *dataset(tmp_path, "ten tokens"))
    while job.run(fault="after commit 1").returncode < 0:
        assert not job.loads()
    job.finish()


@pytest.mark.parametrize("method", ["search", "refine"])
@pytest.mark.parametrize("kind", ["single token", "repeated token"])
def test_fp8_input_scales_from_narrow_text_cover_other_text(method, kind, tmp_path):
    source = saved(peers.tiny_model(), tmp_path)
    flags = ["--scheme", "FP8", "--method", method, *dataset(tmp_path, kind)]
    output = compress(source, "fp8", *flags)
    model, largest = peers.load(source), {}
    for name, layer in model.named_modules():
        if name.endswith("proj"):
            layer.register_forward_pre_hook(
                lambda _, x, name=name: largest.update({name: x[0].abs().max()})
            )
    model(torch.tensor(UNSEEN))
    stored = tensors_of(output)
    assert all(448 * stored[f"{name}.input_scale"] >= largest[name] for name in largest)
