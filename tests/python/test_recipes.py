"""Recipes as users bring them: real files, our examples, other forms, replays and dry runs."""

import json
import os

import peers
import pytest
import torch
import yaml
from families import tiny_of
from product import (
    ROOT,
    SHARED,
    assert_refused,
    burnish,
    burnish_json,
    files_of,
    training_flags,
    write_checkpoint,
)

EXAMPLES = sorted((ROOT / "examples" / "recipes").glob("*.yaml"))
REAL = sorted((SHARED / "recipes").glob("*.yaml"))
# A model that has the modules that each names.
FAMILY_OF = {"saved_reap_fp8": "qwen3_moe", "published_gptq_nvfp4_moe": "qwen3_moe"}
FAMILY_OF |= {"published_awq_nvfp4a16_hybrid": "qwen3_5_text"}
# These ask for a scheme that today's vLLM has no kernel for. Each has the runtime that is left.
NOT_FOR_VLLM = dict.fromkeys(
    ["old_smooth_quant_sparse_gptq", "saved_python_tags", "sparsegpt_preserve_mask_gptq"],
    "transformers",
) | {"int8_static_with_embedding": "none"}
FOUR_BLOCKS = {"num_hidden_layers": 4, "layer_types": None}


def assert_runs(recipe, source, ids, out, scratch):
    flags = ["--recipe", recipe, "--dataset", ids, "--samples", 20, "--eval-samples", 4]
    flags += ["--seq-len", 48]
    if recipe.stem in NOT_FOR_VLLM:
        assert_refused("compress", source, "-o", out, *flags, naming=["vLLM refuses", "--runtime"])
        flags += ["--runtime", NOT_FOR_VLLM[recipe.stem]]
    flags += training_flags(source, *flags)
    result = burnish_json("compress", source, "-o", out, *flags)
    assert result["evaluation"]["kl"] < (1.5 if result["pruned_layers"] else 0.5)
    if result["sparse_layers"]:
        burnish("convert", out, "-o", scratch / "plain", "--to", "compressed-tensors")
        out = scratch / "plain"
    plan = burnish_json("compress", source, *flags, "--dry-run")
    assert plan["output_bytes"] == (out / "model.safetensors").stat().st_size
    if not any(warning.startswith("transformers") for warning in result["warnings"]):
        peers.assert_same_logits_but_for_flips(out, scratch)


@pytest.mark.parametrize("recipe", EXAMPLES, ids=lambda path: path.stem)
def test_each_example_runs_and_transformers_agrees(recipe, tiny, ids, out, tmp_path):
    assert_runs(recipe, tiny, ids, out, tmp_path)


@pytest.mark.parametrize("recipe", REAL, ids=lambda path: path.stem)
def test_each_real_recipe_runs(recipe, tiny, ids, out, tmp_path):
    if recipe.stem in FAMILY_OF:
        tiny_of(
            FAMILY_OF[recipe.stem], **(FOUR_BLOCKS if "hybrid" in recipe.stem else {})
        ).save_pretrained(tiny := tmp_path / "source")
    assert_runs(recipe, tiny, ids, out, tmp_path)


@pytest.mark.parametrize(
    "flags",
    [
        ["--scheme", "W4A16", "--method", "awq"],
        ["--scheme", "FP8", "--method", "awq"],
        ["--scheme", "W8A8", "--method", "gptq"],
        ["--scheme", "W4A8", "--group-size", 32, "--method", "rtn", "--ignore", "re:.*o_proj"],
        [
            "--scheme",
            "NVFP4",
            "--method",
            "gptq",
            "--layer-scheme",
            "re:(?!.*attn)=W4A16",
            "--group-size",
            -1,
        ],
        ["--recipe", ROOT / "examples" / "recipes" / "w4a16_quip.yaml"],
        ["--sparsity", "2:4", "--scheme", "W8A8", "--sparse-format", "sparse-24-bitmask"],
        ["--sparsity", "30%", "--prune", "magnitude", "--ignore", "re:.*o_proj"],
    ],
    ids=str,
)
def test_the_saved_recipe_replays_to_the_same_bytes(flags, tiny, ids, out, tmp_path):
    data = ["--dataset", ids, "--eval-samples", 0]
    burnish("compress", tiny, "-o", out, *flags, *data)
    burnish("compress", tiny, "-o", tmp_path / "again", "--recipe", out / "recipe.yaml", *data)
    assert files_of(tmp_path / "again") == files_of(out)

    if "--sparsity" in flags:
        return  # The current release cannot prune.
    from llmcompressor.recipe import Recipe

    assert Recipe.create_instance(str(out / "recipe.yaml")).modifiers


