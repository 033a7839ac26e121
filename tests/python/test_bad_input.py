"""Each mistake exits 2, names its place, and leaves no output."""

import http.server
import json
import os
import resource
import shutil
import signal
import subprocess
import threading
from functools import partial

import peers
import pytest
import torch
from product import EXECUTABLE, assert_refused, burnish, write_ids, write_lines
from safetensors.torch import load_file, save_file


@pytest.fixture
def source(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "source")


@pytest.fixture
def refused(source, out):
    def check(*flags, naming, **options):
        scheme = [] if "--scheme" in flags else ["--scheme", "W4A16"]
        assert_refused("compress", source, "-o", out, *scheme, *flags, naming=naming, **options)
        assert not out.exists()

    return check


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_missing_or_truncated_file(name, source, refused):
    os.truncate(source / name, (source / name).stat().st_size - 10)
    refused(naming=[source / name])
    (source / name).unlink()
    refused(naming=[source, name])


def test_a_config_that_belongs_to_other_weights(source, refused):
    config = json.loads((source / "config.json").read_text())
    (source / "config.json").write_text(json.dumps(config | {"intermediate_size": 384}))
    refused(naming=["model.layers.0.mlp.gate_proj.weight", "[256, 128]", "[384, 128]"])


def test_a_nan_weight(source, refused, ids):
    tensors = {k: v.clone() for k, v in load_file(source / "model.safetensors").items()}
    tensors["model.layers.1.mlp.up_proj.weight"][3, 7] = torch.nan
    save_file(tensors, source / "model.safetensors")
    naming = ["model.layers.1.mlp.up_proj.weight", "NaN at [3, 7]"]
    refused(naming=naming)
    assert_refused("eval", source, "--dataset", ids, naming=naming)


@pytest.mark.parametrize(
    ("name", "contents", "naming"),
    [
        ("data.jsonl", b"", ["empty"]),
        ("data.txt", b" \r\n\n", ["empty"]),
        ("data.jsonl", b'{"input_ids": []}\n', ["empty"]),
        ("data.jsonl", b'{"input_ids": [1]}\n{"input_ids": [2, 260]}\n', ["line 2", "token 260"]),
        ("data.jsonl", b'{"text": "a"}\n\n{"text": "b"\n', ["line 3", "not valid JSON"]),
        ("data.jsonl", b'{"prompt": "a", "rating": "b"}\n', ["line 1", "`prompt`, `rating`"]),
        ("data.jsonl", b'{"messages": [{"role": "user"}]}\n', ["line 1, message 1", "content"]),
        ("data.jsonl", b'{"messages": [{"role": "x", "content": ""}]}', ["line 1", "odd role"]),
        ("data.jsonl", b'{"text": "\\ud83d"}\n', ["line 1", "half of a character"]),
        ("data.jsonl", b'{"text": ' + b"[" * 100_000, ["line 1", "nests"]),
        ("data.txt", "café".encode("utf-16"), ["UTF-8"]),
        ("data.txt", b'{"input_ids": [1, 2]}\n', ["starts as JSON Lines", ".jsonl"]),
        ("data.jsonl", b'{"input_ids": [1.5]}\n', ["is 1.5; expected a whole number."]),
        ("data.xlsx", b"text\nhello\n", [".csv"]),
    ],
    ids=range(14),
)
def test_a_bad_dataset(name, contents, naming, refused, tmp_path):
    (tmp_path / name).write_bytes(contents)
    refused("--dataset", tmp_path / name, naming=[name, *naming])


def test_text_without_a_tokenizer(source, refused, tmp_path):
    (source / "tokenizer.json").unlink()
    (tmp_path / "data.txt").write_text("some text")
    refused("--dataset", tmp_path / "data.txt", naming=[source, "tokenizer.json"])
    assert_refused("generate", source, "--prompt", "Hi", naming=["tokenizer.json"])


def test_a_checkpoints_code_is_never_run(source, tmp_path):
    (source / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Mine: ...\n")
    config = json.loads((source / "tokenizer_config.json").read_text())
    config |= {"tokenizer_class": "Mine", "auto_map": {"AutoTokenizer": ["custom.Mine"] * 2}}
    (source / "tokenizer_config.json").write_text(json.dumps(config))
    result = burnish("generate", source, "--prompt", "Hi", check=False, input="y\n")
    assert result.returncode in (0, 2)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("flags", "naming"),
    [
        (["--scheme", "W4A61"], ["W4A61", "W4A16_ASYM"]),
        (["--method", "gqtp"], ["gqtp", "gptq"]),
        (["--group-size", 96], ["q_proj", "groups of 96", "--group-size 128"]),
        (["--ignore", "re:(mlp"], ["re:(mlp"]),
        (["--dataset", "nowhere.txt"], ["nowhere.txt", "does not exist"]),
        (["--dataset", "self", "--samples", 0], ["--samples"]),
        (["--dataset", "self", "--seq-len", 129], ["--seq-len", "128"]),
        (["--samples", "many"], ["--samples"]),
        (["--threads", -2], ["--threads"]),
        (["--seed", -1], ["--seed"]),
        (["--layer-scheme", "FP8"], ["--layer-scheme", "re:.*down_proj=FP8_DYNAMIC"]),
        (["--layer-scheme", "re:.*q_proj=FP8"], ["q_proj", "k_proj", "fuses"]),
        (["--scheme", "NVFP4A16", "--group-size", 32], ["--group-size is 32", "groups of 16"]),
        (["--colour"], ["--colour"]),
    ],
)
def test_a_bad_flag(flags, naming, refused):
    refused(*flags, naming=naming)


