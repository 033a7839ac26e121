"""An interrupted job resumes, and writes the same files as one that was never interrupted."""

import json
import random
import re
import shutil
import signal
import subprocess

import numpy as np
import peers
import pytest
import vision
from families import tiny_of
from interruptions import UNFINISHED, Job, inject_everywhere, kill_at_random
from peers import recipe_text
from product import EMULATOR, EXECUTABLE, assert_refused, burnish, write_ids
from safetensors import numpy as numpy_files
from safetensors import safe_open
from safetensors.torch import load_file, save_file

W4 = {"scheme": "W4A16", "targets": ["Linear"], "ignore": ["lm_head"]}
OWL = {"sparsity": 0.5, "sparsity_profile": "owl", "owl_m": 3, "owl_lmbda": 0.05}
GPTQ = ["--scheme", "W4A16", "--method", "gptq"]
TRAINING = "{sparsity: {type: rigl, sparsity: 0.5, schedule: 2}, batch_size: 2, save_steps: 2}"
MIXED = {
    "GPTQModifier": {"scheme": "W4A16", "targets": ["re:.*mlp"]},
    "QuantizationModifier": {"scheme": "FP8", "targets": ["re:.*self_attn"]},
}
JOBS = {
    "gptq": GPTQ,
    "ranks": [*GPTQ, "--tp", 2],
    "awq, then gptq": ["--recipe", recipe_text(AWQModifier=W4, GPTQModifier=W4)],
    "static scales and the head": [
        "--recipe",
        recipe_text(GPTQModifier={"scheme": "FP8", "targets": ["Linear"]}),
    ],
    "refine, pruning first": ["--sparsity", "2:4", "--prune", "refine", "--scheme", "W4A16"],
    "distill to a size": ["--fit", "4.5bits", "--method", "distill"],
    "autoround": ["--recipe", recipe_text(AutoRoundModifier=W4 | {"iters": 4})],
    "awq": ["--scheme", "W4A16", "--method", "awq"],
    "smoothing and static scales": [
        "--recipe",
        recipe_text(SmoothQuantModifier={}, QuantizationModifier=W4 | {"scheme": "FP8"}),
    ],
    "rotations": ["--recipe", recipe_text(SpinQuantModifier={}, RefineModifier=W4)],
    "gptq beside rounding": ["--recipe", recipe_text(**MIXED)],
    "smoothing, then gptq beside rounding": [
        "--recipe",
        recipe_text(SmoothQuantModifier={}, **MIXED),
    ],
    "awq, then gptq beside rounding": [
        "--recipe",
        recipe_text(AWQModifier={"duo_scaling": False}, **MIXED),
    ],
    "wanda": ["--sparsity", "0.5", "--prune", "wanda"],
    "owl": ["--recipe", recipe_text(SparseGPTModifier=OWL | {"ignore": ["lm_head"]})],
    "three steps": ["--sparsity", "2:4", "--scheme", "W8A8", "--sparse-format", "sparse-bitmask"],
}


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deep")
    peers.tiny_model(num_hidden_layers=3).bfloat16().save_pretrained(folder)
    return folder


def saved_state(out):
    """Returns the path and the description of the first rank's last state."""
    states = (out / UNFINISHED).glob("*/state-0-*")
    last = max(states, key=lambda path: int(path.stem.rsplit("-", 1)[1]))
    with safe_open(last, "np") as file:
        return last, json.loads(file.metadata()["burnish_job"])


def drop_hidden_states(out):
    """Rewrites each state as a GPU job would have saved it. Returns whether any had a cache."""
    found = False
    for path in (out / UNFINISHED).glob("*/state-*"):
        with safe_open(path, "np") as file:
            metadata, names = file.metadata(), file.keys()
            tensors = {name: file.get_tensor(name) for name in names if "carried/" not in name}
        found |= len(tensors) < len(names)
        tensors["balance"] = np.zeros(1, np.uint64)
        data = numpy_files.save(tensors, metadata)
        tensors["balance"] -= np.frombuffer(data + bytes(-len(data) % 8), np.uint64).sum()
        path.write_bytes(numpy_files.save(tensors, metadata))
    return found


@pytest.fixture(params=[False, True], ids=["cached", "replayed"])
def replays(request):
    return request.param


