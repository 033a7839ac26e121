"""Answers each line of JSON on standard input with one on standard output."""

import os
import signal
import sys
from importlib.machinery import PathFinder
from typing import Any

from burnish._companion.server import Server


class WithoutTorch(PathFinder):
    """Hides torch, because transformers and datasets would spend many seconds importing it."""

    @classmethod
    def find_spec(cls, fullname: str, path: Any = None, target: Any = None) -> Any:
        hidden = fullname in ("torch", "torchvision", "torchaudio")
        return None if hidden else super().find_spec(fullname, path, target)


def main() -> None:
    if len(sys.argv) > 1 or sys.stdin.isatty():
        sys.exit("This program is started by `burnish`. Try `burnish --help`.")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Anything that a library prints must not be mistaken for an answer.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="utf-8")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    sys.meta_path = [WithoutTorch() if each is PathFinder else each for each in sys.meta_path]
    for library in ("TRANSFORMERS", "HF_HUB", "DATASETS"):
        os.environ.setdefault(f"{library}_VERBOSITY", "error")

    server = Server()
    for line in sys.stdin.buffer:
        print(server.answer(line), file=answers, flush=True)


if __name__ == "__main__":
    main()
