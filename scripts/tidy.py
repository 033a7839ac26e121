"""Runs clang-tidy on all that a build compiles.

Most of its time goes on headers. Where the build merges a few sources, it is given their whole
folder as one file, which also finds two types with the same name.
"""

import argparse
import json
import re
import subprocess
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
CLANG_FLAGS = "-fno-caret-diagnostics -Wno-unknown-warning-option -Wno-deprecated-declarations"


def units_of(build: Path) -> dict[Path, dict[Path, str]]:
    """The sources of each folder, or a single one, each with its compiler and flags."""
    units: dict[Path, dict[Path, str]] = defaultdict(dict)
    for entry in json.loads((build / "compile_commands.json").read_text()):
        source = Path(entry["file"])
        # Clang cannot read GCC's precompiled headers.
        command = re.sub(r" -include \S*cmake_pch.hxx| -o .*", "", entry["command"])
        if source.parent == build / "merged":
            for name in re.findall(r'#include "(.*)"', source.read_text()):
                member = (source.parent / name).resolve()
                units[member.parent][member] = command
        elif source.suffix == ".cpp" and "site-packages" not in source.parts:
            units[source][source] = command
    return units


def describe(unit: Path, sources: dict[Path, str], work: Path) -> dict[str, str]:
    """The entry of a compilation database."""
    if unit.is_dir():
        unit = work / ("_".join(unit.relative_to(ROOT).parts) + ".cpp")
        lines = (f'#include "{path}"  // NOLINT(bugprone-suspicious-include)\n' for path in sources)
        unit.write_text("".join(lines))
    command = next(iter(sources.values()))
    return {
        "directory": str(work),
        "file": str(unit),
        "command": f"{command} {CLANG_FLAGS} -c {unit}",
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="clang-tidy")
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--only", default="", help="a pattern for the folders or files")
    options = parser.parse_args()

    work = ROOT / "build" / "tidy"
    work.mkdir(parents=True, exist_ok=True)
    units = sorted(units_of(ROOT / "build" / "release").items(), key=lambda unit: -len(unit[1]))
    entries = [describe(*unit, work) for unit in units if re.search(options.only, str(unit[0]))]
    (work / "compile_commands.json").write_text(json.dumps(entries))
    commands = [[options.program, "--quiet", "-p", work, entry["file"]] for entry in entries]
    with ThreadPoolExecutor(options.jobs) as pool:
        return int(any(list(pool.map(subprocess.call, commands))))


if __name__ == "__main__":
    sys.exit(main())
