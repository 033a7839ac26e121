"""Tests and times the CUDA back end on a machine that has only a GPU, CUDA's libraries and Python.

make gpu-bundle                  # Where the project builds.
tar xf burnish-gpu.tar.gz        # On the GPU's machine.
python3 burnish-gpu/gpu.py [STEP...]
"""

import argparse
import contextlib
import ctypes
import filecmp
import importlib.util
import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from common import Run, describe_machine, measure
from random_models import write_ids, write_model

HERE = Path(__file__).resolve().parent
PROGRAMS = ["burnish", "tests/burnish_tests", "bench/burnish_gpu_bench"]
SCRIPTS = ["gpu.py", "gpu_peer.py", "common.py", "random_models.py"]
# These libraries are not bundled, because they must come from the GPU's machine.
SYSTEM_LIBRARIES = re.compile(r"lib(c|m|dl|rt|pthread)\.so")
PRESETS = {
    "search": ["W4A16", "W4A16_ASYM", "FP8_DYNAMIC", "NVFP4A16", "MXFP8A16"],
    "rtn": ["W3A16", "W8A8", "FP8_BLOCK", "NVFP4A16", "MXFP4A16"],
}
GPTQ = ["--scheme", "W4A16", "--method", "gptq"]
SUITE = [HERE / "burnish_tests", "--gtest_filter=*/cuda", "--gtest_brief=1"]


def bundle(build: Path, archive: Path) -> None:
    files = {
        path.name: path
        for path in [*(build / name for name in PROGRAMS), *(HERE / name for name in SCRIPTS)]
    }
    listing = subprocess.check_output(["ldd", *(build / name for name in PROGRAMS)], text=True)
    for name, path in re.findall(r"(\S+) => (/\S+)", listing):
        if not SYSTEM_LIBRARIES.match(name):
            files[f"lib/{name}"] = Path(path)
    files["golden"] = HERE.parent / "tests" / "golden"
    with tarfile.open(archive, "w:gz", compresslevel=3, dereference=True) as tar:
        for name, path in files.items():
            tar.add(path, f"burnish-gpu/{name}")
    print(f"{archive}: {archive.stat().st_size / 1e6:.0f} MB")


def burnish(*arguments: object, device: str = "cuda") -> Run:
    return measure(HERE / "burnish", *arguments, "--device", device, "--json")


def compress(model: Path, output: Path, *arguments: object, device: str = "cuda") -> Run:
    flags = ["-o", output, "--overwrite", "--max-kl", "inf"]  # Random models may count as ruined.
    return burnish("compress", model, *flags, *arguments, device=device)


def passes(*command: object) -> bool:
    """Runs a test program, and returns whether it passed. A skipped test counts as a failure."""
    words = [str(word) for word in command]
    skipped = False
    with subprocess.Popen(
        words, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    ) as run:
        for line in run.stdout:
            print(line, end="")
            skipped = skipped or "SKIPPED" in line
    return run.returncode == 0 and not skipped


def same_files(first: Path, second: Path) -> bool:
    """Compares two outputs, except for the reports, which name the device."""
    filecmp.clear_cache()
    names = [name for name in os.listdir(first) if not name.startswith("burnish-")]
    return filecmp.cmpfiles(first, second, names, shallow=False)[0] == names


@contextlib.contextmanager
def only_free(size: int) -> Iterator[None]:
    """Allocates the GPU's free memory, except for `size` bytes."""
    driver = ctypes.CDLL("libcuda.so.1")
    context, memory = ctypes.c_void_p(), ctypes.c_void_p()
    free, total = ctypes.c_size_t(), ctypes.c_size_t()
    status = (
        driver.cuInit(0)
        or driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
        or driver.cuCtxSetCurrent(context)
        or driver.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        or driver.cuMemAlloc_v2(ctypes.byref(memory), ctypes.c_size_t(max(free.value - size, 1)))
    )
    if status != 0:
        raise SystemExit(f"CUDA's driver returned status {status}.")
    try:
        yield
    finally:
        driver.cuDevicePrimaryCtxRelease_v2(0)


