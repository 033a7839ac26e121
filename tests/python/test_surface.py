"""The names that releases promise are in the docs."""

import pkgutil
import re

import pytest
from product import ROOT, burnish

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


def test_each_flag_is_in_the_docs_and_each_command_has_an_example():
    written = set(re.findall(r"--[a-z-]+", "".join(p.read_text() for p in DOCS.glob("*.md"))))
    commands = re.findall(r"^  ([a-z]+)  ", burnish("--help", device="cpu").stdout, re.M)
    assert commands[0] == "compress"
    for command in commands:
        text = burnish(command, "--help", device="cpu").stdout
        assert f"Example:\n  burnish {command} " in text
        assert set(re.findall(r"--[a-z-]+", text)) - written <= {"--help"}
