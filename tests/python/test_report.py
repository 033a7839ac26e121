"""The report that a job leaves in its output."""

import json
import shutil
from html.parser import HTMLParser

import peers
import pytest
import torch
from markdown_it import MarkdownIt
from product import EXECUTABLE, burnish, burnish_json, run, write_checkpoint, write_ids

HOSTILE = """<script>alert("x")<x>'&$(touch pwned)`id`|[a](b)"""


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.attributes, self.text = [], set(), ""
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.attributes |= {name for name, _ in attributes}

    def handle_data(self, data):
        self.text += data


def report_of(folder):
    return json.loads((folder / "burnish-report.json").read_text())


def test_its_figures_are_those_that_transformers_gives(tiny, out, tmp_path):
    (row,) = peers.random_rows([90])
    data = ["--dataset", write_ids(tmp_path / "row.jsonl", [row]), "--method", "rtn"]
    printed = burnish_json("compress", tiny, "-o", out, "--scheme", "W4A16", *data)
    report = report_of(out)
    assert {key: report["evaluation"][key] for key in printed["evaluation"]} == printed[
        "evaluation"
    ]

    models = peers.load(tiny), peers.load(out)
    for module in report["modules"]:
        before, after = (model.get_submodule(module["name"]).weight for model in models)
        error = ((after - before).norm() / before.norm()).item()
        assert module.get("weight_error", 0) == pytest.approx(error, rel=1e-3), module

    states = [], []
    for model, seen in zip(models, states, strict=True):
        for block in model.model.layers:
            block.register_forward_hook(lambda _, __, output, seen=seen: seen.append(output[0]))
    source, ours = (peers.logits_of(model, row)[:-1].log_softmax(1) for model in models)
    errors = [
        ((b - a).norm(dim=1) / a.norm(dim=1)).mean().item() for a, b in zip(*states, strict=True)
    ]
    assert report["evaluation"]["block_errors"] == pytest.approx(errors, rel=1e-3)
    bins = report["evaluation"]["kl_histogram"]
    edges = torch.tensor([each["below"] for each in bins[:-1]])
    places = torch.bucketize((source.exp() * (source - ours)).sum(1), edges, right=True)
    assert [each["tokens"] for each in bins] == places.bincount(minlength=len(bins)).tolist()

    after = {each["part"]: each["after"] for each in report["bytes"]}
    tensors = peers.tensors_of(out)
    assert after["codes"] == sum(x.nbytes for name, x in tensors.items() if "packed" in name)
    assert after["embeddings and head"] == 2 * tensors["lm_head.weight"].nbytes
    assert sum(after.values()) == (out / "model.safetensors").stat().st_size


def test_the_page_stands_alone_and_has_every_warning_and_the_sources_card_stays(
    tiny, out, tmp_path
):
    source = shutil.copytree(tiny, tmp_path / "source")
    (source / "README.md").write_text("# Mine\n")
    few = write_ids(tmp_path / "few.jsonl", peers.random_rows([20] * 8))
    flags = ["--sparsity", "2:4", "--scheme", "W4A16", "--dataset", few]
    warnings = burnish_json("compress", source, "-o", out, *flags)["warnings"]
    page = Page((out / "burnish-report.html").read_text())
    assert warnings == report_of(out)["warnings"] != []
    assert all(warning in page.text for warning in warnings)
    assert page.tags.count("svg") == 4  # KL, blocks, pruning and rounding.
    assert not page.attributes & {"src", "href"}
    assert (out / "README.md").read_text() == "# Mine\n"
    assert f"{report_of(out)['evaluation']['kl']:.4g}" in (out / "burnish-card.md").read_text()

    burnish("convert", out, "-o", tmp_path / "dense", "--to", "dense")
    assert report_of(tmp_path / "dense")["job"] == "convert"


def test_names_stay_text_and_the_command_repeats_the_run(out, tmp_path):
    names = [f"layers.{i}.{HOSTILE}.weight" for i in range(3)]
    tensors = {name: torch.randn(64, 256) for name in names}
    source = write_checkpoint(tmp_path / HOSTILE, tensors, model_type="unheard")
    flags = ["--scheme", "W4A16", "--group-size", -1, "--ignore", f"-{HOSTILE}\n# x"]
    burnish("compress", source, "-o", out, *flags[:-2], f"--ignore={flags[-1]}")

    page = Page((out / "burnish-report.html").read_text())
    card = Page(
        MarkdownIt("gfm-like", {"linkify": False}).render((out / "burnish-card.md").read_text())
    )
    for shown in (page, card):
        assert not {"script", "x", "a"} & set(shown.tags)
        assert source.name in shown.text
        assert report_of(out)["command"] in shown.text
    assert names[1].removesuffix(".weight") in page.text

    run(
        "/bin/sh",
        "-c",
        report_of(out)["command"],
        cwd=tmp_path,
        env={"PATH": str(EXECUTABLE.parent)},
    )
    assert not (tmp_path / "pwned").exists()
    for path in out.iterdir():
        assert (tmp_path / "OUT" / path.name).read_bytes() == path.read_bytes()
