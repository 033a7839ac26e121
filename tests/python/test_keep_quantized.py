"""Requantizing some layers of a vendor's release, while the others keep their bytes."""

import json
import re

import pytest
import torch
from families import tiny_of
from peers import assert_same_tensors, recipe_text, tensors_of
from product import assert_refused, burnish, burnish_json
from safetensors.torch import save_file

FP8 = {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [32, 32]}


def as_released(family, folder):
    """Random codes: FP8 in attention, and for DeepSeek V4's experts FP4."""
    tiny_of(family).bfloat16().save_pretrained(folder)
    tensors = {name: x.clone() for name, x in tensors_of(folder).items()}
    is_v4 = family == "deepseek_v4"
    dense = []
    for name, weight in list(tensors.items()):
        module = name.removesuffix(".weight")
        if weight.ndim != 2 or module == name:
            continue
        rows, columns = weight.shape
        if not re.search(r"experts|attn\.(w(q_.|o_.|kv)|._proj)$", module):
            dense.append(module)
        elif is_v4 and ".experts." in name:
            tensors[name] = torch.randint(-128, 128, (rows, columns // 2), dtype=torch.int8)
            exponents = torch.randint(120, 123, (rows, columns // 32), dtype=torch.uint8)
            tensors[f"{module}.scale"] = exponents.view(torch.float8_e8m0fnu)
        else:
            tensors[name] = (20 * torch.randn(rows, columns)).to(torch.float8_e4m3fn)
            scales = 0.002 + 0.004 * torch.rand(rows // 32, columns // 32)
            tensors[f"{module}.{'scale' if is_v4 else 'weight_scale_inv'}"] = scales
    save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    config = json.loads((folder / "config.json").read_text())
    config["quantization_config"] = FP8 | {"modules_to_not_convert": dense}
    config |= {"expert_dtype": "fp4"} if is_v4 else {}
    (folder / "config.json").write_text(json.dumps(config))
    return tensors


def bytes_of(tensor):
    return tensor.contiguous().view(torch.uint8).flatten().tolist()


@pytest.mark.parametrize("method", ["search", "gptq", "refine", "distill"])
@pytest.mark.parametrize("family", ["qwen3_moe", "deepseek_v4"])
def test_ignored_layers_keep_their_codes_and_scales(family, method, ids, out, tmp_path):
    before = as_released(family, source := tmp_path / "source")
    flags = ["--scheme", "W4A16", "--ignore", r"re:.*\.experts\.", "--keep-quantized"]
    flags += ["--method", method, "--dataset", ids, "--runtime", "none", "--max-kl", "inf"]
    result = burnish_json("compress", source, "-o", out, *flags)
    assert any("int4" in encoding for encoding in result["encodings"])
    after = tensors_of(out)
    modules = {name.rpartition(".")[0] for name in before if ".experts." in name}
    for module in modules:
        stored = [
            sorted(bytes_of(x) for name, x in tensors.items() if name.startswith(module + "."))
            for tensors in (before, after)
        ]
        assert stored[0] == stored[1], module
    for folder in (source, out):
        burnish("convert", folder, "-o", tmp_path / f"dense-{folder.name}", "--to", "dense")
    dense = [tensors_of(tmp_path / f"dense-{folder.name}") for folder in (source, out)]
    assert_same_tensors(*({module: x[f"{module}.weight"] for module in modules} for x in dense))


def test_an_indexer_may_have_fp8_keys_beside_dense_head_weights(out, tmp_path):
    tiny_of("deepseek_v32").save_pretrained(tmp_path / "source")
    targets = {"scheme": "FP8_DYNAMIC", "targets": ["re:.*indexer.wk", "re:.*o_proj"]}
    recipe = recipe_text(QuantizationModifier=targets)
    burnish("compress", tmp_path / "source", "-o", out, "--recipe", recipe, "--runtime", "none")
    assert "model.layers.0.self_attn.indexer.weights_proj.weight_scale" not in tensors_of(out)
    assert "fused-schemes" not in burnish("check", out, check=False).stdout


def test_keeping_is_refused_where_it_cannot_work(tiny, ids, out, tmp_path):
    flags = ["-o", out, "--scheme", "W4A16", "--keep-quantized"]
    assert_refused("compress", tiny, *flags, naming=["no quantized layers"])
    as_released("qwen3_moe", source := tmp_path / "source")
    for more in (["--method", "awq"], ["--sparsity", "2:4"]):
        assert_refused("compress", source, *flags, *more, "--dataset", ids, naming=["rewrite"])
