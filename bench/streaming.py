"""A checkpoint of random weights to data-free schemes: Burnish, llm-compressor and cp in one run.

The peer is `model_free_ptq`, its fastest way. Times are of whole processes, and medians but for the
peer's. Every run starts with a warm page cache and nothing waiting to be written. Burnish's time
includes waiting for the disk; that of plain cp and of the peer does not.
"""

import argparse
import os
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from common import BURNISH, ROOT, Run, describe_machine, measure

PEER = [sys.executable, ROOT / "bench" / "streaming_peer.py"]
SCHEMES = ["FP8_DYNAMIC", "W4A16", "NVFP4A16"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--gigabytes", type=int, default=1)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--folder", help="where to work; default: the temporary folder")
    options = parser.parse_args()

    with tempfile.TemporaryDirectory(dir=options.folder) as scratch:
        source, out = Path(scratch) / "source", Path(scratch) / "out"
        measure(*PEER, "prepare", source, options.gigabytes)

        def median_run(*command: object, rounds: int = options.rounds) -> Run:
            runs = []
            for _ in range(rounds):
                shutil.rmtree(out, ignore_errors=True)
                os.sync()
                runs.append(measure(*command))
            return Run(statistics.median(run.seconds for run in runs), 0, runs[-1].report)

        size = sum(path.stat().st_size for path in source.iterdir())
        copy = median_run("cp", "-r", "--reflink=never", source, out).seconds
        synced = median_run("sh", "-c", 'cp -r --reflink=never "$0" "$1"; sync "$1"/*', source, out)
        print(f"{size / 1e9:.2f} GB; {describe_machine()}")
        print(f"cp: {copy:.2f} s; cp and sync: {synced.seconds:.2f} s")
        columns = ["Burnish, s", "MiB", "x cp", "Peer, s", "MiB", "x faster", "No imports"]
        print(f"{'':12}" + "".join(f"{column:>11}" for column in columns))
        for scheme in SCHEMES:
            flags = ["--scheme", scheme, "--method", "rtn", "--json"]
            ours = median_run(BURNISH, "compress", source, "-o", out, *flags)
            figures = [ours.seconds, ours.report["peak_memory_bytes"] / 2**20, ours.seconds / copy]
            if not options.no_peer:
                peer = measure(*PEER, "compress", source, Path(scratch) / scheme, scheme)
                figures += [peer.seconds, peer.peak_bytes / 2**20, peer.seconds / ours.seconds]
                figures.append(peer.report["seconds"] / ours.seconds)
            print(f"{scheme:12}" + "".join(f"{figure:11.2f}" for figure in figures), flush=True)


if __name__ == "__main__":
    main()
