"""Whole jobs with --device cuda beside the CPU's: emulated, and on a GPU if there is one."""

import json
import os
import re

import peers
import pytest
from product import (
    EXECUTABLE,
    ROOT,
    burnish,
    burnish_json,
    files_of,
    run,
    training_flags,
    write_ids,
)

RECIPES = sorted((ROOT / "examples" / "recipes").glob("*.yaml"))


@pytest.fixture(scope="module", params=["emulated", "cuda"])
def device(request):
    tried = burnish("eval", "/", "--dataset", "self", device=request.param, check=False)
    assert "disagrees" not in tried.stderr and "GPU failed" not in tried.stderr, tried.stderr
    if request.param == "cuda" and tried.returncode == 3:
        pytest.skip(tried.stderr.strip())
    return request.param


@pytest.fixture
def few_ids(tmp_path):
    return write_ids(tmp_path / "few.jsonl", peers.random_rows([37, 21] * 8))


def test_the_program_starts_without_any_of_nvidias_libraries():
    names = [line.split()[0] for line in run("ldd", EXECUTABLE).stdout.splitlines()]
    assert any(name.startswith("libopenblas") for name in names)
    assert not [name for name in names if name.startswith(("libcu", "libnv"))]


@pytest.mark.parametrize("dtype", ["bfloat16", "float16"])
@pytest.mark.parametrize("scheme", ["W4A16_ASYM", "W3A16", "FP8_BLOCK", "NVFP4A16", "MXFP4A16"])
def test_a_job_without_data_writes_the_cpus_bytes(wide, tmp_path, device, scheme, dtype):
    for name in ("cpu", device):
        burnish("compress", wide[dtype], "-o", tmp_path / name, "--scheme", scheme, device=name)
    assert files_of(tmp_path / device) == files_of(tmp_path / "cpu")


@pytest.mark.parametrize("recipe", RECIPES, ids=lambda path: path.stem)
def test_a_recipe_loses_as_little_as_on_the_cpu(tiny, tmp_path, few_ids, device, recipe, unseen_kl):
    recipe = re.sub(r"iters: \d+", "iters: 3", recipe.read_text())  # The emulator is slow.
    options = ["--recipe", recipe, "--dataset", few_ids, "--samples", 12, "--eval-samples", 0]
    options += training_flags(tiny, *options)
    cpu, ours = (
        burnish_json("compress", tiny, "-o", tmp_path / name, *options, device=name)
        for name in ("cpu", device)
    )
    assert ours["weight_error"] == pytest.approx(cpu["weight_error"], rel=0.02)
    assert unseen_kl(tmp_path / device) == pytest.approx(unseen_kl(tmp_path / "cpu"), rel=0.03)


@pytest.mark.parametrize("family", ["gpt2", "qwen3"])
def test_evaluation_and_generation_agree_with_the_cpu(tmp_path, few_ids, device, family):
    dense, packed = tmp_path / "dense", tmp_path / "packed"
    peers.tiny_model(family).half().save_pretrained(dense)
    peers.tiny_tokenizer().save_pretrained(dense)
    models = [dense]
    if family != "gpt2":
        burnish("compress", dense, "-o", tmp_path / "ct", "--scheme", "W4A16_ASYM")
        burnish("convert", tmp_path / "ct", "-o", packed, "--to", "gptq")
        models.append(packed)
    evaluate = ["eval", models[-1], "--reference", dense, "--dataset", few_ids, "--samples", 2]
    cpu, ours = (burnish_json(*evaluate, device=name) for name in ("cpu", device))
    assert ours["perplexity"] == pytest.approx(cpu["perplexity"], rel=1e-4)
    assert ours["kl"] == pytest.approx(cpu["kl"], rel=1e-3)
    sample = ["eval", models[-1], "--dataset", "self", "--samples", 2, "--seq-len", 6]
    cpu, ours = (burnish_json(*sample, device=name) for name in ("cpu", device))
    assert ours["perplexity"] == pytest.approx(cpu["perplexity"], rel=1e-4)


def test_hidden_states_that_do_not_fit_wait_on_the_host_and_change_nothing(tiny, tmp_path, few_ids):
    options = ["--scheme", "W4A16", "--method", "awq", "--dataset", few_ids, "--eval-samples", 0]
    for size in (1 << 30, 0):
        environment = os.environ | {"EMULATED_GPU_BYTES": str(size)}
        command = ["compress", tiny, "-o", tmp_path / str(size), *options]
        log = burnish(*command, device="emulated", env=environment).stderr
        assert ("are kept in main memory" in log) == (size == 0)
    assert files_of(tmp_path / "0") == files_of(tmp_path / str(1 << 30))


@pytest.mark.parametrize("linked", [True, False])
def test_two_ranks_agree_with_one(tiny, tmp_path, few_ids, linked):
    environment = os.environ | ({} if linked else {"EMULATED_GPU_APART": "1"})
    gptq = ["--scheme", "W4A16", "--method", "gptq", "--samples", 8, "--eval-samples", 0]
    results = []
    for ranks in (1, 2):
        out = tmp_path / str(ranks)
        flags = ["--dataset", few_ids, "--tp", ranks, "--verbose", "--json"]
        jobs = [["compress", tiny, "-o", out, *gptq], ["eval", tmp_path / "1", "--samples", 2]]
        runs = [burnish(*job, *flags, device="emulated", env=environment) for job in jobs]
        for log in (done.stderr for done in runs):
            assert ("exchange tensors directly" in log) == (linked and ranks > 1)
            assert ("through main memory" in log) == (not linked and ranks > 1)
        results.append([json.loads(done.stdout) for done in runs])
    (alone, measured_alone), (shared, measured_shared) = results
    assert shared["weight_error"] == pytest.approx(alone["weight_error"], rel=0.01)
    assert measured_shared["perplexity"] == pytest.approx(measured_alone["perplexity"], rel=1e-4)


def test_experts_whose_sweeps_wait_together_lose_as_little_as_on_the_cpu(tmp_path, few_ids, device):
    peers.tiny_model("mixtral").save_pretrained(tmp_path / "dense")
    options = ["--scheme", "W4A16", "--method", "gptq", "--sparsity", 0.5, "--dataset", few_ids]
    options += ["--eval-samples", 0]
    cpu, ours = (
        burnish_json("compress", tmp_path / "dense", "-o", tmp_path / name, *options, device=name)
        for name in ("cpu", device)
    )
    assert ours["weight_error"] == pytest.approx(cpu["weight_error"], rel=0.02)


def test_training_follows_the_cpu(tiny, tmp_path, few_ids, device):
    sparsity = "{type: rigl, sparsity: 0.5, schedule: [0, 2], param_name_patterns: k_proj}"
    config = f"{{sparsity: {sparsity}, batch_size: 1}}"
    options = ["--dataset", few_ids, "--steps", 3, "--config", config, "--eval-samples", 0]
    cpu, ours = (
        burnish_json("train", tiny, "-o", tmp_path / name, *options, device=name)
        for name in ("cpu", device)
    )
    assert ours["losses"] == pytest.approx(cpu["losses"], rel=1e-3)
    assert ours["sparsity"] == 0.5


def test_a_job_that_needs_no_gpu_says_so(tiny):
    assert "does not use the GPU" in burnish("diff", tiny, tiny, "--device", "cuda").stderr
