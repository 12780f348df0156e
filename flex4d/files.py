"""The cache folder, writing files whole, and reading JSON into validated models."""

import atexit
import json
import os
import shutil
import tempfile
import threading
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from flex4d.errors import InputError

if TYPE_CHECKING:
    from pydantic import BaseModel

Model = TypeVar("Model", bound="BaseModel")
PARTIAL = ".partial-"


def cache_folder() -> Path:
    """Where things that can be made again are kept: between runs if that is possible, or else for this run."""
    folder = _lasting_cache()
    return folder if folder and is_writable(folder) else temporary_cache()


def cache_entry(name: str) -> Path:
    """Where to find or make one file or folder of the cache. A read-only cache still serves what it holds."""
    folder = _lasting_cache()
    return folder / name if folder and os.access(folder / name, os.R_OK) else cache_folder() / name


def _lasting_cache() -> Path | None:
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
    probe = folder / f"{PARTIAL}{uuid.uuid4().hex}"  # on Windows, tempfile retries a refusal almost without end
    try:
        folder.mkdir(parents=True, exist_ok=True)
        probe.touch(exist_ok=False)
        probe.unlink()
    except OSError:
        return False
    return True


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """A name to write to, with the same ending, that becomes `path` only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{PARTIAL}{os.getpid()}-{threading.get_native_id()}{path.suffix}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_bytes(path: Path, data: bytes | memoryview) -> None:
    with atomic(path) as partial:
        partial.write_bytes(data)


def write_json(path: Path, value: Any, indent: int | None = 1) -> None:
    write_bytes(path, json.dumps(value, indent=indent, allow_nan=False).encode() + b"\n")


def read_json(path: Path, model: type[Model]) -> Model:
    """The file as a pydantic model. Errors name the file and the field."""
    try:
        value = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Correct it, and save it as UTF-8.") from error
    return validate(value, model, path)


def validate(value: Any, model: type[Model], source: object) -> Model:
    from pydantic import ValidationError

    try:
        return model.model_validate(value)
    except ValidationError as error:
        faults = [
            f"{'.'.join(map(str, fault['loc'])) or 'top level'}: {fault['msg'].removeprefix('Value error, ')}"
            for fault in error.errors()[:3]
        ]
        raise InputError(f"{source}: {'; '.join(faults)}. Correct that and run again.") from error
