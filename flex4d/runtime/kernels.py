"""The decorators of CPU kernels, and their cache on disk.

Numba compiles a kernel's helpers and constants into it, but its own cache notices a change only in the kernel's file,
and is kept beside that file. This one is keyed on all that went into the kernel, and is kept in flex4d's cache folder.
"""

import hashlib
import inspect
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import llvmlite
import numba
import numpy as np
from filelock import FileLock
from numba.core import caching

from flex4d.runtime.cache import cache_entry

_MMAP_THRESHOLD_BYTES = 31 << 20  # glibc adapts its threshold only up to 32 MiB

# Numba prefers TBB wherever that is installed. Its threads vie with torch's, and on one core it can hang at exit.
if "NUMBA_THREADING_LAYER_PRIORITY" not in os.environ:
    numba.config.THREADING_LAYER_PRIORITY = ["omp", "tbb", "workqueue"]


def _decorator(*, cached: bool, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    def decorate(function: Callable[..., Any]) -> Any:
        _source_digest(function.__module__)  # now, as the file may be edited before the first call
        dispatcher = numba.njit(error_model="numpy", no_cfunc_wrapper=True, **options)(function)
        if cached:
            dispatcher._cache = _LazyCache(function)
        return dispatcher

    return decorate


kernel = _decorator(cached=True, nogil=True, fastmath={"contract", "arcp", "afn"})
"""Releases the GIL. It may fuse and approximate operations, but keeps their order, infinities and NaNs."""
fast_math_kernel = _decorator(cached=True, nogil=True, fastmath=True)
"""Also reorders sums, and assumes that every number is finite."""
parallel_kernel = _decorator(cached=True, nogil=True, parallel=True)
"""Shares its `prange` loops among threads."""
inline = _decorator(cached=False, forceinline=True, no_cpython_wrapper=True)
"""A helper that is compiled into its callers. Python cannot call it."""


def kernel_threads() -> int:
    """How many threads a parallel kernel should use: as many as torch. Call this on the thread that will run it."""
    import torch

    start_thread_pool()
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    return threads


@cache
def start_thread_pool() -> None:
    """Numba shares torch's OpenMP pool, and resets it to one thread for each logical core when it first runs."""
    import torch

    threads = torch.get_num_threads()
    numba.get_num_threads()  # starts the pool
    torch.set_num_threads(threads)


@cache
def _raise_mmap_threshold() -> None:
    """Once it has freed a block this large, glibc keeps smaller ones for reuse.

    Otherwise it hands each step's arrays back to the system, and faulting them in again can take a third of a kernel's
    time.
    """
    np.empty(_MMAP_THRESHOLD_BYTES, np.uint8)


def kernel_key(kernel: Any) -> str:
    """Changes whenever the kernel has to be compiled again."""
    return _cache_key(kernel.py_func)


def _cache_key(function: Callable[..., Any]) -> str:
    """Changes with the compiler, the source of each module whose code the kernel reaches, and each constant read."""
    packages = {__package__, _package(function.__module__)}
    seen: set[object] = set()

    def describe(value: Any, attributes: list[str]) -> Iterator[str]:
        if isinstance(value, np.ndarray):
            yield f"{value.dtype}{value.shape}{value.tobytes().hex()}"
        elif isinstance(value, int | float | complex | str | bytes | np.generic | np.dtype | None):
            yield repr(value)
        elif isinstance(value, tuple):
            yield f"{getattr(value, '_fields', len(value))}"
            for item in value:
                yield from describe(item, attributes)
        elif isinstance(value, ModuleType):
            if _package(value.__name__) in packages:
                yield from members(value, attributes)
        elif isinstance(value := inspect.unwrap(value), FunctionType | type):
            yield f"{value.__module__}.{value.__qualname__}"
            if _package(value.__module__) in packages and value not in seen:
                seen.add(value)
                yield _source_digest(value.__module__)
                if isinstance(value, FunctionType):
                    yield from references(value)

    def members(module: ModuleType, names: list[str]) -> Iterator[str]:
        for name in names:
            if name in vars(module):
                yield from describe(vars(module)[name], [other for other in names if other != name])

    def references(function: FunctionType) -> Iterator[str]:
        names = sorted(set(_names(function.__code__)))
        enclosed = tuple(cell.cell_contents for cell in function.__closure__ or ())
        annotations = tuple(function.__annotations__.values())  # a named tuple's layout is compiled in
        yield from members(sys.modules[function.__module__], names)
        yield from describe((enclosed, function.__defaults__, annotations), names)

    parts = [numba.__version__, llvmlite.__version__, _source_digest(__name__), *describe(function, [])]
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:16]


def _names(code: CodeType) -> Iterator[str]:
    """The globals and attributes that a function names, with those of the functions inside it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _package(module: str) -> str:
    return module.partition(".")[0]


@cache
def _source_digest(module: str) -> str:
    return hashlib.sha256(Path(inspect.getfile(sys.modules[module])).read_bytes()).hexdigest()


class _Locator(caching._CacheLocator):
    """A folder for each version of a kernel, so that two installs can share the cache."""

    def __init__(self, function: Callable[..., Any], file: str) -> None:
        self._py_file = file  # numba's warnings name it
        self._key = _cache_key(function)
        self._folder = cache_entry(f"kernels/{function.__name__}-{self._key}")

    @classmethod
    def from_function(cls, function: Callable[..., Any], file: str) -> _Locator:
        return cls(function, file)

    def get_cache_path(self) -> str:
        return str(self._folder)

    def get_source_stamp(self) -> str:
        return self._key

    def get_disambiguator(self) -> str:
        return "0"


class _CacheImpl(caching.CompileResultCacheImpl):
    _locator_classes = (_Locator,)


class _Cache(caching.FunctionCache):
    _impl_class = _CacheImpl

    def save_overload(self, signature: Any, compiled: Any) -> None:
        # A kernel that cannot be saved still runs. Without the lock, two processes could take one name for their files.
        with suppress(OSError), FileLock(Path(self.cache_path, "lock")):
            super().save_overload(signature, compiled)


class _LazyCache:
    """Opens at the kernel's first call, when its helpers are all defined. Importing then changes nothing."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    @cached_property
    def _opened(self) -> _Cache:
        _raise_mmap_threshold()
        return _Cache(self._function)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._opened, name)