def stop_at_every_commit(job, replays):
    """Returns the number of commits."""
    finished, commits, dropped, logs = set(), 0, False, ""
    while (result := job.run("-v", fault="after commit 1")).returncode == -signal.SIGKILL:
        worked_on = set(re.findall(r"^(\S+): weight error", result.stderr, re.MULTILINE))
        assert not worked_on & finished
        assert not job.loads()
        finished = set(saved_state(job.out)[1]["rounding_errors"])
        dropped |= replays and drop_hidden_states(job.out)
        logs += result.stderr
        commits += 1
    assert dropped == replays == ("Recomputing the hidden states" in logs)
    assert "cannot be used" not in logs
    assert result.returncode == 0, result.stderr
    assert "Resuming an earlier run" in result.stderr
    job.finish()
    return commits


@pytest.mark.parametrize("name", [name for name in JOBS if name != "ranks"])
def test_a_job_resumes_from_every_block_and_solves_none_twice(name, replays, deep, ids, tmp_path):
    job = Job(tmp_path, "compress", deep, "--dataset", ids, *JOBS[name])
    assert stop_at_every_commit(job, replays) >= 5


@pytest.mark.parametrize("family", ["qwen3_moe", "gpt_oss", "gpt2"])
@pytest.mark.parametrize("name", ["gptq", "refine, pruning first"])
def test_blocks_are_replayed_from_any_layout(family, name, ids, tmp_path):
    tiny_of(family).save_pretrained(tmp_path / "source")
    job = Job(tmp_path, "compress", tmp_path / "source", "--dataset", ids, *JOBS[name])
    assert stop_at_every_commit(job, replays=True) >= 4


@pytest.mark.parametrize("family", ["gemma4_text", "glm_moe_dsa"])
def test_tensors_that_blocks_share_are_kept(family, replays, ids, tmp_path):
    tiny_of(family).save_pretrained(tmp_path / "source")
    job = Job(tmp_path, "compress", tmp_path / "source", "--dataset", ids, "--scheme", "W4A16")
    assert stop_at_every_commit(job, replays) >= 4


def test_ranks_replay_together(deep, ids, tmp_path):
    job = Job(tmp_path, "compress", deep, "--dataset", ids, "--scheme", "W4A16", "--tp", 2)
    # Each rank commits on its own, so the job resumes after either the first or the second block.
    job.run(fault="after commit 5")
    assert drop_hidden_states(job.out)
    assert "Recomputing the hidden states" in job.finish().stderr


def test_a_gpu_job_saves_no_hidden_states_and_resumes_from_its_blocks(deep, tmp_path):
    ids = write_ids(tmp_path / "few.jsonl", peers.random_rows([16] * 4))
    flags = [*GPTQ, "--dataset", ids, "--eval-samples", 0, "--device", "cuda"]
    job = Job(tmp_path, "compress", deep, *flags, executable=EMULATOR)
    job.run(fault="after commit 3")
    assert len(saved_state(job.out)[1]["rounding_errors"]) == 2 * 7
    assert not drop_hidden_states(job.out)
    assert "Recomputing the hidden states" in job.finish().stderr


def test_ranks_resume_together_whichever_had_committed(deep, ids, tmp_path):
    job = Job(tmp_path, "compress", deep, "--dataset", ids, *JOBS["ranks"])
    assert inject_everywhere(job, "after", "commit") == 2 * 5


def test_saliencies_and_the_tokens_of_experts_are_kept(replays, ids, tmp_path):
    tiny_of("qwen3_moe").save_pretrained(tmp_path / "source")
    reap = {"sparsity": 0.34, "report_path": "reap.json"}
    recipe = recipe_text(REAPPruningModifier=reap, QuantizationModifier=W4 | {"scheme": "FP8"})
    job = Job(tmp_path, "compress", tmp_path / "source", "--dataset", ids, "--recipe", recipe)
    assert "reap.json" in job.expected
    assert stop_at_every_commit(job, replays) >= 8