def test_the_output_is_never_the_source_or_someone_elses(source, out):
    compress = partial(assert_refused, "compress", source, "--scheme", "W4A16", "--overwrite", "-o")
    before = {path: path.read_bytes() for path in source.iterdir()}
    compress(source, naming=[source, "own folder"])
    compress(source / "w4", naming=[source, "own folder"])
    assert {path: path.read_bytes() for path in source.iterdir()} == before

    out.mkdir()
    (out / "pytorch_model.bin").write_text("mine")
    compress(out, naming=["pytorch_model.bin"])
    assert [path.name for path in out.iterdir()] == ["pytorch_model.bin"]


def test_a_mistyped_command():
    assert_refused("compres", "model", naming=['"compres"', "compress, eval"])


def test_help_as_a_word():
    assert burnish("help", "eval").stdout == burnish("eval", "--help").stdout
    assert burnish("help", "help").stdout == burnish("--help").stdout


def test_an_unfinished_output_as_a_model(out):
    (out / ".burnish-unfinished").mkdir(parents=True)
    assert_refused("generate", out, "--prompt", "Hi", naming=["Run the command"])


def test_choices_that_were_probably_not_meant_get_a_note(tiny, ids):
    planned = ["compress", tiny, "--dry-run"]
    assert "FP8_DYNAMIC needs none" in burnish(*planned, "--scheme", "fp8").stderr
    assert "FP8_DYNAMIC" not in burnish(*planned, "--scheme", "fp8", "--dataset", ids).stderr
    assert "as it is" in burnish(*planned, "--fit", "1GB").stderr
    assert "too few" in burnish("eval", tiny, "--dataset", ids, "--samples", 1).stdout
    assert "too few" not in burnish("eval", tiny, "--dataset", ids).stdout


def test_a_role_that_the_template_drops(source, refused, tmp_path):
    template = "{% for m in messages if m.role == 'user' %}{{ m.content }}{% endfor %}."
    (source / "chat_template.jinja").write_text(template)
    chat = write_lines(tmp_path / "chat.jsonl", [{"messages": [{"role": "gpt", "content": "Hi"}]}])
    refused("--dataset", chat, naming=["line 1", "`gpt`"])


def test_a_reference_or_teacher_with_another_tokenizer_is_refused(tiny, source, ids, out):
    tokenizer = json.loads((source / "tokenizer.json").read_text())
    (source / "tokenizer.json").write_text(json.dumps(tokenizer))
    command = ["eval", tiny, "--reference", source, "--dataset", ids]
    assert "warning" not in burnish(*command).stderr
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary["a"], vocabulary["b"] = vocabulary["b"], vocabulary["a"]
    (source / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert "warning: The tokenizers" in burnish(*command).stderr
    tokenizer["model"]["vocab"] = dict(zip(vocabulary, reversed(vocabulary.values()), strict=True))
    (source / "tokenizer.json").write_text(json.dumps(tokenizer))
    assert_refused(*command, naming=["cannot be compared"])
    train = ["train", tiny, "-o", out, "--dataset", ids, "--steps", 1, "--config", "sparsity: null"]
    assert_refused(*train, "--teacher", source, naming=["cannot be compared"])


def test_a_mismatched_reference(tiny, ids, out, tmp_path):
    burnish("compress", tiny, "-o", out, "--scheme", "W4A16")
    peers.tiny_model(vocab_size=300).save_pretrained(tmp_path / "other")
    flags = ["--reference", tmp_path / "other", "--dataset", ids]
    assert_refused("eval", out, *flags, naming=["260", "300"])
    single = write_ids(tmp_path / "single.jsonl", [[1], [2]])
    assert_refused("eval", out, "--dataset", single, naming=["nothing to predict"])


@pytest.mark.parametrize(("http_status", "status"), [(404, 2), (501, 3)])
def test_a_model_that_is_neither_a_folder_nor_on_the_hub(http_status, status, ids, tmp_path):
    class Hub(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(http_status)

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        hub = {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        naming = ['no folder "no/such-model"', "hub id"]
        command = ["eval", "no/such-model", "--dataset", ids]
        assert_refused(*command, naming=naming, status=status, env=hub)
        server.shutdown()
    assert_refused("eval", tmp_path / "gone", "--dataset", ids, naming=["folder", "hub id"])


def test_failures_of_the_machine_exit_3(refused, tmp_path):
    no_gpu = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    refused("--device", "cuda", naming=["--device cpu"], status=3, env=no_gpu)
    (tmp_path / "data.txt").write_text("some text")
    for program in (str(tmp_path / "absent"), "/bin/true"):
        environment = {"BURNISH_COMPANION": program}
        data = ["--dataset", tmp_path / "data.txt"]
        refused(*data, naming=[program], status=3, env=environment)

    def fill_disk():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    refused(naming=["model.safetensors", "cannot write"], status=3, preexec_fn=fill_disk)


def test_a_killed_job_leaves_no_model_and_does_not_block_the_next(tiny, out):
    command = [EXECUTABLE, "compress", tiny, "-o", out, "--scheme", "W4A16"]
    endless = ["--dataset", "self", "--samples", "2000"]
    with subprocess.Popen([*command, *endless], stderr=subprocess.PIPE, text=True) as job:
        assert any("0% " in line for line in job.stderr)
        job.kill()
    assert not list(out.rglob("config.json"))
    burnish(*command[1:])
    assert not list(out.glob(".*"))
