"""The sparse formats in whole checkpoints and as arrays, against compressed-tensors 0.14."""

import json

import peers
import pytest
import torch
from peers import assert_same_tensors, recipe_text, tensors_of
from product import assert_refused, burnish, burnish_json, older_peer
from safetensors.torch import load_file, save_file

from burnish import arrays

BITMASKS = ["sparse-bitmask", "sparse-24-bitmask"]
PRUNE = ["--sparsity", "2:4", "--prune", "magnitude"]


@pytest.fixture(scope="module")
def pruned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pruned")
    peers.tiny_model().bfloat16().save_pretrained(folder / "dense")
    burnish("compress", folder / "dense", "-o", folder / "pruned", *PRUNE)
    return folder / "pruned"


def section_of(folder):
    return json.loads((folder / "config.json").read_text())["quantization_config"]


def stored_as(folder, suffix=".compressed"):
    return {name.removesuffix(suffix) for name in tensors_of(folder) if name.endswith(suffix)}


def test_compressed_tensors_decodes_each_format_alone_and_stacked(pruned, tmp_path):
    jobs = {}
    for scheme in ("", "W8A8", "FP8_DYNAMIC"):
        plain = tmp_path / scheme if scheme else pruned
        flags = ["--scheme", scheme] if scheme else []
        if scheme:
            burnish("compress", pruned, "-o", plain, *flags)
        for name in BITMASKS:
            out = tmp_path / f"{scheme}{name}"
            storage = ["--sparse-format", name, "--sparse-ignore", "re:model.layers.0.*"]
            result = burnish_json("compress", pruned, "-o", out, *flags, *storage)
            assert result["sparse_layers"] == 7
            assert result["output_bytes"] < (plain / "model.safetensors").stat().st_size
            assert {module.split(".")[2] for module in stored_as(out)} == {"1"}
            config = section_of(out)["sparsity_config"]
            assert (config["format"], config["sparsity_structure"]) == (name, "2:4")
            assert config["global_sparsity"] == pytest.approx(0.5, abs=1e-3)
            burnish(
                "convert", out, "-o", tmp_path / "back", "--to", "compressed-tensors", "--overwrite"
            )
            burnish("diff", plain, tmp_path / "back")
            jobs[out] = tensors_of(plain)
    older_peer("storage", "decode", *(word for out in jobs for word in (out, out / "decoded")))
    for out, plain in jobs.items():
        decoded = load_file(out / "decoded")
        assert len(decoded) == 7
        assert_same_tensors(decoded, {name: plain[name] for name in decoded})


def test_only_what_gains_is_stored_and_nothing_is_pruned_to_fit(tiny, ids, out, tmp_path):
    mixed = tmp_path / "mixed"
    attention = {"final_sparsity": 0.5, "mask_structure": "2:4", "targets": ["re:.*attn"]}
    recipe = recipe_text(
        MagnitudePruningModifier=attention,
        WandaPruningModifier={"sparsity": 0.6, "targets": ["re:.*up_proj"]},
    )
    burnish("compress", tiny, "-o", mixed, "--recipe", recipe, "--dataset", ids)

    def store(*flags):
        result = burnish_json(
            "compress", mixed, "-o", out, "--overwrite", "--sparse-format", *flags
        )
        burnish("diff", mixed, out, "--decoded")
        return {name.rpartition(".")[2] for name in stored_as(out)}, result["warnings"]

    paired = {"q_proj", "k_proj", "v_proj", "o_proj"}
    assert store(BITMASKS[0])[0] == paired | {"up_proj"}
    config = section_of(out)["sparsity_config"]
    assert config["sparsity_structure"] == "unstructured"
    assert {name.rpartition(".")[2] for name in config["ignore"]} == {
        "gate_proj",
        "down_proj",
        "lm_head",
    }
    layers, warnings = store(BITMASKS[1])
    assert layers == paired
    assert "never prunes" in warnings[0]
    assert store(BITMASKS[0], "--sparse-targets", "re:.*down_proj")[0] == {"down_proj"}
    assert_refused(
        "compress",
        tiny,
        "-o",
        tmp_path / "no",
        "--sparse-format",
        BITMASKS[1],
        naming=["never prunes"],
    )
    assert not (tmp_path / "no").exists()


