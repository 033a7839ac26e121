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
# These belong to the machine.
SYSTEM_LIBRARIES = re.compile(r"lib(c|m|dl|rt|pthread)\.so")
PRESETS = [
    "W4A16",
    "W4A16_ASYM",
    "W3A16",
    "W8A8",
    "FP8_DYNAMIC",
    "FP8_BLOCK",
    "NVFP4A16",
    "MXFP4A16",
    "MXFP8A16",
]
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
    return burnish("compress", model, "-o", output, "--overwrite", *arguments, device=device)


def passes(*command: object) -> bool:
    """A test that was skipped for want of a GPU does not pass."""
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
    filecmp.clear_cache()
    names = os.listdir(first)
    return filecmp.cmpfiles(first, second, names, shallow=False)[0] == names


@contextlib.contextmanager
def only_free(size: int) -> Iterator[None]:
    """Holds all but so many bytes of the GPU's memory."""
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
    """Each returns whether its results were right, or None if it cannot run. No time fails one."""

    def __init__(self, options: argparse.Namespace, work: Path) -> None:
        self.options, self.work = options, work

    def suite(self) -> bool:
        return passes(*SUITE)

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

    def kernels(self) -> bool:
        return passes(HERE / "burnish_gpu_bench", "--benchmark_min_time=0.1")

    def identical(self) -> bool:
        model = self.options.model or write_model(self.work / "model", "small", 2)
        same = {}
        for preset in PRESETS:
            for device in ("cpu", "cuda"):
                compress(model, self.work / device, "--scheme", preset, device=device)
            same[preset] = same_files(self.work / "cpu", self.work / "cuda")
        print("The same bytes as on the CPU:", same)
        return all(same.values())

    def fidelity(self) -> bool:
        model = self.options.model or write_model(self.work / "model", "small", 4)
        calibration = self.options.calibration or write_ids(self.work / "a.jsonl", "small", 32, 512)
        evaluation = self.options.evaluation or write_ids(
            self.work / "b.jsonl", "small", 32, 512, 1
        )
        kl = {}
        for device in ("cpu", "cuda"):
            output = self.work / device
            run = compress(
                model, output, *GPTQ, "--dataset", calibration, "--eval-samples", 0, device=device
            )
            kl[device] = burnish(
                "eval", output, "--reference", model, "--dataset", evaluation
            ).report["kl"]
            print(f"GPTQ on {device}: {run.seconds:.1f} s, KL {kl[device]:.5f}")
        print(f"The GPU's KL is {kl['cuda'] / kl['cpu'] - 1:+.2%} from the CPU's.")
        return bool(abs(kl["cuda"] / kl["cpu"] - 1) <= 0.02)

    def ranks(self) -> bool | None:
        if not (launcher := shutil.which("mpiexec.hydra")):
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
            # NCCL takes these for two machines, so that one GPU is enough.
            first, second = (
                ["-n", 1, "-env", "NCCL_HOSTID", name, "-env", "NCCL_SOCKET_IFNAME", "lo", *command]
                for name in ("first", "second")
            )
            runs = [
                measure(*command),
                measure(*command, "--tp", 2),
                measure(launcher, *first, ":", *second),
            ]
            alone, *shared = (run.report[key] for run in runs)
            print(f"{key}: {alone} alone, {shared[0]} on two threads, {shared[1]} with NCCL")
            right = right and all(abs(own / alone - 1) < 1e-3 for own in shared)
            right = right and "exchange tensors directly" in runs[2].log
        return right

    def calibrate(self, shape: str, blocks: int, output: str = "out") -> Run:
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

    def llama(self) -> bool:
        return not self.calibrate("8b", self.options.blocks).report["warnings"]

    def spill(self) -> bool:
        self.calibrate("70b", 2)
        with only_free(24 * 10**9):
            print("With 24 GB of the GPU free:")
            notes = re.findall(".*wait in main memory", self.calibrate("70b", 2, "tight").log)
        same = same_files(self.work / "out", self.work / "tight")
        print(*notes, f"The same bytes: {same}", sep="\n")
        return same and bool(notes)

    def peer(self) -> bool | None:
        if not importlib.util.find_spec("llmcompressor"):
            print("llmcompressor is not installed.")
            return None
        ours = self.calibrate("8b", 2).seconds
        theirs = measure(sys.executable, HERE / "gpu_peer.py", self.work).report
        print(
            f"llmcompressor {theirs['version']}, without its imports: {theirs['seconds']:.1f} s,",
            f"{theirs['seconds'] / ours:.1f} times as long",
        )
        return True


def main() -> None:
    names = [
        "suite",
        "kernels",
        "identical",
        "fidelity",
        "ranks",
        "llama",
        "spill",
        "peer",
        "sanitizer",
    ]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("steps", nargs="*", metavar="STEP", help=f"{', '.join(names)} [all]")
    parser.add_argument("--bundle", nargs=2, type=Path, metavar=("BUILD", "ARCHIVE"))
    parser.add_argument("--rows", type=int, default=512, help="to calibrate the large shapes on")
    parser.add_argument("--blocks", type=int, default=32, help="for `llama`")
    parser.add_argument("--model", type=Path, help="a real one, for `identical` and `fidelity`")
    parser.add_argument("--calibration", type=Path, help="its token ids, as JSON Lines")
    parser.add_argument("--evaluation", type=Path, help="other such rows")
    options = parser.parse_args()
    if options.bundle:
        bundle(*options.bundle)
        return
    if unknown := set(options.steps) - set(names):
        parser.error(f"no such step: {', '.join(unknown)}")

    os.environ["BURNISH_GOLDEN_DIR"] = str(HERE / "golden")
    os.environ["LD_LIBRARY_PATH"] = os.pathsep.join(
        filter(None, [os.environ.get("LD_LIBRARY_PATH"), str(HERE / "lib")])
    )
    sys.stdout.reconfigure(line_buffering=True)
    print(describe_machine())
    failed = []
    for name in options.steps or names:
        start = time.perf_counter()
        with tempfile.TemporaryDirectory() as work:
            try:
                passed = getattr(Steps(options, Path(work)), name)()
            except SystemExit as failure:
                print(failure)
                passed = False
        verdict = {True: "ok", False: "FAILED", None: "skipped"}[passed]
        print(f"== {name}: {verdict} after {time.perf_counter() - start:.0f} s\n")
        failed += [name] if passed is False else []
    if failed:
        raise SystemExit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
