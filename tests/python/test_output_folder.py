"""What a job may replace in its output folder, and what it takes from its source's."""

import json
import os
import re
import shutil
import stat
from pathlib import Path

import peers
import pytest
import torch
import transformers
from hub import serve_repositories
from huggingface_hub.utils import DEFAULT_IGNORE_PATTERNS, filter_repo_objects
from interruptions import contents_of
from product import assert_refused, burnish, burnish_json, write_ids, write_lines
from safetensors.torch import load_file, save_file

TRAINING = ["--steps", 2, "--config", "{sparsity: null, lr_schedule: constant}"]


@pytest.fixture
def source(tiny, tmp_path):
    folder = shutil.copytree(tiny, tmp_path / "home" / "ann-private" / "run")
    (folder / "README.md").write_text("# The base\n")
    return folder


def compress(source, out, *flags, scheme="W4A16", **options):
    return burnish("compress", source, "-o", out, "--scheme", scheme, *flags, **options)


def edit_json(path, **entries):
    path.write_text(json.dumps(json.loads(path.read_text()) | entries))


def files_holding(folder, text):
    return [name for name, held in contents_of(folder).items() if text.encode() in (held or b"")]


def test_overwrite_keeps_an_edited_card_and_template_and_added_files(source, out):
    compress(source, out)
    mine = {"README.md": "My card", "chat_template.jinja": "{{ 1 }}", "results/a.json": "{}"}
    (out / "results").mkdir()
    for name, text in mine.items():
        (out / name).write_text(text)
    for scheme in ("W8A16", "FP8_DYNAMIC"):
        log = compress(source, out, "--overwrite", scheme=scheme).stderr
        assert "keeps your own README.md, chat_template.jinja" in log
        assert {name: (out / name).read_text() for name in mine} == mine
    assert "float-quantized" in (out / "config.json").read_text()


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "recipe.yaml"])
def test_overwrite_refuses_to_replace_an_edited_model(name, source, out):
    compress(source, out, "--tp", 2)
    held = bytearray((out / name).read_bytes())
    held[-1] ^= 42
    (out / name).write_bytes(held)
    before = contents_of(out)
    flags = ["compress", source, "-o", out, "--scheme", "W8A16", "--overwrite"]
    assert_refused(*flags, naming=[f"changed since: {name}."])
    assert contents_of(out) == before
    held[-1] ^= 42
    (out / name).write_bytes(held)
    burnish(*flags)


def test_an_edited_template_never_ends_up_in_another_model(source, out):
    compress(source, out)
    (out / "chat_template.jinja").write_text("{{ 1 }}")
    edit_json(source / "tokenizer_config.json", model_max_length=7)
    flags = ["compress", source, "-o", out, "--scheme", "W4A16", "--overwrite"]
    assert_refused(*flags, naming=["chat_template.jinja"])


def test_a_log_or_a_cloned_repository_is_no_obstacle(source, out):
    theirs = {".gitkeep": "", "slurm-7.out": "log", ".git/HEAD": "ref", "README.md": "Mine"}
    (out / ".git").mkdir(parents=True)
    for name, text in theirs.items():
        (out / name).write_text(text)
    compress(source, out)
    assert {name: (out / name).read_text() for name in theirs} == theirs
    burnish("check", out)


def test_a_model_in_the_hubs_cache_is_never_written_to(source, out, tmp_path):
    compress(source, blobs := tmp_path / "blobs")
    out.mkdir()
    for path in blobs.iterdir():
        (out / path.name).symlink_to(path)
    before = contents_of(blobs)
    flags = ["compress", source, "-o", out, "--scheme", "W8A16", "--overwrite"]
    assert_refused(*flags, naming=["config.json"])
    assert contents_of(blobs) == contents_of(out) == before


