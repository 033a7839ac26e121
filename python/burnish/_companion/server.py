"""Answers the core's requests, each of which is one line of JSON."""

import json
import sys
from collections.abc import Callable
from typing import Any

from burnish._companion import hub
from burnish._companion.lifecycle import Hooks, Lifecycle
from burnish._companion.prompts import Conversation
from burnish._errors import Error, InputError, MachineError, reason

PROTOCOL = 3


class Server:
    def __init__(self, hooks: Hooks | None = None) -> None:
        conversation = Conversation()
        lifecycle = Lifecycle(hooks or Hooks())
        self.commands: dict[str, Callable[..., dict[str, Any]]] = {
            "download": hub.download,
            "download_files": hub.download_files,
            "outline": hub.outline,
            "open_dataset": lifecycle.open,
            "save_rows": lifecycle.save,
            "encode": conversation.encode,
            "decode": conversation.decode,
        }

    def answer(self, line: str | bytes) -> str:
        # Quoting a user's broken text must not make the answer itself invalid.
        text = json.dumps(self.run(json.loads(line)), ensure_ascii=False)
        return text.encode(errors="replace").decode()

    def run(self, request: dict[str, Any]) -> dict[str, Any]:
        try:
            if request["protocol"] != PROTOCOL:
                raise MachineError(
                    f"{sys.argv[0]} belongs to another version of Burnish. Install the two "
                    "together."
                )
            return self.commands[request["command"]](**request["arguments"])
        except Error as error:
            message, is_input = str(error), isinstance(error, InputError)
        except (OSError, MemoryError) as error:
            message = f"{reason(error)}."
            is_input = isinstance(error, FileNotFoundError | PermissionError | IsADirectoryError)
        return {"error": message, "kind": "input" if is_input else "machine"}
