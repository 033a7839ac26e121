"""Each way of installing gives something that compresses a model, outside the checkout."""

import os
import re
import sys
from pathlib import Path

import pytest
from product import ROOT, run

TOOLS = Path(sys.executable).parent


def cached_build(root):
    """Lets pip's builds reuse what `make test` has compiled: the same paths, relative to `root`."""
    return os.environ | {
        "CXX": os.environ.get("CXX", "c++"),  # Python would name it g++.
        "CMAKE_CXX_COMPILER_LAUNCHER": "ccache",
        "CMAKE_CUDA_COMPILER_LAUNCHER": "ccache",
        "CCACHE_BASEDIR": str(root),
        "CCACHE_SLOPPINESS": "pch_defines,time_macros,locale",  # Python may set LC_CTYPE.
        "SKBUILD_BUILD_DIR": "build/pip",
    }


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    folder = tmp_path_factory.mktemp("venv")
    run(sys.executable, "-m", "venv", folder)
    return folder / "bin"


def assert_main_job_runs(venv, model, scratch):
    text = ROOT / "LICENSE"
    for command in (
        ["compress", model, "-o", "out", "--scheme", "W4A16", "--dataset", text, "--samples", 8],
        ["eval", "out", "--reference", model, "--dataset", text, "--samples", 2],
        ["generate", "out", "--prompt", "Hello", "--max-tokens", 4, "--json"],
    ):
        assert run(venv / "burnish", *command, cwd=scratch, env={"PATH": "/usr/bin:/bin"}).stdout
    packing = "import burnish.arrays as b, numpy; print(b.pack_int(numpy.int8([[-8, -7]]), 4))"
    assert run(venv / "python", "-c", packing, cwd=scratch).stdout == "[[16]]\n"
    assert run(venv / "python", "-c", "import torch", check=False).returncode != 0


def assert_pip_removes_it(venv):
    run(venv / "pip", "uninstall", "--yes", "burnish")
    assert not (venv / "burnish").exists()


def test_the_wheel_carries_its_libraries(venv, tiny, tmp_path):
    run(ROOT / "scripts" / "build_wheel.sh", TOOLS, tmp_path / "dist", env=cached_build(ROOT))
    (wheel,) = (tmp_path / "dist").glob("burnish-*-manylinux*.whl")
    run(venv / "pip", "install", "--no-compile", wheel)
    (executable,) = venv.parent.glob("lib/*/site-packages/burnish.scripts/burnish")
    for line in run("ldd", executable).stdout.splitlines():
        if any(
            name in line for name in ("openblas", "tbb", "hwy", "fmt", "pcre2", "yaml", "xxhash")
        ):
            assert "burnish.libs" in line
    assert_main_job_runs(venv, tiny, tmp_path)
    assert_pip_removes_it(venv)


def test_pip_installs_from_a_git_url(venv, tiny, tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("this is not a git checkout")
    environment = cached_build(tmp_path) | {"TMPDIR": str(tmp_path)}
    run(venv / "pip", "install", "--no-compile", f"git+{ROOT.as_uri()}", env=environment)
    assert_main_job_runs(venv, tiny, tmp_path)
    assert_pip_removes_it(venv)


def test_find_package_builds_the_example(tiny, out, tmp_path):
    prefix, build = tmp_path / "prefix", tmp_path / "build"
    page = (ROOT / "docs" / "install.md").read_text()
    lines = re.findall(r"^cmake .*", page.replace("~/.local", str(prefix)), re.M)
    run("bash", "-ec", "\n".join(lines), cwd=ROOT, env=cached_build(ROOT))
    run("cmake", "-S", ROOT / "examples" / "cpp", "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    run("cmake", "--build", build)
    assert "KL" in run(build / "compress_model", tiny, out).stdout
    assert (out / "config.json").exists()


@pytest.mark.skipif("BURNISH_MICROMAMBA" not in os.environ, reason="BURNISH_MICROMAMBA is not set")
def test_it_builds_on_the_libraries_of_conda_forge(tiny, tmp_path):
    page = (ROOT / "docs" / "install.md").read_text()
    lines = re.search(r"^conda create .*?(?=^```)", page, re.M | re.S)[0]
    as_conda = 'eval "$("$BURNISH_MICROMAMBA" shell hook -s bash)"; conda() { micromamba "$@"; }\n'
    mamba = {"MAMBA_ROOT_PREFIX": str(tmp_path / "conda"), "MAMBA_ALWAYS_YES": "true"}
    run("git", "clone", ROOT, clone := tmp_path / "clone")
    run("bash", "-ec", as_conda + lines, cwd=clone, env=os.environ | mamba)
    libraries = run("ldd", clone / ".venv/bin/burnish").stdout
    assert re.search(rf"libtbb\S* => {re.escape(str(tmp_path))}/conda/", libraries)
    assert_main_job_runs(clone / ".venv/bin", tiny, tmp_path)
