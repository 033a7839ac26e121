"""Downloads models from the Hugging Face hub."""

import gc
import glob
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from burnish._companion.token_set import write_errors
from burnish._errors import InputError, MachineError, reason

REFUSALS = (401, 403, 404)
CONFIG_SUFFIX = "config.json"
INDEX_SUFFIX = ".index.json"
MISTRAL_CONFIG = "params.json"
MAX_HEADER_BYTES = 100_000_000


def list_snapshot(hub_id: str, skip: list[str], revision: str) -> Any:
    """Returns each file's name and size, and whether it is missing from the cache."""
    from huggingface_hub import snapshot_download

    return snapshot_download(hub_id, revision=revision or None, ignore_patterns=skip, dry_run=True)


def has_weights_to_fetch(hub_id: str, skip: list[str], revision: str) -> bool:
    with suppress(Exception):  # The download itself reports any failure.
        files = list_snapshot(hub_id, skip, revision)
        return any(file.will_download and file.filename.endswith(".safetensors") for file in files)
    return False


@contextmanager
def hub_errors(noun: str = "model", mistakes: tuple[type[Exception], ...] = ()) -> Iterator[None]:
    """Translates the hub's errors. `mistakes` are the types that become InputError."""
    from huggingface_hub import constants, errors

    try:
        with write_errors(constants.HF_HOME):
            yield
    except errors.HFValidationError as error:
        raise InputError(f"{reason(error)}.") from error
    except Exception as error:
        # The client wraps a refusal in another error once it has also tried the cache.
        for cause in (error, error.__cause__):
            if isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code in REFUSALS:
                raise InputError(
                    f"the hub has no such {noun}, or denies access (HTTP "
                    f"{cause.response.status_code}). Check the spelling; for a private or gated "
                    f"{noun}, run `hf auth login`."
                ) from error
        kind = InputError if isinstance(error, mistakes) else MachineError
        raise kind(f"{reason(error)}.") from error


def download(hub_id: str, skip: list[str], show_progress: bool, revision: str) -> dict[str, Any]:
    """Fetches a model into the hub's usual cache, or finds it there when offline.

    The answer also lists the files of the repository that are not in the cache.
    """
    from huggingface_hub import list_repo_files, snapshot_download, utils

    # The client draws progress bars even when everything is cached, and leaves the cursor among
    # them.
    utils.disable_progress_bars()
    draws = show_progress and sys.stderr.isatty() and has_weights_to_fetch(hub_id, skip, revision)
    if draws:
        utils.enable_progress_bars()
    try:
        with hub_errors():
            folder = snapshot_download(hub_id, revision=revision or None, ignore_patterns=skip)
    finally:
        if draws:
            gc.collect()  # Closes the bars.
            print(file=sys.stderr)
    names = []
    with suppress(Exception):  # Offline, the cached files are all that is available.
        names = list_repo_files(hub_id, revision=Path(folder).name)
    skipped = [name for name in names if not Path(folder, name).exists()]
    return {"folder": folder, "skipped": skipped}


def download_files(hub_id: str, names: list[str], commit: str) -> dict[str, Any]:
    from huggingface_hub import snapshot_download

    with hub_errors():
        snapshot_download(hub_id, revision=commit, allow_patterns=list(map(glob.escape, names)))
    return {}


def first_bytes(hub_id: str, revision: str, name: str, count: int) -> bytes:
    from huggingface_hub import get_session, hf_hub_url, utils

    headers = {**utils.build_hf_headers(), "range": f"bytes=0-{count - 1}"}
    url = hf_hub_url(hub_id, name, revision=revision or None)
    data = b""
    # Streamed, since a server may ignore the range.
    with get_session().stream("GET", url, headers=headers, follow_redirects=True) as response:
        utils.hf_raise_for_status(response)
        for chunk in response.iter_bytes():
            data += chunk
            if len(data) >= count:
                break
    return data[:count]


def outline(hub_id: str, skip: list[str], folder: str, revision: str) -> dict[str, Any]:
    """Fills `folder` with a model's configs, and with files that hold only its tensors' headers."""
    from huggingface_hub import hf_hub_download, utils

    utils.disable_progress_bars()
    if not has_weights_to_fetch(hub_id, skip, revision):
        return download(hub_id, skip, show_progress=False, revision=revision)

    def fetch(name: str, size: int) -> None:
        path = Path(folder, name)
        if name.endswith((CONFIG_SUFFIX, INDEX_SUFFIX)) or name == MISTRAL_CONFIG:
            path.symlink_to(hf_hub_download(hub_id, name, revision=revision or None))
        elif name.endswith(".safetensors"):
            length = int.from_bytes(first_bytes(hub_id, revision, name, 8), "little")
            with path.open("wb") as file:
                file.write(first_bytes(hub_id, revision, name, 8 + min(length, MAX_HEADER_BYTES)))
                file.truncate(size)

    with hub_errors(), ThreadPoolExecutor(8) as pool:
        top = [file for file in list_snapshot(hub_id, skip, revision) if "/" not in file.filename]
        list(pool.map(lambda file: fetch(file.filename, file.file_size), top))
    return {"folder": folder}