@pytest.mark.parametrize("scheme", ["W4A16", "W8A16"])
def test_marlin_and_a_bitmask_share_a_checkpoint_that_runs(scheme, ids, out, tmp_path):
    peers.tiny_model(intermediate_size=384).half().save_pretrained(tmp_path / "dense")
    burnish("compress", tmp_path / "dense", "-o", tmp_path / "pruned", *PRUNE)
    flags = ["--scheme", scheme, "--ignore", "re:.*o_proj"]
    burnish("compress", tmp_path / "pruned", "-o", tmp_path / "plain", *flags)
    recipe = """
a_modifiers:
  SparseStorageModifier: {format: marlin-24, targets: ["re:.*mlp"]}
b_modifiers:
  SparseStorageModifier: {format: sparse-24-bitmask}
"""
    burnish("compress", tmp_path / "plain", "-o", out, "--recipe", recipe)
    assert (
        len(stored_as(out, ".meta")),
        len(stored_as(out)),
        len(stored_as(out, ".weight_shape")),
    ) == (6, 2, 6)
    assert burnish_json("eval", out, "--reference", tmp_path / "plain", "--dataset", ids)["kl"] == 0
    burnish("convert", out, "-o", tmp_path / "back", "--to", "compressed-tensors")
    burnish("diff", tmp_path / "plain", tmp_path / "back")

    burnish(
        "compress",
        tmp_path / "dense",
        "-o",
        out,
        "--overwrite",
        *PRUNE,
        *flags,
        "--sparse-format",
        "marlin-24",
    )
    assert section_of(out)["format"] == "marlin-24"
    assert section_of(out)["sparsity_config"]["format"] == "dense"


def test_the_first_releases_names_and_a_config_with_no_targets_are_read(pruned, out, tmp_path):
    burnish("compress", pruned, "-o", out, "--sparse-format", BITMASKS[0])
    parts = ("compressed", "bitmask", "shape", "row_offsets")
    renamed = {}
    for name, tensor in tensors_of(out).items():
        module, _, part = name.rpartition(".")
        renamed[f"{module}.weight.{part}" if part in parts else name] = tensor
    save_file(renamed, tmp_path / "renamed")
    (tmp_path / "renamed").replace(out / "model.safetensors")
    config = json.loads((pruned / "config.json").read_text())
    (out / "config.json").write_text(
        json.dumps(config | {"compression_config": {"sparsity_config": {"format": BITMASKS[0]}}})
    )
    burnish("diff", pruned, out, "--decoded")
    (out / "config.json").write_text(json.dumps(config))
    assert_refused("diff", pruned, out, "--decoded", naming=["names no sparse format"])


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        (["--sparse-format", "bitmask"], ["nearest is sparse-bitmask"]),
        (["--sparse-format", "marlin-24"], ["only quantized layers"]),
        (
            ["--sparse-format", "marlin-24", "--scheme", "W4A16", "--group-size", 32],
            ["groups of 128"],
        ),
        (["--sparse-format", BITMASKS[0], "--scheme", "W4A16"], ["marlin-24"]),
        (["--sparse-format", BITMASKS[1], "--sparsity", "0.6"], ["only 2:4"]),
        (
            ["--sparse-format", BITMASKS[0], "--sparse-targets", "up_proj"],
            ["--sparse-targets", "re:"],
        ),
        (["--sparse-ignore", "lm_head", *PRUNE], ["need a --sparse-format"]),
        (
            [
                "--recipe",
                recipe_text(SparseStorageModifier={"format": BITMASKS[0]}),
                "--sparse-format",
                BITMASKS[1],
            ],
            ["only one bitmask format"],
        ),
    ],
)
def test_what_cannot_be_stored_is_refused_before_any_work(flags, naming, pruned, out):
    assert_refused("compress", pruned, "-o", out, *flags, naming=naming)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8])
def test_arrays_are_packed_and_unpacked(dtype):
    values = (50 * torch.randn(700, 500)).to(dtype) * (torch.rand(700, 500) < 0.3)
    values[values == 0] = 0
    packed = arrays.pack_sparse(values, BITMASKS[0])
    assert torch.equal(packed["compressed"], values[values != 0])
    assert torch.equal(arrays.unpack_sparse(packed), values)
    nothing = torch.zeros_like(values)
    for name in BITMASKS:
        assert torch.equal(arrays.unpack_sparse(arrays.pack_sparse(nothing, name)), nothing)
    with pytest.raises(ValueError, match="not 2:4"):
        arrays.pack_sparse(values, BITMASKS[1])