class Steps:
    """Each step returns whether its results were right, or None if it cannot run here."""

    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self.options, self.work = options, work

    def suite(self) -> bool:
        return passes(*SUITE)

    def kernels(self) -> bool:
        return passes(HERE / "burnish_gpu_bench", "--benchmark_min_time=0.1")

    def identical(self) -> bool:
        model = self.options.model or write_model(self.work / "model", "small", 2)
        same = {}
        for method, presets in PRESETS.items():
            for preset in presets:
                flags = ["--scheme", preset, "--method", method]
                for device in ("cpu", "cuda"):
                    compress(model, self.work / device, *flags, device=device)
                same[f"{preset} by {method}"] = same_files(self.work / "cpu", self.work / "cuda")
        print("The same bytes as on the CPU:", same)
        return all(same.values())

    def fidelity(self) -> bool:
        """Compares the mean KL of several draws, since one sample can move the KL by the limit."""
        model = self.options.model or write_model(self.work / "model", "small", 4)
        calibration = self.options.calibration or write_ids(self.work / "a.jsonl", "small", 64, 512)
        evaluation = self.options.evaluation or write_ids(
            self.work / "b.jsonl", "small", 64, 512, 1
        )
        output = self.work / "out"
        data = ["--dataset", calibration, "--samples", 32, "--eval-samples", 0]
        judge = ["eval", output, "--reference", model, "--dataset", evaluation, "--samples", 64]
        kls: dict[str, list[float]] = {"cpu": [], "cuda": []}
        for seed in range(self.options.draws):
            for device, own in kls.items():
                run = compress(model, output, *GPTQ, *data, "--seed", seed, device=device)
                own.append(burnish(*judge).report["kl"])
                print(f"GPTQ on {device}, seed {seed}: {run.seconds:.1f} s, KL {own[-1]:.5f}")
        change = sum(kls["cuda"]) / sum(kls["cpu"]) - 1
        print(f"The GPU's mean KL is {change:+.2%} from the CPU's.")
        return abs(change) <= 0.02

    def ranks(self) -> bool | None:
        launcher = shutil.which("mpiexec.hydra")
        if not launcher:
            print("MPICH's mpiexec.hydra is not on the PATH.")
            return None
        model = write_model(self.work / "model", "small", 2)
        data = ["--dataset", write_ids(self.work / "ids.jsonl", "small", 8, 256)]
        output = ["-o", self.work / "out", "--overwrite", "--eval-samples", 0]
        jobs = {
            "perplexity": ["eval", model, *data],
            "weight_error": ["compress", model, *output, *GPTQ, *data],
        }
        right = True
        for key, job in jobs.items():
            command = [HERE / "burnish", *job, "--device", "cuda", "--json", "--verbose"]
            # With two host ids, NCCL sees two machines, so one GPU is enough.
            first, second = (
                ["-n", 1, "-env", "NCCL_HOSTID", name, "-env", "NCCL_SOCKET_IFNAME", "lo", *command]
                for name in ("first", "second")
            )
            ways = {
                "on two threads": [*command, "--tp", 2],
                "with NCCL": [launcher, *first, ":", *second],
            }
            alone = measure(*command).report[key]
            for way, words in ways.items():
                run = measure("timeout", 60, *words)  # A fault could deadlock the ranks.
                print(f"{key}: {alone} alone, and {run.report[key]} {way}")
                right = right and abs(run.report[key] / alone - 1) < 1e-3
                right = right and (way != "with NCCL" or "exchange tensors directly" in run.log)
        return right

    def _calibrate(self, shape: str, blocks: int, output: str = "out") -> Run:
        rows, model, ids = self.options.rows, self.work / "model", self.work / "ids.jsonl"
        if not model.exists():
            write_model(model, shape, blocks)
            write_ids(ids, shape, rows, 2048)
        data = ["--dataset", ids, "--samples", rows, "--eval-samples", 0]
        run = compress(model, self.work / output, *GPTQ, *data)
        print(
            f"GPTQ W4A16, {blocks} blocks of {shape}, {rows} x 2048 tokens: {run.seconds:.1f} s,",
            f"{run.peak_bytes / 1e9:.1f} GB of main memory,",
            f"weight error {run.report['weight_error']:.3f}",
        )
        return run

    def _solves(self, shape: str, blocks: int) -> bool:
        warnings = self._calibrate(shape, blocks).report["warnings"]
        print(*warnings, sep="\n")
        return all("disk" in warning for warning in warnings)  # A nearly full disk is no fault.

    def llama(self) -> bool:
        return self._solves("8b", self.options.blocks)

    def experts(self) -> bool:
        return self._solves("30b experts", 2)

    def spill(self) -> bool:
        self._calibrate("70b", 2)
        with only_free(24 * 10**9):
            print("With 24 GB of the GPU free:")
            notes = re.findall(".*are kept in main memory", self._calibrate("70b", 2, "tight").log)
        same = same_files(self.work / "out", self.work / "tight")
        print(*notes, f"The same bytes: {same}", sep="\n")
        return same and bool(notes)

    def peer(self) -> bool | None:
        if not importlib.util.find_spec("llmcompressor"):
            print("llmcompressor is not installed.")
            return None
        ours = self._calibrate("8b", 2).seconds
        theirs = measure(sys.executable, HERE / "gpu_peer.py", self.work).report
        print(
            f"llmcompressor {theirs['version']}, without its imports: {theirs['seconds']:.1f} s,",
            f"{theirs['seconds'] / ours:.1f} times as long",
        )
        return True

    def sanitizer(self) -> bool | None:
        if not shutil.which("compute-sanitizer"):
            print("compute-sanitizer is not on the PATH.")
            return None
        # These tests only launch the same kernels many times more.
        quick = "--gtest_filter=*/cuda-*Sixteen*:*Golden*"
        ours = ["--kernel-name", "kns=burnish", *SUITE, quick + ":*Copies*"]
        tools = [
            ["memcheck", "--track-stream-ordered-races", "all", *SUITE, quick],
            ["racecheck", *ours],
            ["synccheck", *ours],
        ]
        options = ["--error-exitcode=1", "--print-limit=5", "--tool"]
        results = [passes("compute-sanitizer", *options, *tool) for tool in tools]
        return all(results)


