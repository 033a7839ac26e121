"""The Python API writes through the same guards as the command line."""

import json
import math
import os
import re
import shutil
import signal
import tempfile
from pathlib import Path

import peers
import pytest
import transformers
from interruptions import FAULTS, UNFINISHED, contents_of
from product import EXECUTABLE, burnish_json, run

import burnish
from burnish import QuantizationModifier, oneshot

W4 = {"recipe": QuantizationModifier(scheme="W4A16", ignore=["lm_head"]), "quiet": True}
PRUNE = {"recipe": burnish.MagnitudePruningModifier(mask_structure="2:4"), "quiet": True}


@pytest.fixture(autouse=True)
def own_temporary_folder(tmp_path, monkeypatch):
    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder)


WRITERS = {
    "output_dir": lambda model, to: oneshot(model, output_dir=to, **W4),
    "decoded": lambda model, to: oneshot(model, output_dir=to, save_compressed=False, **W4),
    "pruned": lambda model, to: oneshot(model, output_dir=to, save_compressed=False, **PRUNE),
    "saved": lambda model, to: oneshot(model, **W4).save_pretrained(to),
    "loaded": lambda model, to: oneshot(load(model), output_dir=to, **W4),
    "loaded, saved": lambda model, to: oneshot(load(model), **W4).save_pretrained(to),
    "loaded, saved dense": lambda model, to: oneshot(load(model), **W4).save_pretrained(
        to, save_compressed=False
    ),
}


@pytest.mark.parametrize("name", WRITERS)
def test_no_call_replaces_its_source_or_another_model(name, tiny, out, tmp_path):
    oneshot(tiny, output_dir=(ours := tmp_path / "pruned"), **PRUNE)
    theirs = shutil.copytree(tiny, tmp_path / "theirs")
    (links := tmp_path / "links").mkdir()
    for path in ours.iterdir():
        (links / path.name).symlink_to(path)
    for source, target in [(ours, ours), (tiny, theirs), (tiny, links)]:
        before = contents_of(target)
        with pytest.raises(burnish.InputError, match=r"own folder|did not write"):
            WRITERS[name](source, target)
        assert contents_of(target) == before

    for _ in range(2):  # Its own earlier output is replaced.
        WRITERS[name](tiny, out)
    assert burnish_json("check", out)["sound"]
    assert (out / "tokenizer.json").read_bytes() == (tiny / "tokenizer.json").read_bytes()
    assert [held for held in contents_of(out).values() if os.fsencode(tmp_path) in held] == []


@pytest.mark.parametrize("tokenizer_first", [False, True])
def test_a_script_that_also_saves_its_tokenizer_can_run_twice(tokenizer_first, tiny, out):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny)
    tokenizer.chat_template = "{{ messages }}"
    for _ in range(2):
        savers = [oneshot(load(tiny), **W4), tokenizer]
        for each in reversed(savers) if tokenizer_first else savers:
            each.save_pretrained(out)
        assert transformers.AutoTokenizer.from_pretrained(out).chat_template == "{{ messages }}"
    peers.load(out)


def test_a_script_may_save_its_own_tokenizer_first_but_not_another_models(tiny, out, tmp_path):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny)
    tokenizer.model_max_length = 99
    tokenizer.save_pretrained(out)
    other = shutil.copytree(out, tmp_path / "other")
    model = oneshot(load(tiny), output_dir=out, tokenizer=tokenizer, **W4)
    model.generation_config.max_new_tokens = 7
    model.save_pretrained(out)
    assert transformers.AutoTokenizer.from_pretrained(out).model_max_length == 99

    (other / "tokenizer.json").write_text('{"model": {"vocab": {"a": 0}}}')
    with pytest.raises(burnish.InputError, match=r"tokenizer\.json"):
        model.save_pretrained(other)


def test_a_script_replaces_what_it_saved_with_the_first_release(tiny, out):
    oneshot(tiny, output_dir=out, **W4)
    manifest = json.loads((out / "burnish.json").read_text())
    del manifest["checksums"]
    (out / "burnish.json").write_text(json.dumps(manifest))
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny, model_max_length=99)
    tokenizer.save_pretrained(out)
    oneshot(load(tiny), **W4).save_pretrained(out)
    assert "checksums" in json.loads((out / "burnish.json").read_text())


def test_a_resized_model_does_not_get_the_tokenizer_of_its_origin(tiny, out):
    model = load(tiny)
    model.resize_token_embeddings(peers.VOCABULARY + 64, mean_resizing=False)
    oneshot(model, output_dir=out, **W4)
    assert not list(out.glob("tokenizer*"))


