"""Answers each line of JSON on standard input with one on standard output."""

import json
import os
import signal
import sys
from collections.abc import Callable
from typing import Any

from burnish.companion import chat, hub, token_set
from burnish.companion.errors import CompanionError, MachineError, reason

PROTOCOL = 1

Command = Callable[..., dict[str, Any]]


def answer(commands: dict[str, Command], line: bytes) -> dict[str, Any]:
    request = json.loads(line)
    try:
        if request["protocol"] != PROTOCOL:
            raise MachineError(
                f"{sys.argv[0]} belongs to another version of Burnish. Install the two together."
            )
        return commands[request["command"]](**request["arguments"])
    except CompanionError as error:
        return {"error": str(error), "kind": error.kind}
    except (OSError, MemoryError) as error:
        return {"error": f"{reason(error)}.", "kind": MachineError.kind}


def main() -> None:
    if len(sys.argv) > 1 or sys.stdin.isatty():
        sys.exit("This program is started by `burnish`. Try `burnish --help`.")
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    # Whatever a library prints must not be taken for an answer.
    answers = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    # transformers imports torch wherever it is installed, which would add many seconds.
    sys.modules["torch"] = None  # type: ignore[assignment]
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")

    conversation = chat.Conversation()
    commands: dict[str, Command] = {
        "download": hub.download,
        "outline": hub.outline,
        "tokenize_text": token_set.tokenize_text,
        "tokenize_rows": token_set.tokenize_rows,
        "encode": conversation.encode,
        "decode": conversation.decode,
    }
    for line in sys.stdin.buffer:
        # Quoting a user's broken text must not make the answer itself invalid.
        text = json.dumps(answer(commands, line), ensure_ascii=False)
        answers.write(text.encode(errors="replace") + b"\n")
        answers.flush()


if __name__ == "__main__":
    main()