def test_nothing_private_goes_into_the_output(source, out, tmp_path):
    secret = "hf_" + "x" * 34
    data = write_lines(source / "train.jsonl", [{"text": f"The ferry {i}."} for i in range(8)])
    (tmp_path / "notes").mkdir()
    (source / "data").symlink_to(tmp_path / "notes")
    (source / "wandb").mkdir()
    (source / "wandb" / "latest-run").symlink_to("gone")
    for name in ("hf_token.txt", "run.sh", "train.py", "data/a.txt", "wandb/config.json"):
        (source / name).write_text(secret)
    for name in ("calib.pt", "wandb_config.json", "data/README.md", ".env.hf_token"):
        (source / name).write_text(secret)
    run = {"calibration_data": "calib.pt", "tracker": "wandb_config.json", "data_path": "data"}
    run |= {"train_files": [str(data)], "teacher": str(source), "WANDB_API_KEY": "The ferry"}
    edit_json(source / "config.json", _name_or_path=str(source), cache="../ann-private/x", **run)
    edit_json(source / "tokenizer_config.json", token=secret, vocab_file=str(source / "vocab.json"))
    (source / "README.md").write_text(
        f"---\nbase_model: {source}\ndatasets:\n- ../ann-private/d\n---\nTuned from {source}.\n"
    )
    (source / "tokenizer.json").chmod(0o600)
    (recipe := source / "my.yaml").write_text(
        f"# From {source}/first.yaml, with {secret}\n"
        + peers.recipe_text(GPTQModifier={"scheme": "W4A16"})
    )

    log = burnish("compress", source, "-o", out, "--recipe", recipe, "--dataset", data).stderr
    assert "data/, hf_token.txt, my.yaml, run.sh, train.jsonl, train.py, wandb/" in log
    for text in (secret, "The ferry", "ann-private", str(tmp_path), "hf_token"):
        assert files_holding(out, text) == []
    assert stat.S_IMODE((out / "tokenizer.json").stat().st_mode) == 0o600
    tokenizers = [transformers.AutoTokenizer.from_pretrained(each) for each in (source, out)]
    assert len({tuple(each("The ferry")["input_ids"]) for each in tokenizers}) == 1
    report = json.loads((out / "burnish-report.json").read_text())
    assert "compress run -o OUT --recipe my.yaml --dataset train.jsonl" in report["command"]


def test_a_warning_in_the_report_has_no_path(source, ids, out):
    (source / "merges.txt").write_text("")
    config = "{sparsity: null, train_input: {data_dir: ann-private}}"
    flags = ["--dataset", ids, "--steps", 1, "--config", config]
    warnings = burnish_json("train", source, "-o", out, *flags)["warnings"]
    assert f"{source}/merges.txt is empty" in str(warnings)
    assert files_holding(out, "ann-private") == []
    assert files_holding(out, " run/merges.txt is empty") != []
    assert files_holding(out, str(ids.parent)) == []


def test_every_vocabulary_that_transformers_knows_is_copied(source, out):
    names = set()
    for path in Path(transformers.__file__).parent.glob("models/*/tokenization_*.py"):
        if table := re.search(r"VOCAB_FILES_NAMES = \{(.*?)\}", path.read_text(), re.S):
            names.update(re.findall(r':\s*"(.+?)"', table[1]))
    assert {"merges.txt", "spiece.model"} < names
    for name in names - set(os.listdir(source)):
        (source / name).write_text("{}")
    compress(source, out)
    assert names <= set(os.listdir(out))


def add_dense_module(source):
    modules = {"": "Transformer", "1_Dense": "Dense", "2_Normalize": "Normalize"}
    (source / "modules.json").write_text(
        json.dumps(
            [{"path": p, "type": f"sentence_transformers.models.{t}"} for p, t in modules.items()]
        )
    )
    (source / "1_Dense").mkdir()
    (source / "1_Dense" / "config.json").write_text('{"in_features": 4, "out_features": 2}')
    save_file({"linear.weight": torch.randn(2, 4)}, source / "1_Dense" / "model.safetensors")


