"""Jobs on several ranks, as threads and over MPI, against one rank or the decoded weights."""

import json
import os
import shutil

import peers
import pytest
import torch
from families import tiny_of
from peers import recipe_text, tensors_of
from product import EXECUTABLE, MPIRUN, ROOT, assert_refused, burnish, burnish_json, run
from safetensors.torch import save_file

ROWS = peers.random_rows([30, 9])
needs_mpi = pytest.mark.skipif(MPIRUN is None, reason="MPICH is not installed")


def launched(*arguments, check=True):
    return run(MPIRUN, "-n", 2, EXECUTABLE, *arguments, "--threads", 1, check=check)


@pytest.fixture(scope="module")
def awkward(tmp_path_factory):
    """Fewer key heads than ranks, biases, an odd vocabulary, and groups that ranks must split."""
    folder = tmp_path_factory.mktemp("awkward")
    sizes = {"hidden_size": 256, "intermediate_size": 384, "num_hidden_layers": 1}
    model = peers.tiny_model(attention_bias=True, mlp_bias=True, vocab_size=261, **sizes)
    model.save_pretrained(folder / "float32")
    model.half().save_pretrained(folder / "float16")
    return folder


def assert_same_on_any_ranks(folder, expected, scratch, tolerance=1e-4):
    for ranks in (1, 2, 4):
        ours = peers.our_logits(folder, ROWS, scratch, ranks)
        for name, logits in expected.items():
            # A token at a time, integer codes are multiplied by 16-bit scales without rounding.
            limit = (tolerance if "decoded" in name else 1e-4) * logits.abs().max().item()
            torch.testing.assert_close(ours[name], logits, rtol=0, atol=limit)


def assert_runs_as_its_decoded_weights(folder, scratch, tolerance=1e-4):
    burnish("convert", folder, "-o", scratch / "dense", "--to", "dense")
    expected = peers.our_logits(scratch / "dense", ROWS, scratch)
    assert_same_on_any_ranks(folder, expected, scratch, tolerance)


def weights_only(**weights):
    group = {"targets": ["Linear", "Embedding"], "weights": weights}
    return ["--recipe", recipe_text(QuantizationModifier={"config_groups": {"all": group}})]


PAIRED = ["--sparsity", "2:4", "--prune", "magnitude"]


@pytest.mark.parametrize(
    "flags",
    [
        *(["--scheme", name] for name in ("W3A16", "W4A16", "W4A16_ASYM", "W8A16")),
        *(["--scheme", name] for name in ("NVFP4A16", "MXFP4A16", "MXFP6A16", "MXFP8A16")),
        weights_only(num_bits=5, symmetric=False, group_size=32),
        weights_only(num_bits=4, strategy="channel"),
        weights_only(num_bits=8, type="float", strategy="tensor"),
        weights_only(num_bits=8, type="float", strategy="block", block_structure=[128, 128]),
        [*PAIRED, "--sparse-format", "sparse-bitmask"],
        [*PAIRED, "--sparse-format", "sparse-24-bitmask"],
        [*PAIRED, "--sparse-format", "sparse-24-bitmask", *weights_only(type="float")],
    ],
    ids=str,
)
def test_each_format_gives_the_dense_product_on_any_ranks(flags, awkward, out, tmp_path):
    burnish("compress", awkward / "float32", "-o", out, *flags, "--runtime", "none")
    assert_runs_as_its_decoded_weights(out, tmp_path)


@pytest.mark.parametrize("layout", ["awq", "gptq", "scattered", "marlin-24", "squeezellm"])
def test_other_layouts_do_too(layout, awkward, out, tmp_path):
    flags = [*PAIRED, "--scheme", "W4A16", "--sparse-format", "marlin-24"]
    flags = flags if layout == "marlin-24" else ["--scheme", "W4A16_ASYM"]
    burnish("compress", awkward / "float16", "-o", tmp_path / "first", *flags)
    if layout == "marlin-24":
        return assert_runs_as_its_decoded_weights(tmp_path / "first", tmp_path, 3e-3)
    burnish("convert", tmp_path / "first", "-o", out, "--to", "awq" if layout == "awq" else "gptq")
    tensors, config = tensors_of(out), json.loads((out / "config.json").read_text())
    for module in [name.removesuffix("g_idx") for name in tensors if name.endswith("g_idx")]:
        groups = tensors[module + "g_idx"]
        if layout == "scattered":
            tensors[module + "g_idx"] = groups[torch.randperm(len(groups))]
            config["quantization_config"]["desc_act"] = True
        elif layout == "squeezellm":
            rows = tensors[module + "qweight"].shape[1]
            tensors[module + "lookup_table"] = torch.randn(rows, 16) / 10
            for part in ("g_idx", "scales", "qzeros"):
                del tensors[module + part]
            config["quantization_config"] = {"quant_method": "squeezellm", "wbits": 4}
    save_file(tensors, out / "model.safetensors")
    (out / "config.json").write_text(json.dumps(config | {"dtype": "float32"}))
    return assert_runs_as_its_decoded_weights(out, tmp_path, 3e-3)


