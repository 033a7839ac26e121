"""The scripts of `burnish completion`, in the shells that they are for."""

import os
import shutil

import pytest
from product import EXECUTABLE, run

CASES = {
    "": {"compress", "eval", "generate", "train", "convert", "check", "diff", "tokenize"}
    | {"completion"},
    "con": {"convert"},
    "completion z": {"zsh"},
    "compress model --sparse-t": {"--sparse-targets"},
    "eval model --sparse-t": set(),
    "compress model --scheme nvfp4": {"NVFP4", "NVFP4A16"},
    "compress model --method r": {"refine", "rtn"},
    "convert model --to ": {"dense", "compressed-tensors", "awq", "gptq"},
    "check model --gpu rtx-409": {"RTX-4090"},
    "compress model --dataset ": set(),  # Left to the shell, which offers files.
}


def in_shell(shell, script, *arguments, folder):
    if shutil.which(shell) is None:
        pytest.skip(f"{shell} is not installed")
    environment = os.environ | {"PATH": f"{EXECUTABLE.parent}:{os.environ['PATH']}"}
    return set(run(shell, "-c", script, *arguments, env=environment, cwd=folder).stdout.split())


def in_bash(words, folder):
    script = 'source <(burnish completion bash); COMP_WORDS=("$0" "$@"); COMP_CWORD=$#; '
    script += '_burnish burnish; echo "${COMPREPLY[@]}"'
    return in_shell("bash", script, "burnish", *words, folder=folder)


@pytest.mark.parametrize("line", CASES)
def test_bash_completes(line, tmp_path):
    assert in_bash(line.split(" "), tmp_path) == CASES[line]


@pytest.mark.parametrize("line", CASES)
def test_fish_completes(line, tmp_path):
    script = "burnish completion fish | source; complete --do-complete $argv[1]"
    assert in_shell("fish", script, f"burnish {line}", folder=tmp_path) == CASES[line]


def test_a_value_may_follow_an_equals_sign(tmp_path):
    assert in_bash(["eval", "--device", "="], tmp_path) == {"cpu", "cuda"}
    assert in_bash(["eval", "--device", "=", "cu"], tmp_path) == {"cuda"}
    assert in_bash(["eval", "--device=cu"], tmp_path) == {"--device=cuda"}


def test_a_completed_gpu_is_known(tiny):
    assert "RTX 4090" in run(EXECUTABLE, "check", tiny, "--gpu", "RTX-4090").stdout
