"""Compiling the kernels that a lift calls before it reaches them.

The manifest lists them in order of use, with their arguments' types. `benchmarks/record_kernels.py` writes it from a
real lift. A kernel that it misses is still compiled at its first call.
"""

import hashlib
import json
import os
import pkgutil
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from numba import types
from numba.core.errors import NumbaError

from flex4d.runtime.cache import cache_entry
from flex4d.runtime.kernels import kernel_key
from flex4d.runtime.threads import thread_count

MANIFEST = Path(__file__).with_name("lift_kernels.jsonl")
_NICENESS = 10  # so that compiling takes the time that the lift leaves idle
_MIN_CORES_TO_LEAD = 3

Call = tuple[Any, Sequence[types.Type]]
"""A kernel and its arguments' types."""


def write_manifest(calls: Iterable[Call], path: Path = MANIFEST) -> None:
    rows = [[_name(kernel.py_func), *map(_encoded, arguments)] for kernel, arguments in calls]
    path.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


def read_manifest(path: Path = MANIFEST) -> list[Call]:
    """Without what has been renamed or removed since it was written."""
    calls: list[Call] = []
    for name, *arguments in map(json.loads, path.read_text().splitlines()):
        with suppress(ImportError, AttributeError):
            calls.append((pkgutil.resolve_name(name), tuple(map(_decoded, arguments))))
    return calls


def is_precompiled(path: Path = MANIFEST) -> bool:
    return _stamp(read_manifest(path)).exists()


def precompile(path: str) -> None:
    """Put a manifest's kernels in the cache. It lowers this process's priority for good."""
    if hasattr(os, "nice"):
        os.nice(_NICENESS)
    calls = read_manifest(Path(path))
    # Without a core to spare, the lift would catch up and compile the same kernels. From the far end, they meet once.
    for kernel, arguments in calls if thread_count() >= _MIN_CORES_TO_LEAD else reversed(calls):
        with suppress(NumbaError, TypeError):  # its arguments have changed
            kernel.compile(arguments)
    stamp = _stamp(calls)
    stamp.parent.mkdir(parents=True, exist_ok=True)
    stamp.touch()


def _stamp(calls: Sequence[Call]) -> Path:
    described = [(kernel_key(kernel), *map(str, arguments)) for kernel, arguments in calls]
    return cache_entry(f"kernels/precompiled-{hashlib.sha256(repr(described).encode()).hexdigest()[:16]}")


def _name(value: Any) -> str:
    return f"{value.__module__}:{value.__qualname__}"


def _encoded(kind: types.Type) -> Any:
    if isinstance(kind, types.BaseNamedTuple):
        return {_name(kind.instance_class): list(map(_encoded, kind))}
    if isinstance(kind, types.BaseTuple):
        return list(map(_encoded, kind))
    if isinstance(kind, types.Array):
        return f"{kind.dtype} {kind.ndim} {kind.layout}{'' if kind.mutable else ' readonly'}"
    return str(kind)


def _decoded(code: Any) -> types.Type:
    if isinstance(code, dict):
        ((name, fields),) = code.items()
        return types.BaseTuple.from_types(list(map(_decoded, fields)), pkgutil.resolve_name(name))
    if isinstance(code, list):
        return types.BaseTuple.from_types(list(map(_decoded, code)))
    name, *shape = code.split()
    scalar = types.boolean if name == "bool" else getattr(types, name)
    return types.Array(scalar, int(shape[0]), shape[1], readonly="readonly" in shape) if shape else scalar