def test_a_loaded_model_takes_only_its_own_files_along(tiny, out, tmp_path):
    source = shutil.copytree(tiny, tmp_path / "source")
    for name in ("hf_token.txt", "tokenized.jsonl", "LICENSE"):
        (source / name).write_text(name)
    oneshot(load(source), **W4).save_pretrained(out)
    assert set(os.listdir(source)) - set(os.listdir(out)) == {"hf_token.txt", "tokenized.jsonl"}
    assert json.loads((out / "burnish-report.json").read_text())["model"] == "source"


def test_what_is_done_to_a_loaded_model_afterwards_is_saved_or_refused(tiny, out, tmp_path):
    model = oneshot(load(tiny), **W4).double().float()
    model.generation_config.max_new_tokens = 7
    model.config.max_position_embeddings = 99
    model.save_pretrained(out)
    saved = peers.load(out)
    assert (saved.generation_config.max_new_tokens, saved.config.max_position_embeddings) == (7, 99)
    assert burnish_json("diff", model.burnish.folder, out, check=False)["tensors"] == []

    model.double().model.norm.weight.data[3] += 1e-3
    with pytest.raises(burnish.InputError, match=r"`model\.norm\.weight` has changed"):
        model.save_pretrained(tmp_path / "later")
    model.float().save_pretrained(tmp_path / "later", save_compressed=False)
    assert load(tmp_path / "later").model.norm.weight[3] == model.model.norm.weight[3]


def test_saving_an_edit_into_output_dir_leaves_the_users_files_theirs(tiny, out):
    model = oneshot(load(tiny), output_dir=out, **W4)
    (out / "README.md").write_text("Mine")
    model.generation_config.max_new_tokens = 7
    for _ in range(2):
        model.save_pretrained(out)
    assert peers.load(out).generation_config.max_new_tokens == 7
    oneshot(tiny, output_dir=out, **W4)
    assert (out / "README.md").read_text() == "Mine"


def test_a_result_that_cannot_be_saved_outlasts_the_script(tiny, out, tmp_path):
    shutil.copytree(tiny, out)
    with pytest.raises(burnish.InputError) as refusal:
        oneshot(tiny, **W4).save_pretrained(out)
    kept = re.search(r"is kept in (.*)\.$", str(refusal.value))[1]
    del refusal
    assert burnish_json("check", kept)["encodings"]


def test_a_ruined_result_raises_and_can_be_published_from_its_work(tiny, rows):
    job = W4 | {"dataset": rows, "num_calibration_samples": 8}
    with pytest.raises(burnish.QualityError, match="that output_dir and max_kl=") as refusal:
        oneshot(tiny, max_kl=1e-9, **job)
    kept = Path(re.search(r"is kept in (.*?): ", str(refusal.value))[1])
    assert os.listdir(kept) == [UNFINISHED]
    assert oneshot(tiny, max_kl=math.inf, output_dir=kept, **job).verdict in ("good", "fair")


SCRIPT = """
import sys, burnish
source, out, how = sys.argv[1:]
job = {"recipe": burnish.QuantizationModifier(scheme="W8A16", ignore=["lm_head"]), "quiet": True}
try:
    if how == "save_pretrained":
        burnish.oneshot(source, **job).save_pretrained(out)
    else:
        burnish.oneshot(source, output_dir=out, save_compressed=how == "output_dir", **job)
except burnish.MachineError:
    sys.exit(3)
"""


@pytest.mark.parametrize("how", ["output_dir", "decoded", "save_pretrained"])
@pytest.mark.parametrize(
    ("action", "kind", "stride"),
    [("fail", "write", 23), ("fail", "sync", 7), ("kill", "rename", 3)],
)
def test_a_fault_leaves_the_old_output_or_the_new_one(
    how, action, kind, stride, tiny, out, tmp_path
):
    def model_in(folder):
        held = contents_of(folder)
        return {name: held[name] for name in held if not name.startswith(UNFINISHED)}

    def script(**settings):
        environment = os.environ | {"TMPDIR": tempfile.tempdir} | settings
        python = EXECUTABLE.with_name("python")
        return run(python, "-c", SCRIPT, tiny, out, how, env=environment, check=False)

    oneshot(tiny, output_dir=(old := tmp_path / "old"), **W4)
    assert script().returncode == 0
    new = model_in(out)
    for call in range(1, 1000, stride):
        shutil.rmtree(out)
        shutil.copytree(old, out)
        result = script(LD_PRELOAD=str(FAULTS), BURNISH_FAULT=f"{action} {kind} {call}")
        if "[the fault]" not in result.stderr:
            break
        assert result.returncode == (3 if action == "fail" else -signal.SIGKILL), result.stderr
        if kind == "write" or (out / "config.json").exists():
            assert model_in(out) in (model_in(old), new)
        if model_in(out) != model_in(old):
            assert script().returncode == 0
            assert contents_of(out) == new
    assert call > 2 * stride