def test_the_weights_of_a_module_are_copied_and_check_misses_them(source, out, tmp_path):
    add_dense_module(source)
    compress(source, out)
    assert contents_of(out / "1_Dense") == contents_of(source / "1_Dense")
    assert burnish_json("check", out)["sound"]

    (out / "1_Dense" / "model.safetensors").unlink()
    (out / "adapter_config.json").write_text('{"peft_type": "LORA"}')
    findings = burnish_json("check", out, check=False)["findings"]
    assert [each["subjects"] for each in findings if each["severity"] == "fault"] == [
        ["1_Dense/model.safetensors"],
        ["adapter_model.safetensors"],
    ]
    (out / "adapter_config.json").unlink()
    convert = ["convert", out, "-o", tmp_path / "dense", "--to", "dense"]
    assert_refused(*convert, naming=["1_Dense/model.safetensors is missing"])


def test_a_head_in_a_file_of_its_own_is_copied_and_kept_out_of_the_index(source, out):
    save_file({"v_head.weight": torch.ones(1, 4)}, source / "value_head.safetensors")
    compress(source, out)
    assert load_file(out / "value_head.safetensors").keys() == {"v_head.weight"}
    index = json.loads((out / "model.safetensors.index.json").read_text())["weight_map"]
    assert index == dict.fromkeys(load_file(out / "model.safetensors"), "model.safetensors")
    assert burnish_json("check", out)["sound"]
    peers.load(out)


def test_the_hub_is_asked_for_the_weights_that_are_needed_and_no_others(source, out, tmp_path):
    add_dense_module(source)
    needless = ["1_Dense/pytorch_model.bin", "pytorch_model.bin", "fp8/model.safetensors"]
    files = {name: held for name, held in contents_of(source).items() if held is not None}
    files |= dict.fromkeys([*needless, "sparse_linear.pt"], b"weights")
    files = {
        name: held + (name.encode() if held == b"weights" else b"") for name, held in files.items()
    }
    with serve_repositories({"org/model": files}) as (address, fetched):
        settings = {"HF_ENDPOINT": address, "HF_HOME": str(tmp_path / "cache"), "NO_PROXY": "*"}
        compress("org/model", out, env=os.environ | settings)
    assert sorted(fetched) == sorted(files.keys() - set(needless))
    for name in ("1_Dense/model.safetensors", "sparse_linear.pt"):
        assert (out / name).read_bytes() == files[name]
    assert files_holding(out, str(tmp_path)) == []


def uploaded_from(folder):
    names = [name for name, held in contents_of(folder).items() if held is not None]
    return list(filter_repo_objects(names, ignore_patterns=DEFAULT_IGNORE_PATTERNS))


@pytest.mark.parametrize("beside_is_free", [True, False])
def test_an_upload_takes_no_training_state_and_training_goes_on(beside_is_free, tiny, ids, out):
    beside = out.with_name("out.training-state")
    if not beside_is_free:
        beside.write_text("A file stands in the way, as a mount point would.")
    train = ["train", tiny, "-o", out, "--dataset", ids, *TRAINING]
    checkpoint = Path(burnish_json(*train)["checkpoint"])
    assert (checkpoint == beside / "checkpoint-2") == beside_is_free
    assert [name for name in uploaded_from(out) if "/" in name] == []
    burnish("check", checkpoint)
    onto_itself = ["train", checkpoint, *train[2:], "--overwrite"]
    assert_refused(*onto_itself, naming=["Choose another" if beside_is_free else "holds"])

    train[train.index("--steps") + 1] = 3
    result = burnish_json(*train, "--overwrite")
    assert result["resumed_from"] == 2
    assert list(checkpoint.parent.iterdir()) == [Path(result["checkpoint"])]


def test_a_checkpoint_that_the_user_copied_or_added_to_is_never_deleted(tiny, out, tmp_path):
    ids = write_ids(tmp_path / "ids.jsonl", peers.random_rows([8] * 4))
    train = ["train", tiny, "-o", out, "--dataset", ids, *TRAINING, "--overwrite"]
    checkpoint = Path(burnish_json(*train)["checkpoint"])
    copy = contents_of(shutil.copytree(checkpoint, out / "checkpoint-best"))
    (checkpoint / "scores.txt").write_text("Mine")
    assert "so it is kept as" in burnish(*train, "--seed", 1).stderr
    assert (checkpoint.with_name("checkpoint-2-edited") / "scores.txt").read_text() == "Mine"
    compress(tiny, out, "--overwrite")
    assert contents_of(out / "checkpoint-best") == copy
