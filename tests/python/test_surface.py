"""The names that releases promise are in the docs."""

import json
import pkgutil
import re

import pytest
from product import ROOT, burnish, burnish_json

import burnish as library
from burnish import arrays, sparse

DOCS = ROOT / "docs"
DECLARATION = re.compile(
    r"^(?:struct|class|enum class|using) (?:BURNISH_API )?(\w+)(?!\w*;)|^BURNISH_API .*?(\w+)\(",
    re.M,
)


def test_the_cpp_page_lists_each_headers_names():
    rows = re.findall(r"^\| `burnish/(\S+)` \| (.*)", (DOCS / "cpp-api.md").read_text(), re.M)
    listed = {
        name: set(re.findall(r"`(\w+)`", re.sub(r"`\w+\(\)`|\(.*?\)", "", row)))
        for name, row in rows
    }
    declared = {
        path.name: {kind or function for kind, function in DECLARATION.findall(path.read_text())}
        for path in (ROOT / "include" / "burnish").iterdir()
    }
    assert declared.pop("export.h") == set()
    assert listed == declared


def test_python_has_two_public_modules():
    names = [module.name for module in pkgutil.walk_packages(library.__path__, "burnish.")]
    assert [name for name in names if "._" not in name] == ["burnish.arrays", "burnish.sparse"]


@pytest.mark.parametrize(
    ("module", "page"),
    [(library, "python-api.md"), (arrays, "python-api.md"), (sparse, "sparse-training.md")],
    ids=["burnish", "arrays", "sparse"],
)
def test_each_python_name_is_on_its_page(module, page):
    listed = re.findall(r"`(?:burnish\.)?(\w+)", (DOCS / page).read_text())
    assert set(module.__all__) <= set(listed)


def test_each_json_key_is_in_the_docs(tiny, ids, out, tmp_path):
    def keys_of(value):
        if isinstance(value, list):
            return set().union(*map(keys_of, value))
        if not isinstance(value, dict):
            return set()
        named_by_data = {"encodings", "kernels", "config"}
        return set(value) | keys_of([value[key] for key in value.keys() - named_by_data])

    compress = ["compress", tiny, "--scheme", "W4A16", "--method", "rtn", "--dataset", ids]
    train = ["train", tiny, "--dataset", ids, "--steps", 1, "--config", "sparsity: {sparsity: 0.5}"]
    results = [
        burnish_json(*compress, "--dry-run"),
        burnish_json(*compress, "-o", out),
        json.loads((out / "burnish-report.json").read_text()),
        burnish_json(*train, "-o", tmp_path / "trained"),
        burnish_json("check", out, "--gpu", "H100"),
        burnish_json("convert", out, "-o", tmp_path / "dense", "--to", "dense"),
        burnish_json("diff", tiny, out, check=False),
        burnish_json("generate", out, "--prompt", "Hi", "--max-tokens", 1),
        burnish_json("tokenize", tiny, "--dataset", ids, "-o", tmp_path / "set.safetensors"),
    ]
    pages = "".join(path.read_text() for path in DOCS.glob("*.md"))
    assert keys_of(results) - set(re.findall(r"[`.](\w+)`", pages)) == set()
    assert results[0]["weight_error"] is None


def test_each_flag_is_in_the_docs():
    written = set(re.findall(r"--[a-z-]+", "".join(p.read_text() for p in DOCS.glob("*.md"))))
    commands = re.findall(r"^  ([a-z]+)  ", burnish("--help", device="cpu").stdout, re.M)
    assert commands[0] == "compress"
    for command in commands:
        text = burnish(command, "--help", device="cpu").stdout
        assert set(re.findall(r"--[a-z-]+", text)) - written <= {"--help"}
