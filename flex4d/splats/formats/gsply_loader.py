"""Importing gsply, which fails if numba finds nowhere to cache its kernels, as in a read-only install."""

import threading
from importlib import import_module
from types import ModuleType

from flex4d.runtime.cache import cache_folder

_IMPORTING = threading.Lock()


def load_gsply() -> ModuleType:
    """gsply, with its kernels in flex4d's cache. Numba reads its setting as each kernel is declared."""
    from numba import config

    from flex4d.runtime.kernels import start_thread_pool

    with _IMPORTING:
        start_thread_pool()
        chosen = config.CACHE_DIR
        config.CACHE_DIR = chosen or str(cache_folder() / "kernels")
        try:
            return import_module("gsply")
        finally:
            config.CACHE_DIR = chosen
