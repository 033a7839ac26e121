"""vLLM's own config parser, choice of kernels and weight loaders, against what we say of them.

vLLM needs its own torch, so it runs in `.venv-runtimes`.
"""

import itertools
import json
from collections import Counter

import peers
import pytest
from product import ROOT, burnish_json, run, write_ids

PYTHON = ROOT / ".venv-runtimes" / "bin" / "python"
CAPABILITIES = [70, 75, 80, 86, 89, 90, 100, 103, 120]
SIZES = [1, 2, 3, 4, 8]
KERNELS = ["fused MoE", "DeepGEMM", "FlashInfer", "CUTLASS", "Machete", "Marlin", "Humming"]

pytestmark = pytest.mark.skipif(
    not (PYTHON.parents[1] / ".ready").exists(), reason="`make .venv-runtimes/.ready` installs vLLM"
)


@pytest.fixture(scope="module")
def outputs(wide, tmp_path_factory):
    """Their folder, whether we say of each that vLLM refuses it, and vLLM's verdicts."""
    root = tmp_path_factory.mktemp("vllm")
    ids = write_ids(root / "ids.jsonl", peers.random_rows([64] * 8))
    warned = {}

    def make(name, command, source, *flags):
        result = burnish_json(command, source, "-o", root / name, *flags, "--runtime", "none")
        warned[name] = result["runtimes"][0]["status"] == "refuses"

    for scheme in peers.DATA_FREE + peers.CALIBRATED:
        flags = ["--scheme", scheme, "--method", "rtn", "--dataset", ids, "--eval-samples", 0]
        make(scheme, "compress", wide["bfloat16"], *flags)
        assert not warned[scheme]
    for scheme in ("W3A8", "W4A8", "W4AFP8"):
        make(f"bytes-{scheme}", "compress", wide["bfloat16"], *peers.with_byte_codes(scheme))
    grouped = {"targets": ["Linear"], "weights": {"num_bits": 8, "group_size": 64}}
    grouped["input_activations"] = {"num_bits": 8, "strategy": "token", "dynamic": True}
    recipe = peers.recipe_text(
        SearchModifier={"config_groups": {"all": grouped}, "ignore": ["lm_head"]}
    )
    make("W8A8-by64", "compress", wide["bfloat16"], "--recipe", recipe)
    for scheme in ("W4A16", "W4A16_ASYM", "W3A16", "W8A16"):
        half = f"half-{scheme}"
        make(half, "compress", wide["float16"], "--scheme", scheme, "--ignore", "re:.*down_proj")
        for dialect in ["awq", "gptq"] if scheme.startswith("W4") else ["gptq"]:
            make(f"{dialect}-{scheme}", "convert", root / half, "--to", dialect)
    for scheme, size in itertools.product(("W4A16", "W4A16_ASYM", "W3A16"), (-1, 16, 32, 64)):
        flags = ["--scheme", scheme, f"--group-size={size}"]
        make(f"{scheme}-by{size}", "compress", wide["bfloat16"], *flags)
    make("half-FP8_BLOCK", "compress", wide["float16"], "--scheme", "FP8_BLOCK")
    mix = ["--scheme", "W4A16", "--layer-scheme", "re:.*mlp=FP8_DYNAMIC", "--ignore", "re:.*o_proj"]
    make("mixed", "compress", wide["bfloat16"], *mix)
    peers.tiny_model(num_hidden_layers=1).bfloat16().save_pretrained(root / "narrow")
    make("ragged", "compress", root / "narrow", "--scheme", "FP8_BLOCK")
    make("few-keys", "compress", root / "narrow", "--scheme", "W4A16", "--group-size", 32)

    sizes = {"hidden_size": 256, "moe_intermediate_size": 512, "head_dim": 64, "num_experts": 2}
    moe = peers.tiny_model("qwen3_moe", num_hidden_layers=1, num_experts_per_tok=1, **sizes)
    moe.bfloat16().save_pretrained(root / "moe")
    alone = ["--ignore", "re:.*self_attn", "--method", "rtn", "--dataset", ids, "--eval-samples", 0]
    for scheme in peers.DATA_FREE + peers.CALIBRATED:
        make(f"moe-{scheme}", "compress", root / "moe", "--scheme", scheme, *alone)
    make("moe-by-1", "compress", root / "moe", "--scheme", "W4A16", "--group-size=-1", *alone)

    grid = (",".join(map(str, axis)) for axis in (CAPABILITIES, SIZES))
    tool = ROOT / "tests" / "tools" / "vllm_load.py"
    answer = run(PYTHON, tool, *grid, *(root / name for name in warned)).stdout.splitlines()[-1]
    return root, warned, json.loads(answer)


def fails_once_loaded(name, capability):
    """vLLM chooses a kernel for these, which then cannot take them. The tool stops before that."""
    unpacked = name == "bytes-W4A8"
    not_built = capability < 75 or (name in ("W8A8", "INT8") and capability >= 100)
    return unpacked or not_built


def test_vllm_loads_whatever_we_do_not_warn_of(outputs):
    _, warned, verdicts = outputs
    refused = {n: "error" in verdicts[f"{n} 90 1"] or fails_once_loaded(n, 90) for n in warned}
    assert refused == warned
    assert verdicts["mixed 90 1"]["schemes"] == [
        "CompressedTensorsWNA16",
        "UnquantizedLinearMethod",
        *["CompressedTensorsW8A8Fp8"] * 2,
    ]


def test_check_foretells_vllms_refusals_and_kernels(outputs):
    root, warned, verdicts = outputs
    disagreements = {}
    for name, capability, size in itertools.product(warned, CAPABILITIES, SIZES):
        case = f"{name} {capability} {size}"
        flags = ["--gpu", f"sm_{capability}", "--tp", size]
        ours = burnish_json("check", root / name, *flags, check=False)["vllm"]
        expected = None
        if "error" not in verdicts[case] and not fails_once_loaded(name, capability):
            kinds = (kind.lower() for kind in verdicts[case]["kernels"])
            expected = Counter(next((k for k in KERNELS if k.lower() in x), x) for x in kinds)
        if (ours["kernels"] if ours["loads"] else None) != expected:
            disagreements[case] = ours["loads"], ours["kernels"], verdicts[case]
    assert not disagreements, "\n".join(f"{case}: {it}" for case, it in disagreements.items())
