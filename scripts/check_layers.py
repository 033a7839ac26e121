"""Checks that each folder of src/burnish includes only from the layers above it."""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "src" / "burnish"

# docs/architecture.md says what each is for. "burnish" is the public headers.
LAYERS = [
    ["burnish"],
    ["base"],
    ["tensor", "report"],
    ["backend"],
    ["ops", "checkpoint"],
    ["formats", "data", "ranks"],
    ["nn", "stats"],
    ["solvers"],
    ["families", "algorithms", "sparsity"],
    ["adapters", "training"],
    ["recipe", "context"],
    ["audit"],
    ["rows", "walks", "writing"],
    ["drivers"],
    ["jobs"],
]
LEVELS = {folder: level for level, folders in enumerate(LAYERS) for folder in folders}

# The only places that may include a library's headers.
CONFINED = {
    "hwy/": "backend/",
    "cblas.h": "backend/",
    "cuda_": "backend/nvidia/",
    "cublas": "backend/nvidia/",
    "cusolver": "backend/nvidia/",
    "oneapi/": "base/threads.",
    "nlohmann/": "base/json",
    "yaml-cpp/": "base/json_yaml.",
    "pcre2.h": "formats/selector.",
    "xxhash.h": "base/hash.",
}


def violations(name: str, text: str) -> Iterator[str]:
    own = name.split("/")[0]
    if own not in LEVELS:
        yield f"{name}: {own}/ is in no layer"
        return
    for bracket, header in re.findall(r'^\s*#\s*include\s*([<"])([^>"]+)', text, re.MULTILINE):
        folder = header.split("/")[0]
        if bracket == '"' and folder != own and LEVELS.get(folder, len(LAYERS)) >= LEVELS[own]:
            yield f"{name} includes {header}, which is not in a layer above {own}/"
        for library, home in CONFINED.items():
            if header.startswith(library) and not name.startswith(home):
                yield f"{name} includes {header}, which belongs in {home}*"


def main() -> int:
    found = [
        violation
        for path in sorted(SOURCE.rglob("*.*"))
        for violation in violations(path.relative_to(SOURCE).as_posix(), path.read_text())
    ]
    print("\n".join(found) or "The layers are in order.")
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
