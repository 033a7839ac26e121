"""Runs the docs' own commands and Python, word for word, with tiny models under the real names."""

import json
import os
import re
import shutil
import sys
from importlib.util import find_spec

import peers
import pytest
import torch
import vision
from families import tiny_of
from product import EXECUTABLE, MPIRUN, ROOT, burnish, run, write_ids
from test_mtp import Drafter

PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]
}
# The only failures of --device cuda that mean there is no usable GPU. Any other one is a fault.
NO_GPU = re.compile(r"has no CUDA back end|NVIDIA's driver|found no GPU|needs 8\.0 or later")


def blocks_of(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.M | re.S)


def commands_of(page):
    """The page's burnish commands. Commands that install or build have tests of their own."""
    lines = "".join(blocks_of(page, "sh")).replace("\\\n", "").splitlines()
    return [line for line in lines if re.match(r"(mpirun -n \d+ )?burnish |M=", line)]


@pytest.fixture(scope="module")
def things(tiny, tmp_path_factory):
    """The files that the pages assume. Chats are token ids, so that no tokenizer has to start."""
    folder = tmp_path_factory.mktemp("things")
    for name in ("HuggingFaceTB", "ultrachat_200k", "bin", ".config/fish"):
        (folder / name).mkdir(parents=True)
    (folder / "MODEL").symlink_to(tiny)
    config = shutil.copytree(tiny, folder / "HuggingFaceTB/SmolLM2-135M-Instruct") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"max_position_embeddings": 256}))
    vision.save_tiny("smolvlm", folder / "HuggingFaceTB/SmolVLM-256M-Instruct")
    Drafter("glm4_moe", folder / "zai-org/GLM-4.5-Air")
    tiny_of("qwen3_moe").save_pretrained(folder / "moe")
    released = folder / "Qwen/Qwen3-30B-A3B-FP8"
    burnish("compress", folder / "moe", "-o", released, "--scheme", "FP8_DYNAMIC")
    burnish("compress", tiny, "-o", folder / "pruned", "--sparsity", "2:4", "--prune", "magnitude")
    for name in ("chat.jsonl", "ultrachat_200k/train.jsonl"):
        write_ids(folder / name, peers.random_rows([4] * 1024))
    for name in ("photos", "other-photos"):
        vision.write_captions(folder / name, 6)
    vision.picture(0).save(folder / "cat.png")
    shutil.copy(ROOT / "LICENSE", folder / "wiki.txt")
    shutil.copy(ROOT / "examples/recipes/w4a16_gptq.yaml", folder / "recipe.yaml")
    (folder / "examples").symlink_to(ROOT / "examples")
    (folder / "bin/burnish").symlink_to(EXECUTABLE)
    (folder / "bin/mpirun").write_text(f'#!/bin/sh\nexec {MPIRUN} "$@"\n')
    (folder / "bin/mpirun").chmod(0o755)
    return folder


@pytest.fixture
def home(things, tmp_path):
    return shutil.copytree(things, tmp_path / "home", symlinks=True)


def anchors_of(path):
    """The anchors that GitHub gives to the headings of a Markdown file."""
    prose = re.sub(r"^```.*?^```", "", path.read_text(), flags=re.M | re.S)
    headings = re.findall(r"^#+ (.*)", prose, re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_every_link_leads_to_a_file_and_a_heading():
    broken = []
    for page in [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")]:
        for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            target = page.parent / name if name else page
            if not target.exists() or (anchor and anchor not in anchors_of(target)):
                broken.append(f"{page.name}: {name}#{anchor}")
    assert broken == []


def test_the_index_lists_every_page():
    listed = set(re.findall(r"\]\(([\w-]+\.md)\)", PAGES["docs/README.md"]))
    assert listed == {path.name for path in ROOT.glob("docs/*.md")} - {"README.md"}


@pytest.mark.parametrize("page", sorted(filter(commands_of, PAGES)))
def test_commands(page, home):
    if "mpirun" in "".join(commands_of(page)) and MPIRUN is None:
        pytest.skip("MPICH is not installed")
    run_lines(commands_of(page), home)


def test_the_examples_in_help(home):
    (home / "ultrachat").symlink_to("ultrachat_200k")
    peers.load(home / "MODEL").half().save_pretrained(home / "half")
    burnish("compress", home / "half", "-o", home / "packed", "--scheme", "W4A16")
    burnish("convert", home / "packed", "-o", home / "awq-model", "--to", "awq")
    commands = re.findall(r"^  ([a-z]+)  ", burnish("--help", device="cpu").stdout, re.M)
    texts = (burnish(command, "--help", device="cpu").stdout for command in commands)
    run_lines([re.search(r"Example:\n  (.*)", text)[1] for text in texts], home)


@pytest.mark.skipif(not find_spec("lm_eval"), reason="lm-eval is not installed")
def test_lm_eval_scores_a_quiz(home):
    page = PAGES["docs/evaluating.md"]
    (home / "tasks").mkdir()
    (home / "tasks/quiz.yaml").write_text(blocks_of("docs/evaluating.md", "yaml")[-1])
    (home / "quiz.jsonl").write_text(re.search(r'`({"question.*?)`', page)[1])
    burnish("compress", home / "MODEL", "-o", home / "out", "--scheme", "W4A16")
    command = re.search(r"^lm_eval .*", page, re.M)[0].split()
    assert re.search(r"\|quiz *\|.*\|acc", run(sys.executable, "-m", *command, cwd=home).stdout)


def run_lines(lines, home):
    environment = os.environ | {"HOME": str(home), "PATH": f"{home}/bin:{os.environ['PATH']}"}
    for line in lines:
        if line.startswith("M="):
            environment["M"] = line[2:]
            continue
        if output := re.search(r" -o (\S+)", line):
            shutil.rmtree(home / output[1], ignore_errors=True)
        result = run("bash", "-c", line, cwd=home, env=environment, check=False)
        if result.returncode == 3 and NO_GPU.search(result.stderr):
            pytest.skip(result.stderr)
        assert result.returncode == (1 if " diff " in line else 0), f"{line}\n{result.stderr}"
        assert output is None or (home / output[1]).exists()


@pytest.mark.parametrize("page", sorted(page for page in PAGES if blocks_of(page, "python")))
def test_python(page, tiny, home, monkeypatch):
    monkeypatch.chdir(home)
    for block in blocks_of(page, "python"):
        model = peers.load(tiny)
        exec(block, {"model": model, "optimizer": torch.optim.SGD(model.parameters())})
        assert '"out"' not in block or (home / "out/config.json").exists()
