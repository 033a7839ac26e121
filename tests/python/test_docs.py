"""Runs the docs' own commands and Python, word for word, with tiny models under the real names."""

import os
import re
import shutil
import sys
from importlib.util import find_spec

import peers
import pytest
import torch
import vision
from product import EXECUTABLE, MPIRUN, ROOT, burnish, run, write_ids

PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def blocks_of(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", PAGES[page], re.M | re.S)


def commands_of(page):
    """Those that install or build have tests of their own."""
    lines = "".join(blocks_of(page, "sh")).replace("\\\n", "").splitlines()
    return [line for line in lines if re.match(r"(mpirun -n \d+ )?burnish |M=", line)]


@pytest.fixture(scope="module")
def things(tiny, tmp_path_factory):
    """All that the pages take for granted. Chats are token ids, to spare the tokenizer's start."""
    folder = tmp_path_factory.mktemp("things")
    for name in ("HuggingFaceTB", "ultrachat_200k", "bin", ".config/fish"):
        (folder / name).mkdir(parents=True)
    for name in ("MODEL", "HuggingFaceTB/SmolLM2-135M-Instruct"):
        (folder / name).symlink_to(tiny)
    vision.save_tiny("smolvlm", folder / "HuggingFaceTB/SmolVLM-256M-Instruct")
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
    page = PAGES["runtimes.md"]
    (home / "tasks").mkdir()
    (home / "tasks/quiz.yaml").write_text(blocks_of("runtimes.md", "yaml")[-1])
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
        if result.returncode == 3 and "--device cuda" in line:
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
