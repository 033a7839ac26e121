"""What goes wrong. Each message says where, what was found and what to do."""


class Error(Exception):
    """Anything that Burnish reports."""


class InputError(Error, ValueError):
    """Bad arguments or files."""


class MachineError(Error, RuntimeError):
    """The disk, memory, device or network failed."""


class QualityError(Error, RuntimeError):
    """The result was measured as ruined, and so was not published."""


def reason(error: BaseException) -> str:
    """Another library's message, on one line and of a readable length."""
    return " ".join(str(error).split())[:300].rstrip(".") or type(error).__name__


def listed(names: list[str]) -> str:
    """Users' names for columns or splits, at a readable length."""
    shown = ", ".join(f"`{name[:40]}`" for name in names[:16])
    return shown + (f" and {len(names) - 16} more" if len(names) > 16 else "")
