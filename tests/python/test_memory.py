"""--memory is obeyed, and a job that cannot fit says so before it starts."""

import functools
import os
import re
import resource

import peers
import pytest
import vision
from families import tiny_of
from peers import recipe_text
from product import assert_refused, burnish, burnish_json, write_ids

W4 = {"scheme": "W4A16", "targets": ["Linear"], "ignore": ["lm_head"]}
JOBS = {
    "gptq": ["--scheme", "W4A16", "--method", "gptq"],
    "distill to a size": ["--fit", "4.5bits", "--scheme", "W4A16,W8A16", "--method", "distill"],
    "pruning by refine": ["--sparsity", "2:4", "--prune", "refine"],
    "awq": ["--scheme", "W4A16", "--method", "awq"],
    "integer activations": ["--scheme", "W8A8"],
    "sparsegpt": ["--sparsity", "2:4"],
    "autoround": ["--recipe", recipe_text(AutoRoundModifier=W4 | {"iters": 1, "batch_size": 2})],
    "the head": ["--recipe", recipe_text(GPTQModifier=W4 | {"ignore": []})],
}


def least_memory(*arguments):
    """What the refusal of a job says that it needs."""
    refusal = burnish(*arguments, "--memory", "1MB", check=False, device="cpu")
    assert refusal.returncode == 3, refusal.stderr
    return round(1e6 * float(re.search(r"needs ([\d.]+) MB of memory", refusal.stderr)[1]))


def assert_fits_and_changes_nothing(scratch, *arguments):
    """Returns the results with the least memory, and with all."""
    arguments += ("--max-kl", "inf")  # Pruning ruins a random model.
    limit = least_memory(*arguments, "-o", scratch / "tight")
    assert not (scratch / "tight").exists()
    tight = burnish_json(*arguments, "-o", scratch / "tight", "--memory", limit, device="cpu")
    free = burnish_json(*arguments, "-o", scratch / "free", device="cpu")
    assert tight["peak_memory_bytes"] <= limit
    assert tight["spilled_bytes"] > free["spilled_bytes"] == 0
    peers.assert_same_tensors(*(peers.tensors_of(scratch / name) for name in ("tight", "free")))
    for result in (tight, free):
        for key in ("verdict", "verdict_text"):
            del result["evaluation"][key]
    assert tight["evaluation"] == pytest.approx(free["evaluation"], rel=1e-5)
    return limit, free


@pytest.fixture(scope="module")
def broad(tmp_path_factory):
    """Wide enough that its work outweighs the program itself."""
    folder = tmp_path_factory.mktemp("broad")
    sizes = {"hidden_size": 512, "intermediate_size": 1536, "vocab_size": 4096}
    peers.tiny_model(**sizes).bfloat16().save_pretrained(folder)
    return folder


@pytest.mark.parametrize("name", JOBS)
def test_each_method_keeps_to_the_least_that_it_asks_for(name, broad, ids, tmp_path):
    assert_fits_and_changes_nothing(tmp_path, "compress", broad, "--dataset", ids, *JOBS[name])


EXPERT_SHAPES = {
    "many": ("qwen3_moe", {"num_experts": 256, "moe_intermediate_size": 64}),
    "stacked": ("gpt_oss", {"num_local_experts": 512, "intermediate_size": 64}),
    "large": ("qwen3_moe", {"num_experts": 96, "moe_intermediate_size": 512}),
    "wide": ("qwen3_moe", {"num_experts": 8, "moe_intermediate_size": 1024}),
}
OWL = {"sparsity": 0.5, "sparsity_profile": "owl", "owl_m": 5, "owl_lmbda": 0.08}
SMOOTHED = {"SmoothQuantModifier": {}, "QuantizationModifier": W4 | {"scheme": "W8A8"}}
EXPERT_JOBS = JOBS | {
    "refine": ["--scheme", "W4A16"],
    "nvfp4": ["--scheme", "NVFP4"],
    "routed": ["--scheme", "W4A16", "--expert-tokens", "routed"],
    "smoothing alone": ["--recipe", recipe_text(**SMOOTHED)],
    "owl": ["--recipe", recipe_text(WandaPruningModifier=OWL | {"ignore": ["lm_head"]})],
    "magnitude": ["--sparsity", "2:4", "--prune", "magnitude"],
    "reap": ["--recipe", recipe_text(REAPPruningModifier={"sparsity": 0.25})],
}


