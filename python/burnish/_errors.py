"""Burnish's exceptions. Each message says where, what was found and what to do."""


class Error(Exception):
    """The base class of every error that Burnish reports."""


class InputError(Error, ValueError):
    """Bad arguments or files."""


class MachineError(Error, RuntimeError):
    """The disk, memory, device or network failed."""


class QualityError(Error, RuntimeError):
    """Evaluation showed that the output is ruined, so it was not published."""


def reason(error: BaseException) -> str:
    """Returns another library's error message, on one line and at a readable length."""
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__


def listed(names: list[str]) -> str:
    """Formats the names of columns or splits for a message, at a readable length."""
    shown = ", ".join(f"`{name[:40]}`" for name in names[:16])
    return shown + (f" and {len(names) - 16} more" if len(names) > 16 else "")
