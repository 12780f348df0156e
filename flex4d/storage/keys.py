"""Cache keys: digests of values, files and code."""

import hashlib
import re
import time
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

from flex4d.settings import MAX_FRAMES

CLOCK_TICK = 3
"""Seconds within which a file's time may not show a change. FAT keeps times to two."""

_PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^ *from (flex4d[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)
_DATA_PATTERNS = ("*.safetensors", "player/*")


class Key(NamedTuple):
    """Identifies a result."""

    job: str
    """A digest of what was asked for. The user's edits to a result hold for as long as this does."""
    method: str = ""
    """A digest of how it is made: the code, the weights and the effort."""


def fingerprint(*parts: object) -> str:
    """A digest of the parts' reprs."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """Each stage of a lift asks, so the answer is kept, unless the file is so new that a change might not show."""
    status = path.stat()
    if time.time() - max(status.st_mtime, status.st_ctime) < CLOCK_TICK:
        return _digest.__wrapped__(path)
    return _digest(path, status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(MAX_FRAMES)
def _digest(path: Path, *identity: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@cache
def code_digest(module: str) -> str:
    """A digest of one of our modules, of all that it imports from flex4d, and of the weights beside them."""
    sources: set[Path] = set()
    names = [module]
    while names:
        path = _PACKAGE.joinpath(*names.pop().split(".")[1:])
        source = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
        if path != _PACKAGE and source not in sources and source.exists():
            sources.add(source)
            for parent, members in _IMPORT.findall(source.read_text("utf-8")):
                names += [parent, *(f"{parent}.{member}" for member in re.findall(r"\b[a-z_]+\b", members))]
    folders = {source.parent for source in sources}
    data = {path for folder in folders for pattern in _DATA_PATTERNS for path in folder.glob(pattern)}
    return fingerprint(*(file_digest(path) for path in sorted(sources | data)))
