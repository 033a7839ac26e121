"""Models from the Hugging Face hub."""

import gc
import sys
from contextlib import suppress
from typing import Any

from burnish.companion.errors import InputError, MachineError, reason

REFUSALS = (401, 403, 404)


def has_much_to_fetch(hub_id: str, skip: list[str]) -> bool:
    from huggingface_hub import snapshot_download

    with suppress(Exception):  # The download itself reports any failure.
        files = snapshot_download(hub_id, ignore_patterns=skip, dry_run=True)
        return any(file.will_download and file.filename.endswith(".safetensors") for file in files)
    return False


def download(hub_id: str, skip: list[str], show_progress: bool) -> dict[str, Any]:
    """Fetches a model into the hub's usual cache, or finds it there when offline."""
    from huggingface_hub import errors, snapshot_download, utils

    # The client draws its bars even when all is in the cache, and leaves the cursor among them.
    utils.disable_progress_bars()
    draws = show_progress and sys.stderr.isatty() and has_much_to_fetch(hub_id, skip)
    if draws:
        utils.enable_progress_bars()
    try:
        return {"folder": snapshot_download(hub_id, ignore_patterns=skip)}
    except errors.HFValidationError as error:
        raise InputError(f"{reason(error)}.") from error
    except Exception as error:
        # The client wraps a refusal in another error once it has also tried the cache.
        for cause in (error, error.__cause__):
            if isinstance(cause, errors.HfHubHTTPError) and cause.response.status_code in REFUSALS:
                raise InputError(
                    f"the hub has no such model, or denies access (HTTP "
                    f"{cause.response.status_code}). Check the spelling; for a private or gated "
                    "model, run `hf auth login`."
                ) from error
        raise MachineError(f"{reason(error)}.") from error
    finally:
        if draws:
            gc.collect()  # Closes the bars.
            print(file=sys.stderr)
