"""vLLM's own config parser and weight loaders, on what we write.

Skipped unless BURNISH_VLLM_PYTHON names a Python that has vLLM, which needs its own torch.
"""

import json
import os

import peers
import pytest
from product import ROOT, burnish_json, run

PYTHON = os.environ.get("BURNISH_VLLM_PYTHON")


@pytest.mark.skipif(PYTHON is None, reason="BURNISH_VLLM_PYTHON is not set")
def test_vllm_loads_whatever_we_do_not_warn_of(wide, ids, tmp_path):
    warned = {}

    def make(name, command, source, *flags):
        warnings = burnish_json(command, source, "-o", tmp_path / name, *flags)["warnings"]
        warned[name] = any("vLLM" in warning for warning in warnings)

    for scheme in peers.DATA_FREE + peers.CALIBRATED:
        flags = ["--scheme", scheme, "--method", "rtn", "--dataset", ids, "--eval-samples", 0]
        make(scheme, "compress", wide["bfloat16"], *flags)
        if warned[scheme]:
            make(f"packed-{scheme}", "convert", tmp_path / scheme, "--to", "compressed-tensors")
            assert not warned[f"packed-{scheme}"]
    for scheme in ("W4A16", "W4A16_ASYM", "W3A16", "W8A16"):
        half = f"half-{scheme}"
        make(half, "compress", wide["float16"], "--scheme", scheme, "--ignore", "re:.*down_proj")
        for dialect in ["awq", "gptq"] if scheme.startswith("W4") else ["gptq"]:
            make(f"{dialect}-{scheme}", "convert", tmp_path / half, "--to", dialect)
    mix = ["--scheme", "W4A16", "--layer-scheme", "re:.*mlp=FP8_DYNAMIC", "--ignore", "re:.*o_proj"]
    make("mixed", "compress", wide["bfloat16"], *mix)
    peers.tiny_model().bfloat16().save_pretrained(tmp_path / "narrow")
    make("ragged", "compress", tmp_path / "narrow", "--scheme", "FP8_BLOCK")

    tool = ROOT / "tests" / "tools" / "vllm_load.py"
    answer = run(PYTHON, tool, *(tmp_path / name for name in warned)).stdout.splitlines()[-1]
    verdicts = json.loads(answer)
    warned["W4A8"] = False  # It loads, but has kernels only for Arm processors and Intel's GPUs.
    assert {name: "error" in verdicts[name] for name in warned} == warned, verdicts
    assert verdicts["mixed"]["schemes"] == [
        "CompressedTensorsWNA16",
        "UnquantizedLinearMethod",
        *["CompressedTensorsW8A8Fp8"] * 2,
    ]
