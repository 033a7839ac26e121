"""Times quantizing a random checkpoint without data, against llm-compressor and cp.

llm-compressor runs `model_free_ptq`, its fastest way. Times are of whole processes. llm-compressor
runs once, and the other times are medians. Every run starts with a warm page cache and no pending
writes. Burnish's time includes syncing to disk; those of plain cp and llm-compressor do not.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from common import BURNISH, ROOT, Run, describe_machine, figure, heading, measure, row, times

PEER = [sys.executable, ROOT / "bench" / "streaming_peer.py"]
SCHEMES = ["FP8_DYNAMIC", "W4A16", "NVFP4A16"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--folder", help="where to work; default: the temporary folder")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        source, out = Path(scratch) / "source", Path(scratch) / "out"
        measure(*PEER, "prepare", source, options.gigabytes)

        copy_command = ["cp", "-r", "--reflink=never", source, out]
        commands: dict[str, list[object]] = {
            "cp": copy_command,
            "sync": ["sh", "-c", '"$@"; sync "$0"/*', out, *copy_command],
        }
        for scheme in SCHEMES:
            flags = ["--scheme", scheme, "--method", "rtn", "--json"]
            commands[scheme] = [BURNISH, "compress", source, "-o", out, *flags]
        runs: dict[str, list[Run]] = {name: [] for name in commands}
        for _ in range(options.rounds):
            for name, command in commands.items():
                shutil.rmtree(out, ignore_errors=True)
                os.sync()
                runs[name].append(measure(*command))
        median = {
            name: sorted(runs[name], key=lambda run: run.seconds)[options.rounds // 2]
            for name in runs
        }

        size = sum(path.stat().st_size for path in source.iterdir())
        copy, synced = median["cp"].seconds, median["sync"]
        print(f"{describe_machine()}, and {figure(size / 1e9)} GB.")
        print(f"`cp` takes {figure(copy)} s, or {figure(synced.seconds)} s with `sync`.")
        theirs = (
            []
            if options.no_peer
            else ["llm-compressor, s", "Peak memory, MiB", "Speedup", "Speedup without imports"]
        )
        heading("Scheme", "Burnish, s", "Peak memory, MiB", "Time relative to `cp`", *theirs)
        for scheme in SCHEMES:
            ours = median[scheme].seconds
            cells = [ours, median[scheme].report["peak_memory_bytes"] / 2**20, times(ours / copy)]
            if not options.no_peer:
                peer = measure(*PEER, "compress", source, Path(scratch) / scheme, scheme)
                cells += [peer.seconds, peer.peak_bytes / 2**20, times(peer.seconds / ours)]
                cells.append(times(peer.report["seconds"] / ours))
            row(f"`{scheme}`", *cells)


if __name__ == "__main__":
    main()
