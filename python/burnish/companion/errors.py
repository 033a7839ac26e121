"""Failures that the executable passes on to the user."""


class CompanionError(Exception):
    """The message says where, what was found and what to do."""

    kind: str


class InputError(CompanionError):
    """Bad arguments or files."""

    kind = "input"


class MachineError(CompanionError):
    """The disk or the network failed."""

    kind = "machine"


def reason(error: BaseException) -> str:
    """Another library's message, on one line and of a readable length."""
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__
