"""Weights and inputs that are tiny, huge or zero get scales that keep them."""

import peers
import pytest
import torch
import transformers
from families import tiny_of
from peers import recipe_text, tensors_of
from product import burnish, burnish_json, write_checkpoint

LAYER = "layers.0.in_proj"
NVFP4_RANGE = 448 * 6  # The largest E4M3 scale times the largest E2M1 code.


def weight_error(weight, scheme, method, folder):
    folder.mkdir()
    source = write_checkpoint(folder / "source", {f"{LAYER}.weight": weight}, model_type="x")
    flags = ["--scheme", scheme, "--method", method]
    return burnish_json("compress", source, "-o", folder / "out", *flags)["weight_error"]


@pytest.mark.parametrize("method", ["rtn", "search"])
@pytest.mark.parametrize(
    "scheme",
    ["NVFP4A16", "MXFP4A16", "MXFP8A16", "FP8_DYNAMIC", "FP8_BLOCK", "W8A16", "W4A16_ASYM"],
)
def test_f16_weights_of_any_size_are_rounded_about_as_well_as_in_f32(scheme, method, tmp_path):
    normal = torch.randn(128, 256, generator=torch.Generator().manual_seed(0))
    for largest in (2e-5, 3.6e-5, 0.03, 5e4):
        weight = (normal * (largest / normal.abs().max())).half()
        in_f16 = weight_error(weight, scheme, method, tmp_path / f"f16-{largest}")
        in_f32 = weight_error(weight.float(), scheme, method, tmp_path / f"f32-{largest}")
        assert in_f16 < 1.25 * in_f32 + 0.015, largest


@pytest.fixture(scope="module")
def faint(tmp_path_factory):
    """An F16 Llama in which the weights and the inputs of the first down_proj are below 0.041."""
    model = peers.tiny_model()
    mlp = model.model.layers[0].mlp
    mlp.up_proj.weight.data *= 1e-3
    mlp.down_proj.weight.data *= 0.02
    folder = tmp_path_factory.mktemp("faint")
    model.half().save_pretrained(folder)
    return folder


def test_rtn_differs_from_llm_compressor_only_where_its_global_scale_overflows(
    faint, out, tmp_path
):
    theirs = tensors_of(peers.llm_compressor(faint, tmp_path / "peer", "NVFP4A16"))
    burnish("compress", faint, "-o", out, "--scheme", "NVFP4A16", "--method", "rtn")
    ours, down = tensors_of(out), "model.layers.0.mlp.down_proj.weight"
    assert theirs[f"{down}_global_scale"].item() == 1
    largest = tensors_of(faint)[down].abs().max().item()
    assert ours[f"{down}_global_scale"].item() == pytest.approx(NVFP4_RANGE / largest)
    others = ({k: v for k, v in each.items() if not k.startswith(down)} for each in (ours, theirs))
    peers.assert_same_tensors(*others)


@pytest.mark.parametrize("method", ["rtn", "gptq", "refine"])
def test_the_global_scales_of_an_f16_model_are_those_of_its_f32_copy(
    method, faint, ids, out, tmp_path
):
    peers.load(faint).save_pretrained(tmp_path / "source")
    flags = ["--scheme", "NVFP4", "--method", method, "--dataset", ids, "--eval-samples", 0]
    burnish("compress", faint, "-o", out, *flags)
    burnish("compress", tmp_path / "source", "-o", tmp_path / "f32", *flags)
    in_f16, in_f32 = tensors_of(out), tensors_of(tmp_path / "f32")
    names = [name for name in in_f32 if "layers.0.mlp.down_proj" in name and "global" in name]
    assert len(names) == 2
    assert max(in_f32[name].item() for name in names) > 65504
    for name in names:
        assert in_f16[name].item() == pytest.approx(in_f32[name].item(), rel=0.25), name


def test_an_asymmetric_input_range_may_be_wider_than_f16(ids, out, tmp_path):
    model = peers.tiny_model()
    block = model.model.layers[0]
    block.input_layernorm.weight.data.fill_(12_000)
    for layer in (block.self_attn.q_proj, block.self_attn.k_proj, block.self_attn.v_proj):
        layer.weight.data *= 1e-3
    model.half().save_pretrained(tmp_path / "source")
    inputs = {"num_bits": 8, "symmetric": False, "strategy": "tensor"}
    group = {"targets": ["Linear"], "weights": {"num_bits": 8}, "input_activations": inputs}
    modifier = {"config_groups": {"all": group}, "ignore": ["lm_head"]}
    flags = ["--recipe", recipe_text(QuantizationModifier=modifier), "--dataset", ids]
    burnish("compress", tmp_path / "source", "-o", out, *flags)
    scale = tensors_of(out)["model.layers.0.self_attn.q_proj.input_scale"].item()
    assert 65504 < 255 * scale < 2 * 65504


def model_with_zeros(part):
    if part == "expert":
        model = tiny_of("qwen3_moe")
        experts = model.model.layers[0].mlp.experts
        zeroed = [experts.gate_up_proj[2], experts.down_proj[2]]
    else:
        model = peers.tiny_model()
        first, second = model.model.layers
        zeroed = [first.mlp.up_proj.weight, first.self_attn.v_proj.weight]
        zeroed += [second.mlp.down_proj.weight, second.self_attn.o_proj.weight]
    for weight in zeroed:
        weight.data.zero_()
    return model


@pytest.mark.parametrize("part", ["expert", "layer"])
@pytest.mark.parametrize(
    ("scheme", "method"),
    [(scheme, method) for scheme in ("FP8", "NVFP4") for method in ("rtn", "gptq", "refine")]
    + [("W8A8", "refine"), ("W4A16", "awq"), ("MXFP4A16", "search")],
)
def test_a_model_with_an_all_zero_part_is_quantized(part, scheme, method, ids, out, tmp_path):
    model = model_with_zeros(part).bfloat16()
    model.save_pretrained(tmp_path / "source")
    flags = ["--scheme", scheme, "--method", method, "--dataset", ids, "--eval-samples", 0]
    burnish("compress", tmp_path / "source", "-o", out, *flags)
    assert burnish_json("check", out)["sound"]
    if part == "layer":
        loaded = peers.load(out)
    elif scheme == "FP8":  # transformers has no use for the experts' input scales.
        loaded = transformers.AutoModelForCausalLM.from_pretrained(out, dtype=torch.bfloat16)
    else:  # It cannot decode experts in most other schemes.
        burnish("convert", out, "-o", tmp_path / "dense", "--to", "dense")
        loaded = peers.load(tmp_path / "dense")
    row = peers.random_rows([32], seed=1)[0]
    expected, actual = peers.logits_of(model.float(), row), peers.logits_of(loaded, row)
    # Four-bit weights and inputs cost these random models about 0.4. A misread layer costs 1.
    assert (actual - expected).norm() < (0.6 if "4" in scheme else 0.25) * expected.norm()
