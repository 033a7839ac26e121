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
    path = f"{EXECUTABLE.parent}:{os.environ['PATH']}"
    environment = os.environ | {"PATH": path, "HOME": str(folder)}
    return set(run(shell, "-c", script, *arguments, env=environment, cwd=folder).stdout.split())


def in_bash(words, folder, program="burnish"):
    script = 'source <(burnish completion bash); COMP_WORDS=("$0" "$@"); COMP_CWORD=$#; '
    script += '_burnish "$0"; echo "${COMPREPLY[@]}"'
    return in_shell("bash", script, program, *words, folder=folder)


def in_fish(line, folder):
    script = "burnish completion fish | source; complete --do-complete $argv[1]"
    return in_shell("fish", script, line, folder=folder)


@pytest.mark.parametrize("line", CASES)
def test_bash_completes(line, tmp_path):
    assert in_bash(line.split(" "), tmp_path) == CASES[line]


@pytest.mark.parametrize("line", CASES)
def test_fish_completes_and_otherwise_offers_files(line, tmp_path):
    (tmp_path / "chat.jsonl").touch()
    files = {"chat.jsonl"} if line.endswith(" ") else set()
    assert in_fish(f"burnish {line}", tmp_path) == (CASES[line] or files)


def test_the_program_may_be_named_from_home(tmp_path):
    (tmp_path / "burnish").symlink_to(EXECUTABLE)
    assert in_bash(["con"], tmp_path, "~/burnish") == {"convert"}
    assert in_fish("~/burnish con", tmp_path) == {"convert"}


def test_a_value_may_follow_an_equals_sign(tmp_path):
    assert in_bash(["eval", "--device", "="], tmp_path) == {"cpu", "cuda"}
    assert in_bash(["eval", "--device", "=", "cu"], tmp_path) == {"cuda"}
    assert in_bash(["eval", "--device=cu"], tmp_path) == {"--device=cuda"}


def test_a_completed_gpu_is_known(tiny):
    assert "RTX 4090" in run(EXECUTABLE, "check", tiny, "--gpu", "RTX-4090").stdout
