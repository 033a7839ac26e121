"""The files that an earlier release stored still open, and its interrupted jobs resume."""

import os
import shutil

import peers
import pytest
from product import ROOT, assert_refused, burnish, burnish_json
from stored import CONFIG, ROWS, compressing, compressing_by_default, training

VERSIONS = sorted(path for path in (ROOT / "tests" / "stored").iterdir() if path.is_dir())


def copy_at_once(source, copy):
    """Copies a file, and gives every copy the same modification time.

    A job writes its files within moments of each other, but a git checkout may not. A file that is
    newer than a manifest without checksums would count as edited.
    """
    os.utime(shutil.copy(source, copy), (0, 0))


@pytest.fixture(params=VERSIONS, ids=lambda path: path.name)
def stored(request, tmp_path):
    return shutil.copytree(request.param, tmp_path / "stored", copy_function=copy_at_once)


def test_a_checkpoint_and_a_token_set_give_the_same_perplexity_as_transformers(stored):
    burnish("check", stored / "finished")
    flags = ["--dataset", stored / "tokens.safetensors", "--samples", len(ROWS)]
    result = burnish_json("eval", stored / "finished", *flags)
    expected = peers.scores(peers.load(stored / "finished"), ROWS)
    assert {key: result[key] for key in expected} == pytest.approx(expected, rel=1e-3)


def test_overwrite_recognizes_and_replaces_a_finished_output(stored):
    assert not burnish_json(*compressing(stored, "finished"), "--overwrite")["resumed"]


def test_an_edited_file_in_a_finished_output_is_not_replaced(stored):
    (stored / "finished" / "recipe.yaml").write_text("# Mine\n")
    assert_refused(*compressing(stored, "finished"), "--overwrite", naming=["recipe.yaml"])


def test_an_interrupted_job_resumes(stored):
    assert burnish_json(*compressing(stored, "interrupted"), device="cpu")["resumed"]
    # Another processor may round a few codes of the last block the other way.
    changed = burnish("diff", stored / "finished", stored / "interrupted", check=False)
    assert changed.returncode in (0, 1)
    assert "layers.0." not in changed.stdout
    flags = ["--dataset", stored / "rows.jsonl", "--reference"]
    apart = burnish_json("eval", stored / "interrupted", *flags, stored / "finished")["kl"]
    assert apart < 0.2 * burnish_json("eval", stored / "finished", *flags, stored / "model")["kl"]


def test_an_interrupted_w8a8_job_resumes_although_the_default_has_changed(stored):
    """Release 0.1.0 used SmoothQuant for W8A8, and added no random tokens to these samples."""
    resumed = burnish_json(*compressing_by_default(stored, "interrupted-w8a8"), device="cpu")
    assert resumed["resumed"]
    burnish("check", stored / "interrupted-w8a8")
    burnish("compress", stored / "model", "-o", stored / "rtn", "--scheme=W8A8", "--method=rtn")
    dense = peers.load(stored / "model")
    ours, rtn = (
        peers.scores(peers.load(stored / name), ROWS, dense)["kl"]
        for name in ("interrupted-w8a8", "rtn")
    )
    assert ours < 1.2 * rtn


def test_training_resumes_from_a_stored_checkpoint(stored):
    result = burnish_json(*training(stored, "trained", 4), "--overwrite", device="cpu")
    assert result["resumed_from"] == 2
    assert not list((stored / "trained").glob("checkpoint*"))
    # The stored run began with a random mask, which was the default of its release.
    config = CONFIG.replace("0.5", '{"sparsity": 0.5, "init_method": "random"}')
    whole = burnish_json(*training(stored, "whole", 4, config), device="cpu")
    assert result["losses"] == pytest.approx(whole["losses"], rel=1e-3)
