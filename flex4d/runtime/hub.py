"""Pretrained models, by their names on the Hugging Face hub or from a local folder."""

import hashlib
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from json import JSONDecodeError
from pathlib import Path
from typing import Any

from flex4d.errors import InputError
from flex4d.runtime.cache import cache_entry, cache_folder, is_writable

DETECTOR = "facebook/detr-resnet-50"
SEGMENTER = "facebook/sam2.1-hiera-tiny"
FEATURES = "facebook/dinov2-small"
REVISIONS = {
    DETECTOR: "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b",
    SEGMENTER: "de431c4043854a71d8101e17995dfe596bf101a5",
    FEATURES: "ed25f3a31f01632728cabb09d1542f84ab7b0056",
}
"""The commits that are fetched. Any other model follows its main branch."""
_WEIGHTS = "*.safetensors"  # never a pickle
_SMALL_FILES = ["*.json", "*.model", "*.txt"]
_LONGEST_WAIT = 86_400  # seconds
_FALLBACK_CACHE = "models"  # in flex4d's cache, for when the hub's is read-only


def stored_model(name: str) -> Path | None:
    """The folder that already holds a model: `name` itself, `$FLEX4D_MODELS/name`, or the hub's cache."""
    return _local_folder(name) or _snapshot(name, REVISIONS.get(name, "main"))


def model_folder(name: str, weights_in: str | None = "") -> Path:
    """A model's local folder, downloading it on first use. Without a network, a cached main branch will do.

    Only the weights under the sub-folder `weights_in` are fetched. None fetches just configurations and vocabularies.
    """
    try:
        return stored_model(name) or _download(name, weights_in)
    except Exception as error:  # the hub's client raises its own, its HTTP library's and the system's errors
        folder = _snapshot(name, "main") if name in REVISIONS else None
        if folder:
            return folder
        revision = f" --revision {REVISIONS[name]}" if name in REVISIONS else ""
        raise InputError(
            f"The model {name} could not be downloaded ({type(error).__name__}). Check the name and the network, or "
            f"run `hf download {name}{revision} --local-dir MODELS/{name}` elsewhere and set FLEX4D_MODELS=MODELS here."
        ) from error


def model_revision(name: str) -> str:
    """For cache keys: changes when the weights do, and is the same before a pinned model's download as after it."""
    if folder := _local_folder(name):
        files = sorted(path for pattern in (_WEIGHTS, *_SMALL_FILES) for path in folder.rglob(pattern))
        stamps = [(path.relative_to(folder).as_posix(), path.stat().st_size, path.stat().st_mtime_ns) for path in files]
        return hashlib.sha256(ascii(stamps).encode()).hexdigest()
    if name in REVISIONS and not _snapshot(name, "main"):
        return REVISIONS[name]
    return model_folder(name, "" if name in REVISIONS else None).name  # a snapshot is named after its commit


def _local_folder(name: str) -> Path | None:
    folders = Path(name), Path(os.environ.get("FLEX4D_MODELS", "."), name)
    return next((folder for folder in folders if folder.is_dir()), None)


def _snapshot(name: str, revision: str) -> Path | None:
    from huggingface_hub import try_to_load_from_cache

    for cache in (None, cache_entry(_FALLBACK_CACHE)):
        weights = try_to_load_from_cache(name, "model.safetensors", cache, revision)
        config = try_to_load_from_cache(name, "config.json", cache, revision)
        if isinstance(weights, str) and isinstance(config, str):
            return Path(weights).parent
    return None


def _download(name: str, weights_in: str | None) -> Path:
    from huggingface_hub import constants, snapshot_download

    # A timeout of decades, as is set for some mirrors, overflows in the client's wait for a connection.
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _LONGEST_WAIT)
    weights = [] if weights_in is None else [Path(weights_in, _WEIGHTS).as_posix()]
    fetch = partial(snapshot_download, name, revision=REVISIONS.get(name), allow_patterns=_SMALL_FILES + weights)
    if is_writable(Path(constants.HF_HUB_CACHE)):
        return Path(fetch())
    with suppress(OSError):  # a read-only cache may hold it
        return Path(fetch(local_files_only=True))
    # The client fails on a home folder that it cannot read, even for a public model.
    token = None if os.access(constants.HF_TOKEN_PATH, os.R_OK) else os.environ.get("HF_TOKEN") or False
    was_disabled = constants.HF_HUB_DISABLE_XET
    constants.HF_HUB_DISABLE_XET = True  # that transport keeps its own files beside the hub's cache
    try:
        return Path(fetch(cache_dir=cache_folder() / _FALLBACK_CACHE, token=token))
    finally:
        constants.HF_HUB_DISABLE_XET = was_disabled


def damaged(name: str, folder: Path, cause: object) -> InputError:
    return InputError(f"The model {name} in {folder} is damaged ({cause}). Delete that folder to fetch it again.")


@contextmanager
def reading(name: str, weights_in: str | None = "") -> Iterator[Path]:
    """A model's folder, with a clear error if the block cannot read its files."""
    from safetensors import SafetensorError

    folder = model_folder(name, weights_in)
    try:
        yield folder
    except (OSError, SafetensorError, JSONDecodeError) as error:
        raise damaged(name, folder, error) from error


def load_pretrained[T](load: Callable[..., T], name: str, **options: Any) -> T:
    """Call a transformers `from_pretrained` on a model's folder, quietly and with a clear error."""
    from transformers.utils import logging

    logging.set_verbosity_error()
    logging.disable_progress_bar()
    with reading(name, options.get("subfolder", "")) as folder:
        return load(folder, **options)
