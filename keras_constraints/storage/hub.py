"""Finds a pretrained model's files, in a folder or on the Hugging Face Hub."""

import importlib.util
import os
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import Any

HUB = "hf://"
_EXTRA = "huggingface_hub", "safetensors", "sentencepiece"


def model_folder(name: str | os.PathLike[str], files: Sequence[str]) -> Path:
    """Returns a model's folder, and downloads it if the hub's cache lacks it.

    Args:
        name: `hf://OWNER/NAME`, optionally with `@REVISION`, or a local folder.
        files: Glob patterns of the files to download.
    """
    name = os.fspath(name)
    if missing := [one for one in _EXTRA if not importlib.util.find_spec(one)]:
        raise ValueError(
            f"{name} needs the extra 'pretrained', as {missing[0]} is not installed. "
            "In the project's folder, run: pip install '.[pretrained]'"
        )
    if not name.startswith(HUB):
        if not Path(name).is_dir():
            raise ValueError(
                f"{name} is not a folder. Give a model's folder, or {HUB}OWNER/NAME."
            )
        return Path(name)

    from huggingface_hub import errors, snapshot_download, utils

    class LateBar(utils.tqdm):
        """A model that is in the cache already gets no progress bar."""

        def __init__(self, *args: Any, **kwargs: Any) -> None:
            super().__init__(*args, **{**kwargs, "delay": 2})

    repository, _, revision = name.removeprefix(HUB).partition("@")
    wanted: dict[str, Any] = {"revision": revision or None, "allow_patterns": [*files]}
    try:
        return Path(snapshot_download(repository, tqdm_class=LateBar, **wanted))
    except (errors.HFValidationError, errors.HfHubHTTPError) as error:
        problem: Exception = error
    except Exception as error:  # The hub's HTTP client has error classes of its own.
        problem = error.__cause__ or error  # type: ignore[assignment]
    status = getattr(getattr(problem, "response", None), "status_code", None)
    if isinstance(problem, errors.HFValidationError) or status in (401, 403, 404):
        what = f"revision {revision!r} of a model" if revision else "model"
        raise ValueError(
            f"The hub has no {what} {HUB}{repository} that you may read. Check the "
            f"name, which is {HUB}OWNER/NAME with an optional @BRANCH, @TAG or "
            "@COMMIT, and set HF_TOKEN if the model is private."
        )
    reason = textwrap.shorten(str(problem).strip().partition("\n")[0], 120)
    raise ValueError(
        f"{name} is not in the hub's cache, and could not be downloaded ({reason}). "
        "Check the network and HF_HUB_OFFLINE, or give the model's folder."
    )