def main() -> None:
    names = [name for name in vars(Steps) if not name.startswith("_")]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"{', '.join(names)} [all]")
    parser.add_argument("--bundle", nargs=2, type=Path, metavar=("BUILD", "ARCHIVE"))
    parser.add_argument(
        "--rows", type=int, default=512, help="calibration samples for large models"
    )
    parser.add_argument("--blocks", type=int, default=32, help="blocks in the `llama` step")
    parser.add_argument("--draws", type=int, default=4, help="draws of samples in `fidelity`")
    parser.add_argument("--model", type=Path, help="a real model for `identical` and `fidelity`")
    parser.add_argument("--calibration", type=Path, help="calibration token ids, as JSON Lines")
    parser.add_argument("--evaluation", type=Path, help="evaluation token ids, as JSON Lines")
    options = parser.parse_args()
    if options.bundle:
        bundle(*options.bundle)
        return
    if unknown := set(options.steps) - set(names):
        parser.error(f"no such step: {', '.join(unknown)}")

    os.environ["BURNISH_GOLDEN_DIR"] = str(HERE / "golden")
    # CUDA's libraries may be the toolkit's, or have come with torch.
    folders = [os.environ.get("LD_LIBRARY_PATH"), HERE / "lib", "/usr/local/cuda/lib64"]
    folders += Path(sysconfig.get_path("purelib")).glob("nvidia/*/lib")
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(str(folder) for folder in folders if folder)
    sys.stdout.reconfigure(line_buffering=True)
    print(describe_machine())
    failed = []
    for name in options.steps or names:
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as work:
            try:
                passed = getattr(Steps(options, Path(work)), name)()
            except (SystemExit, Exception) as failure:
                print(type(failure).__name__, failure)
                passed = False
        verdict = {True: "ok", False: "FAILED", None: "skipped"}[passed]
        print(f"== {name}: {verdict} after {time.perf_counter() - start:.0f} s\n")
        failed += [name] if passed is False else []
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
