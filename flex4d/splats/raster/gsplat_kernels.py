"""Loading gsplat's CUDA kernels, which it compiles on first use unless they were built ahead."""

import contextlib
import io
import os
import shutil
import sysconfig
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import torch
from filelock import FileLock

from flex4d.errors import InputError
from flex4d.files import cache_folder
from flex4d.resources import free_host_memory

_JOB_BYTES = 2.5e9  # of one compiler; gsplat would start ten, whatever the memory


@cache
def load_gsplat() -> Any:
    """gsplat's compiled module. Call this before anything of gsplat's that runs a kernel."""
    try:
        with contextlib.nullcontext() if find_spec("gsplat.csrc") else _compiling():
            kernels = import_module("gsplat.cuda._backend")._C
    except (RuntimeError, ImportError, OSError) as error:
        lines = str(error).strip().splitlines() or [type(error).__name__]
        raise _refusal(next((line for line in lines if "error:" in line), lines[0])[-200:]) from error
    if kernels is None:
        raise _refusal("there is no nvcc")
    return kernels


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    if not shutil.which("ninja"):  # pip installed it beside Python, but the environment has not been activated
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    jobs = min(free_host_memory() // _JOB_BYTES, os.cpu_count() or 1)
    os.environ.setdefault("MAX_JOBS", str(max(int(jobs), 1)))
    # A second process would take the first one's build for an interrupted one, and delete it.
    with FileLock(cache_folder() / "gsplat.lock"), contextlib.redirect_stdout(io.StringIO()):
        yield


def _refusal(cause: str) -> InputError:
    return InputError(
        f"gsplat's CUDA kernels do not load ({cause}). It compiles them on first use, which needs a C++ compiler and "
        f"the CUDA toolkit's nvcc of PyTorch's CUDA version ({torch.version.cuda}) on PATH. Install those, use the "
        "Docker image, or pass --device cpu."
    )