@pytest.fixture(scope="module")
def with_experts(tmp_path_factory):
    """Gives the folder of a one-block model whose experts outweigh all else."""

    @functools.cache
    def folder_of(shape):
        family, sizes = EXPERT_SHAPES[shape]
        settings = {"hidden_size": 256, "num_hidden_layers": 1, "num_experts_per_tok": 8}
        settings |= {"max_position_embeddings": 2048, "layer_types": ["full_attention"]}
        folder = tmp_path_factory.mktemp(shape)
        tiny_of(family, **settings, **sizes).bfloat16().save_pretrained(folder)
        return folder

    return folder_of


# Each shape and length is one at which that job's largest buffer depends on the experts.
@pytest.mark.parametrize(
    ("name", "shape", "tokens"),
    [
        ("refine", "many", 2048),
        ("nvfp4", "many", 2048),
        ("pruning by refine", "many", 2048),
        ("routed", "many", 2048),
        ("smoothing alone", "many", 2048),
        ("awq", "many", 512),
        ("reap", "many", 2048),
        ("refine", "stacked", 1024),
        ("gptq", "stacked", 128),
        ("magnitude", "stacked", 128),
        ("sparsegpt", "large", 128),
        ("owl", "large", 128),
        ("autoround", "large", 128),
        ("autoround", "wide", 2048),
        ("distill to a size", "wide", 2048),
    ],
)
def test_each_method_keeps_to_it_with_many_experts(
    name, shape, tokens, with_experts, out, tmp_path
):
    ids = write_ids(tmp_path / "row.jsonl", peers.random_rows([tokens]))
    arguments = ["compress", with_experts(shape), "-o", out, *EXPERT_JOBS[name], "--threads", 1]
    arguments += ["--dataset", ids, "--eval-samples", 0]
    limit = least_memory(*arguments)
    peak = burnish_json(*arguments, "--memory", limit, device="cpu")["peak_memory_bytes"]
    assert peak <= limit


def test_refine_holds_one_experts_input_at_a_time(with_experts, out, tmp_path):
    """The inputs of all the experts' last layers would take 256 * 64 floats for each token."""
    peaks = []
    for tokens in (64, 2048):
        ids = write_ids(tmp_path / "row.jsonl", peers.random_rows([tokens]))
        arguments = ["compress", with_experts("many"), "-o", out, "--overwrite", "--dataset", ids]
        arguments += ["--scheme", "W4A16", "--eval-samples", 0, "--threads", 1]
        peaks.append(burnish_json(*arguments, device="cpu")["peak_memory_bytes"])
    assert peaks[1] - peaks[0] < 2048 * 256 * 64 * 4 / 2


def test_training_keeps_to_it_with_every_experts_activations(out, tmp_path):
    sizes = {"num_experts": 16, "num_experts_per_tok": 8, "moe_intermediate_size": 16}
    sizes |= {"num_hidden_layers": 6, "max_position_embeddings": 2048}
    tiny_of("qwen3_moe", **sizes).save_pretrained(tmp_path / "source")
    row = write_ids(tmp_path / "row.jsonl", peers.random_rows([2048]))
    config = "{sparsity: null, batch_size: 1, gradient_checkpointing: false}"
    arguments = ["train", tmp_path / "source", "-o", out, "--dataset", row, "--config", config]
    arguments += ["--steps", 1, "--eval-samples", 0]
    limit = least_memory(*arguments)
    assert burnish_json(*arguments, "--memory", limit, device="cpu")["peak_memory_bytes"] <= limit


