"""A measured job says how good its result is, and does not publish a ruined one."""

import json
import math

import peers
import pytest
import torch
from interruptions import UNFINISHED, contents_of
from product import assert_refused, burnish, burnish_json


@pytest.fixture(scope="module")
def fragile(tmp_path_factory):
    """Its predictions are sharp, so rounding moves them far."""
    folder = tmp_path_factory.mktemp("fragile")
    model = peers.tiny_model()
    with torch.no_grad():
        model.lm_head.weight *= 30
    model.save_pretrained(folder)
    return folder


def test_the_same_kl_is_judged_by_its_scheme(tiny, ids, out):
    flags = ["--dataset", ids, "--scheme", "W4A16", "--method", "rtn"]
    assert "Good: the KL is" in burnish("compress", tiny, "-o", out, *flags).stdout
    scores = json.loads((out / "burnish-report.json").read_text())["evaluation"]
    assert scores["verdict"] == "good"
    for page in ("burnish-card.md", "burnish-report.html"):
        assert scores["verdict_text"] in (out / page).read_text()

    # Against a reference that is just as far away, a model with eight bits has done badly.
    fine = out.with_name("fine")
    burnish("compress", tiny, "-o", fine, "--scheme", "W8A16")
    judged = burnish_json("eval", fine, "--reference", out, "--dataset", ids)
    assert judged["kl"] == pytest.approx(scores["kl"], rel=0.3)
    assert judged["verdict"] in ("fair", "poor")
    assert "verdict" not in burnish_json("eval", tiny, "--reference", out, "--dataset", ids)


@pytest.mark.parametrize("ranks", [1, 2])
def test_a_ruined_model_exits_1_and_keeps_the_work_and_the_old_output(ranks, fragile, ids, out):
    burnish("compress", fragile, "-o", out, "--scheme", "W8A16")
    old = contents_of(out)
    command = ["compress", fragile, "-o", out, "--scheme", "W2A16", "--dataset", ids, "--overwrite"]
    command += ["--tp", ranks]
    assert_refused(*command, status=1, naming=["Ruined", "more bits", "Block ", "--max-kl inf"])
    now = contents_of(out)
    assert {name: now[name] for name in now if not name.startswith(UNFINISHED)} == old

    result = burnish_json(*command, "--max-kl", "inf")
    assert (result["resumed"], result["evaluation"]["verdict"]) == (True, "poor")
    rows = peers.random_rows([64] * 4)
    dense, ours = (peers.load(each)(torch.tensor(rows)).logits for each in (fragile, out))
    kl = (dense.softmax(-1) * (dense.log_softmax(-1) - ours.log_softmax(-1))).sum(-1).mean()
    assert kl > 3


def test_ruin_is_noticed_also_with_no_sample_to_spare(fragile, ids, rows, out):
    flags = ["--dataset", ids, "--samples", len(rows), "--overwrite"]
    command = ["compress", fragile, "-o", out, *flags, "--scheme"]
    assert_refused(*command, "W2A16", status=1, naming=["Ruined"])
    assert burnish_json(*command, "W8A16")["evaluation"] is None
    train = ["train", fragile, "-o", out, *flags, "--steps", 1, "--config", "sparsity: null"]
    assert_refused(*train, "--max-kl", 0.1, naming=["--max-kl needs samples"])


def test_max_kl_is_a_gate_that_needs_a_measurement(tiny, ids, out):
    command = ["compress", tiny, "-o", out, "--scheme", "W4A16", "--max-kl"]
    assert_refused(*command, 0.1, naming=["--max-kl needs samples"])
    assert_refused(*command, "nan", "--dataset", ids, naming=["above 0"])
    assert_refused(*command, 1e-6, "--dataset", ids, status=1, naming=["the limit is 1e-06"])
    assert not (out / "config.json").exists()


def test_training_is_judged_by_its_held_out_loss(tiny, ids, out):
    def train(rate):
        config = {"sparsity": None, "lr_schedule": "constant", "optimizer": {"lr": rate}}
        return [
            "train",
            tiny,
            "-o",
            out,
            "--dataset",
            ids,
            "--steps",
            2,
            "--config",
            json.dumps(config),
        ]

    assert_refused(*train(0.3), status=1, naming=["held-out loss", "learning rate"])
    assert not (out / "config.json").exists()
    scores = burnish_json(*train(1e-3), "--overwrite")["evaluation"]
    change = math.log(scores["perplexity"] / scores["reference_perplexity"])
    assert scores["verdict"] == "good"
    assert f"changed by {change:+.2g} nats" in scores["verdict_text"]

    # A later run that is ruined leaves this one's training state.
    state = contents_of(out.with_name("out.training-state"))
    assert_refused(*train(0.3), "--overwrite", status=1, naming=["Ruined"])
    assert contents_of(out.with_name("out.training-state")) == state
    assert burnish_json(*train(1e-3), "--overwrite")["resumed_from"] == 2
    assert not list(out.glob("checkpoint*"))
