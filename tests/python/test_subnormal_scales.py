"""NVFP4 weights get no subnormal group scale, since vLLM's Marlin kernel reads those as zero."""

import shutil

import peers
import pytest
import torch
from peers import recipe_text, tensors_of
from product import burnish, burnish_json
from safetensors.torch import save_file

from burnish import arrays

MIN_NORMAL = torch.finfo(torch.float8_e4m3fn).smallest_normal
K, Q = "model.layers.0.self_attn.k_proj", "model.layers.0.self_attn.q_proj"
NVFP4 = {"scheme": "NVFP4A16", "ignore": ["lm_head"]}


@pytest.fixture(scope="module")
def fading(tmp_path_factory):
    """A Llama in which the rows of q_proj fade to a millionth of the first."""
    model = peers.tiny_model(num_hidden_layers=1)
    model.get_parameter(f"{Q}.weight").data *= torch.logspace(0, -6, 128)[:, None]
    folder = tmp_path_factory.mktemp("fading")
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def peer(fading, tmp_path_factory):
    return peers.llm_compressor(fading, tmp_path_factory.mktemp("peer"), "NVFP4A16")


def scales_of(folder, layer):
    return tensors_of(folder)[f"{layer}.weight_scale"].float()


def weight_of(folder, layer):
    return peers.load(folder).get_parameter(f"{layer}.weight")


def warnings_of(report):
    return [finding["code"] for finding in report["findings"] if finding["severity"] == "warning"]


@pytest.mark.parametrize(
    "flags",
    [
        ["--scheme=NVFP4A16", f"--method={name}"]
        for name in ("rtn", "search", "gptq", "refine", "awq")
    ]
    + [
        ["--recipe", recipe_text(AutoRoundModifier=NVFP4 | {"iters": 4})],
        ["--recipe", recipe_text(QuantizationModifier=NVFP4 | {"weight_observer": "mse"})],
    ],
    ids=["rtn", "search", "gptq", "refine", "awq", "autoround", "mse"],
)
def test_no_method_writes_a_subnormal_scale(flags, fading, ids, out):
    burnish("compress", fading, "-o", out, *flags, "--dataset", ids, "--eval-samples", 0)
    assert scales_of(out, Q).min() == MIN_NORMAL


def test_rtn_differs_from_llm_compressor_only_in_those_groups(fading, peer, out):
    burnish("compress", fading, "-o", out, "--scheme=NVFP4A16", "--method=rtn")
    subnormal = scales_of(peer, Q) < MIN_NORMAL
    assert subnormal.double().mean() > 0.1
    assert torch.equal(scales_of(out, Q), scales_of(peer, Q).clamp(min=MIN_NORMAL))
    source, ours, theirs = (weight_of(folder, Q) for folder in (fading, out, peer))
    inside = subnormal.repeat_interleave(16, dim=1)
    assert torch.equal(ours[~inside], theirs[~inside])
    # Marlin's error on llm-compressor's output is all of those weights.
    assert (ours - source)[inside].norm() < 0.25 * source[inside].norm()
    packed = arrays.pack(source.detach(), "NVFP4A16")
    assert packed["weight_scale"].float().min() == MIN_NORMAL
    assert warnings_of(burnish_json("check", out)) == []


def test_check_warns_of_subnormal_scales(peer):
    report = burnish_json("check", peer)
    assert (report["sound"], warnings_of(report)) == (True, ["subnormal-scale"])
    count = int((scales_of(peer, Q) < MIN_NORMAL).sum())
    assert f"for {count} of its" in burnish("check", peer).stdout.replace("\n ", "")


def test_sharing_a_global_scale_shrinks_the_codes_where_a_scale_would_be_subnormal(
    tiny, out, tmp_path
):
    burnish("compress", tiny, "-o", tmp_path / "sound", "--scheme=NVFP4A16", "--method=rtn")
    apart = shutil.copytree(tmp_path / "sound", tmp_path / "apart")
    tensors = tensors_of(tmp_path / "sound")
    tensors[f"{K}.weight_global_scale"] = 15_000 * tensors[f"{K}.weight_global_scale"]
    save_file(tensors, apart / "model.safetensors")
    assert burnish_json("check", apart, "--fix", "-o", out)["repaired"]["sound"]
    assert (scales_of(apart, K) / 15_000 < MIN_NORMAL).double().mean() > 0.5
    assert scales_of(out, K).min() == MIN_NORMAL
    before, after = weight_of(apart, K), weight_of(out, K)
    assert (after - before).norm() < 0.15 * before.norm()
