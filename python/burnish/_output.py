"""The checkpoint that `oneshot` returns. Only the core writes to the user's folders."""

import json
import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import mkdtemp
from typing import Any

from burnish._errors import Error, InputError
from burnish._host import NOTE, Host


def stamp_of(folder: Path) -> dict[str, tuple[int, int]]:
    return {
        path.name: (path.stat().st_size, path.stat().st_mtime_ns)
        for path in folder.glob("model*.safetensors")
    }


def keep_for_user(folder: Path) -> Path:
    """Moves a temporary folder to where it outlasts this process."""
    return folder.rename(Path(mkdtemp(prefix="burnish-kept-"), folder.name))


def require_no_source(target: Path, sources: Iterable[Path]) -> None:
    from burnish import _core

    for source in sources:
        _core.require_not_source(Host(NOTE), target, source)


def warn_of_upload(options: Mapping[str, Any]) -> None:
    if options.get("push_to_hub"):
        warnings.warn("push_to_hub has no effect here. Upload it with `hf upload`.", stacklevel=3)


@dataclass
class CompressedModel:
    """A checkpoint that `oneshot` wrote. Without `output_dir`, it is deleted with this object."""

    folder: Path
    input_bytes: int
    output_bytes: int
    calibration_tokens: int
    perplexity: float | None  # `perplexity`, `kl` and `verdict` are None unless measured.
    kl: float | None
    warnings: list[str]
    verdict: str | None = None
    runtimes: dict[str, str] = field(default_factory=dict)  # Each runtime's status, by name.
    _sources: tuple[Path, ...] = field(default=(), repr=False)
    _scratch: object = field(default=None, repr=False)  # Owns `folder`, if that is temporary.

    def __post_init__(self) -> None:
        self._stamp = stamp_of(self.folder)

    def _intact_folder(self) -> Path:
        if stamp_of(self.folder) != self._stamp:
            raise InputError(
                f"{self.folder} no longer holds what oneshot wrote there. Run it again, with an "
                "output_dir of its own."
            )
        return self.folder

    @contextmanager
    def _kept_on_error(self) -> Iterator[None]:
        """Keeps a temporary checkpoint after an error, which usually ends the script."""
        try:
            yield
        except Error as error:
            if self._scratch is None:
                raise
            self.folder, self._scratch = keep_for_user(self.folder), None
            raise type(error)(f"{error} The compressed model is kept in {self.folder}.") from None

    def _save(self, target: Path, edits: Mapping[str, Any], decoder: Host | None = None) -> None:
        """Saves with `edits` applied to the configs. With a `decoder`, it saves dense weights."""
        from burnish import _core

        folder = self._intact_folder()
        with self._kept_on_error():
            require_no_source(target, self._sources)
            if decoder:
                _core.decode(decoder, folder, target)
            elif any(edits.values()) or target.resolve() != folder.resolve():
                _core.copy_model(Host(NOTE), folder, target, json.dumps(edits))
        self._stamp = stamp_of(folder)  # It may have been saved onto itself.

    def save_pretrained(self, save_directory: str | os.PathLike[str], **options: Any) -> None:
        """Copies the checkpoint. It replaces an earlier output of Burnish, but no other model."""
        self._save(Path(save_directory), {})
        warn_of_upload(options)