@pytest.mark.parametrize("family", ["qwen3_vl", "mllama", "llava"])
def test_images_are_kept_in_the_tower_and_after_it(family, replays, tmp_path):
    vision.save_tiny(family, model := tmp_path / "model")
    rows = [(vision.chat(0, f"Row {i}?"), [vision.picture(i, 64, 32 + i)]) for i in range(4)]
    tokens = tmp_path / "tokens.safetensors"
    burnish("tokenize", model, "--dataset", vision.write_chats(tmp_path, rows), "-o", tokens)
    group = {"weights": {"num_bits": 4, "group_size": 32}, "targets": ["Linear"]}
    recipe = recipe_text(GPTQModifier={"config_groups": {"all": group}, "ignore": ["lm_head"]})
    job = Job(tmp_path, "compress", model, "--dataset", tokens, "--recipe", recipe)
    assert stop_at_every_commit(job, replays) >= 8
    assert json.loads(job.expected["burnish-report.json"])["evaluation"]["image_kl"] > 0


def test_text_that_the_model_sampled_is_not_sampled_again(deep, tmp_path):
    job = Job(tmp_path, "compress", deep, *GPTQ, "--samples", 8, "--seq-len", 32)
    job.run(fault="after commit 1")
    path, state = saved_state(job.out)
    assert (state["pieces"], load_file(path)["sampled_rows"].shape) == (0, (16, 32))
    assert "sampling text" not in job.finish().stderr


@pytest.mark.parametrize("action", ["fail", "kill"])
def test_a_fault_at_any_write_sync_or_rename_loses_nothing(action, deep, tmp_path):
    ids = write_ids(tmp_path / "few.jsonl", peers.random_rows([16] * 4))
    job = Job(tmp_path, "compress", deep, *GPTQ, "--dataset", ids, "--overwrite")
    assert inject_everywhere(job, action, "write", stride=17) >= 5
    assert inject_everywhere(job, action, "sync", stride=3) >= 5
    assert inject_everywhere(job, action, "rename") >= 8


def test_training_and_conversion_survive_a_kill_at_each_rename(deep, ids, tmp_path):
    flags = ["--dataset", ids, "--config", TRAINING, "--steps", 3, "--eval-samples", 1]
    assert inject_everywhere(Job(tmp_path, "train", deep, *flags), "after", "rename") >= 10
    burnish("compress", deep, "-o", tmp_path / "packed", "--scheme", "W4A16")
    job = Job(tmp_path, "convert", tmp_path / "packed", "--to", "dense")
    assert inject_everywhere(job, "after", "rename") >= 8


@pytest.mark.parametrize("method", ["refine", "awq", "search"])
def test_kills_at_random_moments(method, deep, ids, tmp_path):
    data = [] if method == "search" else ["--dataset", ids]
    job = Job(tmp_path, "compress", deep, "--scheme", "W4A16", "--method", method, *data)
    kill_at_random(job, 4, random.Random(0))


def test_whatever_has_changed_is_named_and_the_work_stays(deep, ids, rows, tmp_path):
    source = shutil.copytree(deep, tmp_path / "source")
    job = Job(tmp_path, "compress", source, *GPTQ, "--dataset", ids)
    job.run(fault="after commit 2")

    def assert_named(change, *flags):
        result = job.run(*flags)
        assert result.returncode == 2
        assert f"differs in {change}. Repeat" in result.stderr

    assert_named("the recipe", "--group-size", 64)
    assert_named("--tp", "--tp", 2)
    write_ids(ids, [[7, *row[1:]] for row in rows])
    assert_named("the data")
    write_ids(ids, rows)
    tensors = load_file(deep / "model.safetensors")
    tensors["model.layers.2.mlp.up_proj.weight"][5, 5] += 1
    save_file(tensors, source / "model.safetensors")
    assert_named("the weights")
    # A fresh copy of the same weights, as on another machine, is no change.
    shutil.copy(deep / "model.safetensors", source)
    assert json.loads(job.finish("--json", "--threads", 3).stdout)["resumed"]


def test_a_fit_resumes_only_among_the_schemes_that_it_measured(deep, ids, tmp_path):
    flags = ["--fit", "6bits", "--scheme", "MXFP4A16,W4A16,W8A16", "--dataset", ids]
    job = Job(tmp_path, "compress", deep, *flags)
    job.run(fault="after commit 1")
    assert "the schemes that --fit may choose. Repeat" in job.run("--gpu", "T4").stderr


def test_overwrite_starts_another_job_afresh_and_data_free_ones_go_by_file_times(deep, tmp_path):
    source = shutil.copytree(deep, tmp_path / "source")
    job = Job(tmp_path, "compress", source, "--scheme", "FP8_DYNAMIC")
    job.run(fault="after commit 1")
    (source / "model.safetensors").touch()
    assert "differs in the weights, or the times of their files" in job.run().stderr
    assert "Starting again" in job.finish("--overwrite").stderr


