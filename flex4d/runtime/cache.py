"""The folder for things that can be made again."""

import atexit
import os
import shutil
import tempfile
import uuid
from functools import cache
from pathlib import Path


def cache_folder() -> Path:
    """Where things that can be made again are kept: between runs if that is possible, or else for this run."""
    folder = _persistent_cache()
    return folder if folder and is_writable(folder) else temporary_cache()


def cache_entry(name: str) -> Path:
    """Where to find or make one file or folder of the cache. A read-only cache still serves what it holds."""
    folder = _persistent_cache()
    return folder / name if folder and os.access(folder / name, os.R_OK) else cache_folder() / name


def _persistent_cache() -> Path | None:
    try:
        return Path(os.environ.get("FLEX4D_CACHE") or Path.home() / ".cache" / "flex4d")
    except RuntimeError:  # this user has no home
        return None


@cache
def temporary_cache() -> Path:
    """A folder that only this user can open, and that is deleted on exit."""
    folder = tempfile.mkdtemp(prefix="flex4d-cache-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def is_writable(folder: Path) -> bool:
    """Make the folder if need be, and try a file in it."""
    probe = folder / f".probe-{uuid.uuid4().hex}"  # on Windows, tempfile retries a refusal almost without end
    try:
        folder.mkdir(parents=True, exist_ok=True)
        probe.touch(exist_ok=False)
        probe.unlink()
    except OSError:
        return False
    return True
