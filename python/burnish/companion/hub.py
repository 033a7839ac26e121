"""Models from the Hugging Face hub."""

import sys
from typing import Any

from burnish.companion.errors import InputError, MachineError, reason

REFUSALS = (401, 403, 404)


def download(hub_id: str, skip: list[str]) -> dict[str, Any]:
    """Fetches a model into the hub's usual cache, or finds it there when offline."""
    from huggingface_hub import errors, snapshot_download, utils

    if not sys.stderr.isatty():
        utils.disable_progress_bars()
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
