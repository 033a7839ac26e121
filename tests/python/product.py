"""Runs the built product as a user would."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from safetensors.torch import save_file

ROOT = Path(__file__).resolve().parents[2]
SHARED = ROOT.parent / "shared"
EXECUTABLE = ROOT / ".venv" / "bin" / "burnish"
LOGITS_TOOL = ROOT / "build" / "release" / "tests" / "burnish_logits"
GRADIENTS_TOOL = LOGITS_TOOL.with_name("burnish_gradients")
# Every job of the tests runs on this device, which is "cpu", "cuda" or "emulated".
DEVICE = os.environ.get("BURNISH_TEST_DEVICE", "cpu")
EMULATOR = ROOT / "build" / "release" / "tests" / "burnish_emulated"
MPIRUN = shutil.which("mpirun.mpich") or shutil.which("mpiexec.hydra")
REAL_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def run(*command, check=True, **options):
    result = subprocess.run(
        [str(word) for word in command], capture_output=True, text=True, timeout=1200, **options
    )
    if check:
        assert result.returncode == 0, result.stdout + result.stderr
    return result


def burnish(*arguments, device=DEVICE, **options):
    if device == "cpu" or "--device" in arguments:
        return run(EXECUTABLE, *arguments, **options)
    if device == "cuda":
        return run(EXECUTABLE, *arguments, "--device", "cuda", **options)
    companion = {"BURNISH_COMPANION": str(EXECUTABLE.with_name("burnish-companion"))}
    environment = companion | dict(options.pop("env", os.environ))
    return run(EMULATOR, *arguments, "--device", "cuda", env=environment, **options)


def burnish_json(*arguments, **options):
    return json.loads(burnish(*arguments, "--json", **options).stdout)


def training_flags(*arguments):
    """Returns a small --steps if the recipe has a training stage that does not give its length."""
    refusal = burnish("compress", *arguments, "--dry-run", check=False, device="cpu").stderr
    return ["--steps", 3] if "Pass --steps" in refusal else []


def older_peer(release, *arguments):
    """Runs older_peers.py with the older libraries that `make test` installed as `release`."""
    environment = os.environ | {"PYTHONPATH": str(Path(sys.prefix) / "older" / release)}
    return run(
        sys.executable, ROOT / "tests" / "tools" / "older_peers.py", *arguments, env=environment
    )


def assert_refused(*arguments, naming, status=2, **options):
    result = burnish(*arguments, check=False, **options)
    assert result.returncode == status, result.stderr
    assert result.stdout == ""
    assert "Traceback" not in result.stderr
    for part in naming:
        assert str(part) in result.stderr, result.stderr


def write_lines(path, rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


def write_ids(path, rows):
    return write_lines(path, [{"input_ids": row} for row in rows])


def write_checkpoint(folder, tensors, quantization=None, **config):
    folder.mkdir()
    (folder / "config.json").write_text(json.dumps(config | {"quantization_config": quantization}))
    save_file(tensors, folder / "model.safetensors")
    return folder


def files_of(folder):
    """Returns the contents of an output's files by name, for comparing two outputs.

    The report is left out, because it holds the command, and so are its checksums in the manifest.
    """
    paths = set(folder.iterdir()) - set(folder.glob("burnish-*"))
    files = {path.name: path.read_bytes() for path in paths}
    return files | {"burnish.json": re.sub(rb'"burnish-.*": .*', b"", files["burnish.json"])}
