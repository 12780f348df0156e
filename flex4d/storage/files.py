"""Writing files whole, and reading JSON into validated models."""

import json
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from flex4d.errors import InputError

if TYPE_CHECKING:
    from pydantic import BaseModel

PARTIAL = ".partial-"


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


def read_json[Model: BaseModel](path: Path, model: type[Model]) -> Model:
    """The file as a pydantic model. Errors name the file and the field."""
    try:
        value = json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}. Correct it, and save it as UTF-8.") from error
    return validate(value, model, path)


def validate[Model: BaseModel](value: Any, model: type[Model], source: object) -> Model:
    from pydantic import ValidationError

    try:
        return model.model_validate(value)
    except ValidationError as error:
        problems = [
            f"{'.'.join(map(str, problem['loc'])) or 'top level'}: {problem['msg'].removeprefix('Value error, ')}"
            for problem in error.errors()[:3]
        ]
        raise InputError(f"{source}: {'; '.join(problems)}. Correct that and run again.") from error
