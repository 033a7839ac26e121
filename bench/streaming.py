"""A checkpoint of random weights to data-free schemes: Burnish, llm-compressor and cp in one run.

The peer is `model_free_ptq`, its fastest way. Times are of whole processes, and medians but for the
peer's. Every run starts with a warm page cache and nothing waiting to be written. Burnish's time
includes waiting for the disk; that of plain cp and of the peer does not.
"""

import argparse
import os
import shutil
import sys
import tempfile
from pathlib import Path

from common import BURNISH, ROOT, Run, describe_machine, measure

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
            commands[scheme] = [
                BURNISH,
                "compress",
                source,
                "-o",
                out,
                "--scheme",
                scheme,
                "--method",
                "rtn",
                "--json",
            ]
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
        print(f"{size / 1e9:.2f} GB; {describe_machine()}")
        print(f"cp: {copy:.2f} s; cp and sync: {synced.seconds:.2f} s")
        columns = ["Burnish, s", "MiB", "x cp", "Peer, s", "MiB", "x faster", "No imports"]
        print(f"{'':12}" + "".join(f"{column:>11}" for column in columns))
        for scheme in SCHEMES:
            ours = median[scheme]
            figures = [ours.seconds, ours.report["peak_memory_bytes"] / 2**20, ours.seconds / copy]
            if not options.no_peer:
                peer = measure(*PEER, "compress", source, Path(scratch) / scheme, scheme)
                figures += [peer.seconds, peer.peak_bytes / 2**20, peer.seconds / ours.seconds]
                figures.append(peer.report["seconds"] / ours.seconds)
            print(f"{scheme:12}" + "".join(f"{figure:11.2f}" for figure in figures), flush=True)


if __name__ == "__main__":
    main()
