"""Checks that each folder of src/burnish includes only the folders that its README allows."""

import re
import sys
from collections.abc import Iterator
from functools import cache
from pathlib import Path

SOURCE = Path(__file__).resolve().parents[1] / "src" / "burnish"

# docs/architecture.md lists the folders in this order. Each may use only earlier ones.
FOLDERS = [
    "base", "tensor", "backend", "ops", "io", "execution", "quant", "model", "data", "algorithms",
    "training", "runtimes", "recipe", "check", "pipeline", "commands",
]  # fmt: skip

# The only places that may include a library's headers.
CONFINED = {
    "hwy/": "backend/",
    "cblas.h": "backend/",
    "cuda_": "backend/cuda/nvidia/",
    "cublas": "backend/cuda/nvidia/",
    "cusolver": "backend/cuda/nvidia/",
    "oneapi/": "base/threads.",
    "nlohmann/": "base/json",
    "yaml-cpp/": "base/json_yaml.",
    "pcre2.h": "quant/names/selector.",
    "xxhash.h": "base/hash.",
}


@cache
def allowed_in(folder: str) -> set[str]:
    """The folders in the README's paragraph that starts with "May use", and the public headers."""
    readme = (SOURCE / folder / "README.md").read_text()
    named = re.findall(r"`(\w+)`", readme.partition("May use")[2].partition("\n\n")[0])
    return {*named} & {*FOLDERS[: FOLDERS.index(folder)]} | {folder, "burnish"}


def violations(name: str, text: str) -> Iterator[str]:
    own = name.split("/")[0]
    if own not in FOLDERS:
        yield f"{name}: {own}/ is not one of the known folders"
        return
    for bracket, header in re.findall(r'^\s*#\s*include\s*([<"])([^>"]+)', text, re.MULTILINE):
        if bracket == '"' and header.split("/")[0] not in allowed_in(own):
            yield f"{name} includes {header}, which {own}/README.md does not allow"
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
