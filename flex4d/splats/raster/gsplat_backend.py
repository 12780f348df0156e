"""Loading gsplat's CUDA kernels, which it compiles on first use unless they were built ahead."""

import contextlib
import hashlib
import io
import os
import shutil
import sys
import sysconfig
import warnings
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock

from flex4d.errors import InputError
from flex4d.runtime.cache import cache_folder
from flex4d.runtime.devices import cause_of
from flex4d.runtime.resources import free_host_memory
from flex4d.storage.files import write_bytes

_JOB_BYTES = 2.5e9  # of one compiler; gsplat would start ten, whatever the memory
_BUILD_VARIABLES = (
    "CC",
    "CXX",
    "NVCC_APPEND_FLAGS",
    "NVCC_PREPEND_FLAGS",
    "TORCH_CUDA_ARCH_LIST",
    "TORCH_EXTENSIONS_DIR",
)


class GsplatError(InputError):
    """gsplat's kernels cannot be used, for the reason given as the one argument."""

    def __str__(self) -> str:
        return f"gsplat's CUDA kernels do not work ({self.args[0]}). {gsplat_fix()} Without them, pass --device cpu."


def gsplat_fix() -> str:
    return (
        f"They need the Docker image, or a C++ compiler that can build them and CUDA {torch.version.cuda}'s nvcc on "
        "PATH; `flex4d doctor` tries them again."
    )


@cache
def load_gsplat() -> Any:
    """gsplat's compiled module. Call this before anything of gsplat's that runs a kernel."""
    try:
        with contextlib.nullcontext() if find_spec("gsplat.csrc") else _compiling():
            kernels = import_module("gsplat.cuda._backend")._C
    except GsplatError:
        raise
    except Exception as error:  # a build raises its own errors, its tools' and the system's
        raise GsplatError(cause_of(error)) from error
    if kernels is None:
        raise GsplatError("there is no nvcc")
    return kernels


def forget_failed_builds() -> None:
    for record in cache_folder().glob("gsplat-failed-*.txt"):
        record.unlink(missing_ok=True)


@contextlib.contextmanager
def _compiling() -> Iterator[None]:
    """A build can take minutes to fail, so it is tried once with each set of tools."""
    if not shutil.which("ninja"):  # pip installed it beside Python, but the environment has not been activated
        os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), sysconfig.get_path("scripts")])
    jobs = min(free_host_memory() // _JOB_BYTES, os.cpu_count() or 1)
    os.environ.setdefault("MAX_JOBS", str(max(int(jobs), 1)))
    # A second process would take the first one's build for an interrupted one, and delete it.
    with FileLock(cache_folder() / "gsplat.lock"), contextlib.redirect_stdout(io.StringIO()):
        record = _failure_record()
        if record.exists():
            raise GsplatError(record.read_text("utf-8"))
        try:
            with warnings.catch_warnings(action="ignore"):
                yield
        except Exception as error:
            write_bytes(record, cause_of(error).encode(errors="replace"))
            raise


def _failure_record() -> Path:
    """Named after all that a build depends on."""
    from torch.utils.cpp_extension import CUDA_HOME

    programs = [shutil.which(name) for name in (f"{CUDA_HOME}/bin/nvcc", "nvcc", "c++", "cl", "ninja")]
    tools = [(program, Path(program).stat().st_mtime_ns) for program in programs if program]
    cards = [torch.cuda.get_device_capability(index) for index in range(torch.cuda.device_count())]
    variables = [os.environ.get(name) for name in _BUILD_VARIABLES]
    inputs = [sys.version, torch.__version__, version("gsplat"), tools, cards, variables]
    return cache_folder() / f"gsplat-failed-{hashlib.sha256(ascii(inputs).encode()).hexdigest()[:16]}.txt"
