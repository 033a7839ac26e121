"""Runs the benchmarks that a page names, and writes what each prints into it.

A comment such as `<!-- packing.py -->` names a script of this folder, with its arguments. The
text from that comment to `<!-- end -->` is replaced.
"""

import argparse
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
PAGES = sorted((HERE.parent / "docs").glob("*benchmarks.md"))
PART = re.compile(r"^<!-- (\S+\.py\b[^\n]*) -->\n.*?^<!-- end -->$", re.M | re.S)
DATA = {"valid.txt", "test.txt", "later.txt", "chats.txt", "photos"}


def renewed(part: re.Match[str], folder: Path) -> str:
    script, *arguments = shlex.split(part[1])
    if absent := [name for name in arguments if name in DATA and not (folder / name).exists()]:
        raise FileNotFoundError(f"{folder} has no {' or '.join(absent)}")
    command = [sys.executable, HERE / script, *arguments]
    quiet = os.environ | {"LLM_COMPRESSOR_LOG_LEVEL": "CRITICAL"}  # llm-compressor logs to stdout.
    run = subprocess.run(
        command, cwd=folder, env=quiet, stdout=subprocess.PIPE, text=True, check=True
    )
    return f"<!-- {part[1]} -->\n`bench/{part[1]}`: {run.stdout.strip()}\n<!-- end -->"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--page", type=Path, nargs="+", default=PAGES)
    parser.add_argument("--data", type=Path, default=Path.cwd(), help="the folder with the texts")
    parser.add_argument("--only", default="", help="a pattern for the commands to run")
    options = parser.parse_args()

    parts = [
        (page, part)
        for page in options.page
        for part in PART.finditer(page.read_text())
        if re.search(options.only, part[1])
    ]
    if not parts:
        parser.error("no page names such a benchmark")
    failed = []
    for page, part in parts:
        print(part[1], flush=True)
        try:
            text = renewed(part, options.data)
        except FileNotFoundError as absence:
            print(f"  Left as it is, since {absence}.")
        except subprocess.CalledProcessError:
            failed.append(part[1])
        else:
            page.write_text(page.read_text().replace(part[0], text))
    if failed:
        raise SystemExit(f"Failed, and left as they are: {', '.join(failed)}")


if __name__ == "__main__":
    main()