def test_a_recipe_means_the_same_however_it_is_saved(tiny, tmp_path):
    clean = ROOT / "examples" / "recipes" / "w4a16_spinquant.yaml"
    text = clean.read_text()
    recipe = yaml.safe_load(text)
    forms = {
        "windows.yml": ("\ufeff\n" + text).replace("\n", "\r\n").encode(),
        "notepad.yaml": text.encode("utf-16"),
        "tabs.json": json.dumps(recipe, indent="\t").encode(),
        "card.md": f"---\r\n{text}---\r\n# A model: [card\n".encode(),
        "unstaged.yaml": yaml.dump(recipe["quant_stage"], sort_keys=False).encode(),
        "map.yaml": yaml.dump({"stages": {"a": recipe["quant_stage"]}}, sort_keys=False).encode(),
    }
    for name, content in forms.items():
        (tmp_path / name).write_bytes(content)
    outputs = set()
    for given in [clean, text, json.dumps(recipe), *(tmp_path / name for name in forms)]:
        burnish("compress", tiny, "-o", tmp_path / "out", "--overwrite", "--recipe", given)
        outputs.add((tmp_path / "out" / "model.safetensors").read_bytes())
    assert len(outputs) == 1


def test_flags_and_a_recipe_do_not_mix(tiny, out):
    flags = ["--recipe", EXAMPLES[0], "--ignore", "lm_head"]
    assert_refused("compress", tiny, "-o", out, *flags, naming=["--ignore", "--recipe"])
    assert_refused("compress", tiny, "-o", out, naming=["--scheme", "--recipe"])
    assert_refused("compress", tiny, "-o", out, "--recipe", "absent.yaml", naming=["absent.yaml"])
    assert not out.exists()


def test_selectors_take_both_spellings_of_a_vision_model(tmp_path):
    names = ["language_model.model.layers.0.mlp.down_proj", "vision_tower.blocks.0.fc1"]
    tensors = {f"{name}.weight": torch.randn(32, 32) for name in names}
    source = write_checkpoint(tmp_path / "source", tensors, model_type="x", vision_config={})

    def plan(**fields):
        recipe = peers.recipe_text(QuantizationModifier={"scheme": "FP8_DYNAMIC", **fields})
        result = burnish_json("compress", source, "--recipe", recipe, "--dry-run")
        return [module["name"] for module in result["modules"] if module["method"]], result

    for pattern in ("re:vision_tower.*", "re:model.vision_tower.*"):
        assert plan(ignore=[pattern])[0] == names[:1]
    assert plan(targets=["model.language_model.layers.0.mlp.down_proj"])[0] == names[:1]
    quantized, result = plan()
    assert quantized == names
    assert "towers" in result["warnings"][0]


def test_a_dry_run_plans_a_70b_model_from_its_headers(tmp_path):
    sizes = {"hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80}
    sizes |= {"num_attention_heads": 64, "num_key_value_heads": 8, "vocab_size": 128256}
    with torch.device("meta"):
        model = peers.tiny_model(**sizes)
    model.config.save_pretrained(tmp_path)
    header, size = {}, 0
    for name, tensor in model.state_dict().items():
        offsets = [size, size := size + 2 * tensor.numel()]
        header[name] = {"dtype": "BF16", "shape": list(tensor.shape), "data_offsets": offsets}
    text = json.dumps(header).encode()
    (tmp_path / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text)
    os.truncate(tmp_path / "model.safetensors", 8 + len(text) + size)

    flags = ["compress", tmp_path, "--scheme", "W4A16", "--dry-run", "-o", tmp_path.parent / "dry"]
    printed = burnish(*flags, "--ignore", r"re:.*\.[0-2]\.mlp").stdout
    assert "model.layers.{3-79}.mlp.down_proj" in printed
    assert "ignores 9 modules" in printed
    plan = burnish_json(*flags)
    packed = sum(x.numel() for name, x in model.state_dict().items() if "_proj" in name)
    assert plan["output_bytes"] == pytest.approx(size - 2 * packed + packed * 4.125 / 8, rel=1e-4)
    assert plan["peak_memory_bytes"] < 100e6
    assert burnish_json(*flags, "--method", "awq")["dense_bytes"] == plan["dense_bytes"]
    assert not (tmp_path.parent / "dry").exists()