@pytest.mark.parametrize(
    "modifiers",
    [
        {"QuantizationModifier": {"scheme": "FP8_DYNAMIC"}},
        {"QuantizationModifier": {"scheme": "NVFP4"}},
        {"QuantizationModifier": {"scheme": "FP8", "kv_cache_scheme": {"strategy": "attn_head"}}},
        {"QuIPModifier": {"rotations": ["v", "u"], "transform_block_size": 128}},
    ],
    ids=str,
)
def test_rounded_and_rotated_activations_do_not_depend_on_ranks(modifiers, awkward, ids, tmp_path):
    flags = ["--recipe", recipe_text(**modifiers), "--dataset", ids, "--eval-samples", 0]
    burnish("compress", awkward / "float32", "-o", tmp_path / "out", *flags, "--runtime", "none")
    rows = peers.random_rows([2] * 32)
    one, four = (peers.our_logits(tmp_path / "out", rows, tmp_path, ranks) for ranks in (1, 4))
    # The last bit of a sum can flip a code, and so change its row. A mistake changes all.
    errors = sorted(((four[name] - one[name]).norm() / one[name].norm()).item() for name in one)
    assert errors[len(errors) // 2] < 1e-4


def test_a_count_that_does_not_divide_the_heads_is_refused_with_those_that_do(tiny, ids):
    assert_refused("eval", tiny, "--dataset", ids, "--tp", 3, naming=["3 ranks", "1, 2, 4."])


def test_eval_and_generation_are_the_same(tiny):
    for command, key in [
        (["eval", tiny, "--reference", tiny, "--dataset", "self", "--seq-len", 20], "perplexity"),
        (["generate", tiny, "--prompt", "a", "--prompt", "bc", "--max-tokens", 20], "completions"),
    ]:
        one, four = (burnish_json(*command, "--tp", ranks)[key] for ranks in (1, 4))
        assert four == (pytest.approx(one, 1e-4) if key == "perplexity" else one)


def test_without_data_the_bytes_are_the_same(tiny, out, tmp_path):
    flags = [*PAIRED, "--scheme", "FP8_DYNAMIC", "--sparse-format", "sparse-24-bitmask"]
    results = [
        burnish_json("compress", tiny, "-o", folder, *flags, "--tp", ranks)
        for folder, ranks in [(out, 1), (tmp_path / "three", 3)]
    ]
    burnish("diff", out, tmp_path / "three")
    assert results[1]["weight_error"] == pytest.approx(results[0]["weight_error"])
    assert results[1]["sparsity"] == results[0]["sparsity"]


def assert_alike(first, second, share):
    """In the first block, where no earlier rounding has been amplified."""
    ours, theirs = tensors_of(first), tensors_of(second)
    assert ours.keys() == theirs.keys()
    for name in [name for name in ours if ".0." in name]:
        exact = not ours[name].is_floating_point()
        close = torch.isclose(
            ours[name].double(), theirs[name].double(), 0 if exact else 1e-3, 1e-5
        )
        assert close.double().mean() >= share, name


EXAMPLES = ["w4a16_gptq", "w4a16_imatrix", "w8a8_smoothquant_gptq", "mixed_kv_cache"]
EXAMPLES += ["sparse24_sparsegpt", "sparse50_wanda", "w4a16_awq"]


@pytest.mark.parametrize(
    ("family", "example"), [*(("llama", name) for name in EXAMPLES), ("qwen2_moe", "w4a16_gptq")]
)
def test_calibration_equals_one_ranks_up_to_rounding(family, example, ids, tmp_path):
    tiny_of(family).save_pretrained(tmp_path / "source")
    flags = ["--recipe", ROOT / "examples" / "recipes" / f"{example}.yaml", "--dataset", ids]
    one, three = (
        burnish_json("compress", tmp_path / "source", "-o", tmp_path / str(n), *flags, "--tp", n)
        for n in (1, 3)
    )
    assert_alike(tmp_path / "1", tmp_path / "3", 0.9)
    assert three["evaluation"]["tokens"] == one["evaluation"]["tokens"]
    assert three["evaluation"]["kl"] == pytest.approx(one["evaluation"]["kl"], 0.1)


def test_autoround_on_whole_batches_learns_as_well(tiny, ids, tmp_path):
    recipe = recipe_text(AutoRoundModifier={"scheme": "W4A16", "iters": 8, "batch_size": 20})
    flags = ["--recipe", recipe, "--dataset", ids, "--samples", 20]
    for ranks in (1, 2):
        burnish("compress", tiny, "-o", tmp_path / str(ranks), *flags, "--tp", ranks)
    assert_alike(tmp_path / "1", tmp_path / "2", 0.8)


def test_training_divides_the_batch(tiny, ids, tmp_path):
    config = "{sparsity: 0.5, optimizer: {type: sgd, lr: 0.1}, batch_size: 3, save_steps: 2}"
    flags = ["--dataset", ids, "--config", config, "--steps", 4]
    one, two = (
        burnish_json("train", tiny, "-o", tmp_path / str(n), *flags, "--tp", n) for n in (1, 2)
    )
    assert two["losses"] == pytest.approx(one["losses"], 1e-5)
    assert_alike(tmp_path / "1", tmp_path / "2", 1)


@pytest.fixture
def poisoned(tiny, tmp_path):
    """A NaN that only the second of two ranks reads."""
    folder = shutil.copytree(tiny, tmp_path / "poisoned")
    tensors = tensors_of(folder)
    tensors["model.layers.1.mlp.up_proj.weight"][-1, 0] = torch.nan
    save_file(tensors, folder / "model.safetensors")
    return folder


def test_when_one_thread_fails_all_stop_with_its_message(poisoned, ids, out):
    assert_refused("eval", poisoned, "--dataset", ids, "--tp", 2, naming=["Rank 1", "up_proj"])
    assert_refused("compress", poisoned, "-o", out, "--scheme", "W4A16", "--tp", 4, naming=["NaN"])
    assert not out.exists()


@needs_mpi
def test_mpi_gives_what_threads_give_and_prints_once(tiny, ids, out, tmp_path):
    generate = ["generate", tiny, "--prompt", "a", "--max-tokens", 20, "--tp", 2, "-q"]
    assert launched(*generate).stdout == burnish(*generate).stdout
    flags = ["--scheme", "W4A16", "--dataset", ids, "--json"]
    result = json.loads(launched("compress", tiny, "-o", out, *flags).stdout)
    threads = burnish_json("compress", tiny, "-o", tmp_path / "threads", *flags[:-1], "--tp", 2)
    assert result["evaluation"] == threads["evaluation"]
    burnish("diff", out, tmp_path / "threads")


@needs_mpi
def test_a_command_without_ranks_runs_once_under_mpi(tiny, tmp_path):
    flags = ["--dataset", ROOT / "LICENSE", "-o"]
    launched("tokenize", tiny, *flags, tmp_path / "launched.safetensors")
    burnish("tokenize", tiny, *flags, tmp_path / "plain.safetensors")
    assert len({path.read_bytes() for path in tmp_path.iterdir()}) == 1
    assert "" != launched("diff", tiny, tiny).stdout == burnish("diff", tiny, tiny).stdout


@needs_mpi
def test_when_one_process_fails_all_stop_with_its_message(poisoned, ids):
    for flags, message in [([], "Rank 1"), (["--tp", 4], "started 2 ranks")]:
        result = launched("eval", poisoned, "--dataset", ids, *flags, check=False)
        assert (result.returncode, result.stderr.count(message)) == (2, 1), result.stderr


def test_another_launcher_is_named(tiny, ids):
    environment = os.environ | {"OMPI_COMM_WORLD_SIZE": "2"}
    assert_refused("eval", tiny, "--dataset", ids, env=environment, naming=["MPICH"])