@pytest.mark.parametrize("victim", ["state-0-2.safetensors", "step-1/model.safetensors"])
def test_work_that_was_damaged_is_reported_and_done_again(victim, deep, ids, tmp_path):
    job = Job(tmp_path, "compress", deep, *GPTQ, "--dataset", ids)
    job.run(fault="after commit 2")
    (path,) = (job.out / UNFINISHED).glob(f"*/{victim}")
    damaged = bytearray(path.read_bytes())
    damaged[-9 if "state" in victim else 100] ^= 1
    path.write_bytes(damaged)
    result = job.run()
    assert "cannot be used, so this starts again" in result.stderr
    assert (job.out / "model.safetensors").read_bytes() == job.expected["model.safetensors"]


def test_work_that_was_deleted_is_done_again(deep, ids, tmp_path):
    job = Job(tmp_path, "compress", deep, *GPTQ, "--dataset", ids)
    for victim in ("job.json", "step-1/model.safetensors"):
        job.run("--overwrite", fault="after commit 2")
        next((job.out / UNFINISHED).glob(f"*/{victim}")).unlink()
        assert "this starts again" in job.run("--overwrite").stderr
        assert (job.out / "model.safetensors").read_bytes() == job.expected["model.safetensors"]


def test_a_disk_without_hard_links_loses_nothing_either(deep, tmp_path, monkeypatch):
    monkeypatch.setenv("BURNISH_NO_LINKS", "1")
    assert inject_everywhere(Job(tmp_path, "compress", deep, *GPTQ), "fail", "rename") >= 8


def test_a_checkpoint_of_training_is_its_own_jobs_and_is_used_only_whole(deep, ids, tmp_path):
    flags = ["--dataset", ids, "--config", TRAINING, "--steps", 3, "--eval-samples", 0]
    job = Job(tmp_path, "train", deep, *flags)
    job.run(fault="after rename 1")
    other = ["compress", deep, "-o", job.out, *GPTQ]
    assert_refused(*other, naming=["checkpoint-2", "another job", "--overwrite"])
    # Its own checkpoint counts as room for one.
    room = int(re.search(r"needs (\d+)", job.run(fault="leave bytes 1").stderr)[1]) * 10**6
    assert "Resuming from step 2" in job.run(fault=f"leave bytes {room - 10**6}").stderr
    assert job.differing() == []
    burnish(*other, "--overwrite")
    assert not list(job.out.glob("checkpoint*"))

    job.clear()
    job.run(fault="after rename 1")
    with (job.out / "checkpoint-2" / "model.safetensors").open("r+b") as file:
        file.seek(100_000)
        file.write(bytes(8))
    assert "has changed since it was saved. Pass --overwrite" in job.run().stderr
    job.finish("--overwrite")


def test_a_small_disk_is_noticed_at_the_start(deep, ids, tmp_path):
    job = Job(tmp_path, "compress", deep, *GPTQ, "--dataset", ids)
    size = len(job.expected["model.safetensors"])
    refusal = job.run(fault=f"leave bytes {size // 2}")
    assert (refusal.returncode, job.out.exists()) == (3, False)
    assert re.search(r"needs 3\d\d.\d kB, but its disk has", refusal.stderr)
    assert "block 1" not in refusal.stderr
    # A disk with no room for hidden states is enough.
    assert job.run(fault=f"leave bytes {2 * size}").returncode == 0
    assert (job.out / "model.safetensors").read_bytes() == job.expected["model.safetensors"]


def test_ctrl_c_says_how_to_resume_and_a_second_job_is_kept_out_meanwhile(deep, ids, out):
    flags = ["-o", out, "--dataset", ids, "--config", TRAINING, "--steps", 100_000]
    with subprocess.Popen(
        [EXECUTABLE, "train", deep, *map(str, flags)],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as first:
        assert any("Training on" in line for line in first.stderr)
        second = burnish("compress", deep, "-o", out, "--scheme", "W4A16", check=False)
        first.send_signal(signal.SIGINT)
        assert "Run the same command to resume" in first.stderr.read()
    assert first.returncode == -signal.SIGINT
    assert (second.returncode, "Another job is writing" in second.stderr) == (2, True)