def test_rows_that_outweigh_the_limit_wait_on_disk(tiny, tmp_path):
    many = write_ids(tmp_path / "many.jsonl", peers.random_rows([128, 77] * 600))
    flags = ["--scheme", "FP8", "--method", "rtn", "--dataset", many, "--samples", 1190]
    limit, free = assert_fits_and_changes_nothing(tmp_path, "compress", tiny, *flags)
    assert free["peak_memory_bytes"] > 1.5 * limit


def test_experts_and_images_wait_there_too(ids, tmp_path):
    tiny_of("qwen3_moe").save_pretrained(tmp_path / "experts")
    arguments = ["compress", tmp_path / "experts", "--scheme", "W4A16", "--dataset", ids]
    assert_fits_and_changes_nothing(tmp_path / "first", *arguments)

    rows = [(vision.chat(0, f"Row {i}?"), [vision.picture(i, 64, 32 + i)]) for i in range(4)]
    group = {"weights": {"num_bits": 4, "group_size": 32}, "targets": ["Linear"]}
    recipe = recipe_text(GPTQModifier={"config_groups": {"all": group}, "ignore": ["lm_head"]})
    for family in ("qwen3_vl", "mllama"):
        vision.save_tiny(family, model := tmp_path / family)
        tokens = tmp_path / f"{family}.safetensors"
        burnish("tokenize", model, "--dataset", vision.write_chats(tmp_path, rows), "-o", tokens)
        arguments = ["compress", model, "--recipe", recipe, "--dataset", tokens]
        assert_fits_and_changes_nothing(tmp_path / f"from-{family}", *arguments)


def test_the_other_commands_keep_to_it(broad, ids, out):
    training = ["--config", "{sparsity: null, batch_size: 2}", "--steps", 1]
    for arguments in (
        ["eval", broad, "--reference", broad, "--dataset", ids],
        ["train", broad, "-o", out / "trained", "--dataset", ids, *training],
        ["compress", broad, "-o", out / "packed", "--scheme", "W4A16"],
        ["check", out / "packed"],
        ["convert", out / "packed", "-o", out / "dense", "--to", "dense"],
    ):
        limit = least_memory(*arguments)
        result = burnish_json(*arguments, "--memory", limit, device="cpu")
        assert result["peak_memory_bytes"] <= limit, arguments


def test_what_needs_the_whole_model_says_so(tiny, out):
    flags = ["--memory", "20 mib", "--device", "cpu"]
    assert_refused("generate", tiny, "--prompt", "Hi", *flags, naming=["whole model"], status=3)
    arguments = ["compress", tiny, "-o", out, "--scheme", "W4A16", "--method", "gptq"]
    assert_refused(*arguments, *flags, naming=["whole model", "--dataset"], status=3)
    assert_refused(*arguments, "--memory", "8 gigs", naming=["--memory", "8GB"])


def test_a_dry_run_only_warns(tiny, ids):
    flags = ["--scheme", "W4A16", "--dataset", ids, "--dry-run", "--memory", "1MB"]
    (warning,) = burnish_json("compress", tiny, *flags, device="cpu")["warnings"]
    assert "but --memory is 1.0 MB" in warning


def test_a_job_without_hessians_runs_in_few_addresses_and_on_every_core(tiny, out):
    def capped():
        resource.setrlimit(resource.RLIMIT_DATA, (120 << 20, 120 << 20))

    flags = ["compress", tiny, "-o", out, "--scheme", "W4A16", "-v"]
    burnish(*flags, "--threads", 2, device="cpu", preexec_fn=capped)
    said = burnish(*flags, "--overwrite", device="cpu").stderr
    assert f"{len(os.sched_getaffinity(0))} threads" in said


def test_the_default_is_what_the_process_is_allowed(tiny, ids):
    def capped():
        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))

    flags = ["--scheme", "W4A16", "--dataset", ids, "--samples", 50_000, "--dry-run"]
    plan = burnish_json("compress", tiny, *flags, device="cpu", preexec_fn=capped)
    assert plan["expected_memory_bytes"] < 1 << 30 < plan["spilled_bytes"]
