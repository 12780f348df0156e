"""Compiling ahead, in a process that ends with the run."""

import importlib
import inspect
import os
import subprocess
import sys

import numba
import numpy as np
import psutil
import pytest

from flex4d.runtime.background import in_background
from flex4d.runtime.precompile import MANIFEST, is_precompiled, read_manifest, write_manifest

SOURCE = """
from typing import NamedTuple
from flex4d.runtime.kernels import kernel
class Pair(NamedTuple):
    values: object
    index: int
@kernel
def pick(pair, table, flags):
    return pair.values[pair.index] + table[0, 1] * flags[1]
"""


def test_a_kernel_that_was_compiled_in_the_background_comes_from_the_cache(tmp_path, monkeypatch, capfd):
    (tmp_path / "ahead.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("FLEX4D_CACHE", str(tmp_path / "cache"))
    ahead = importlib.import_module("ahead")
    arguments = ahead.Pair(np.frombuffer(bytes([5, 7]), np.uint8), 1), np.full((4, 4), 0.5)[::2, ::2], (False, True)
    manifest = tmp_path / "manifest.jsonl"
    write_manifest([(ahead.pick, tuple(map(numba.typeof, arguments))), (ahead.pick, (numba.int64,) * 3)], manifest)
    manifest.write_text(manifest.read_text() + '["ahead:removed", "int64"]\n')
    assert not is_precompiled(manifest)
    with in_background("flex4d.runtime.precompile:precompile", str(manifest)) as process:
        assert process.wait(300) == 0
    assert is_precompiled(manifest)
    assert ahead.pick(*arguments) == 7.5
    assert ahead.pick.stats.cache_hits and not ahead.pick.stats.cache_misses
    assert capfd.readouterr() == ("", "")


def test_the_manifest_names_kernels_that_exist():
    calls = read_manifest()
    fix = "run benchmarks/record_kernels.py"
    assert len(calls) == len(MANIFEST.read_text().splitlines()), fix
    assert all(len(inspect.signature(kernel.py_func).parameters) == len(types) for kernel, types in calls), fix


@pytest.mark.parametrize("is_killed", [False, True])
def test_background_work_ends_with_its_block_or_its_parent(tmp_path, is_killed):
    (tmp_path / "endless.py").write_text("import time\ndef run():\n    time.sleep(600)\n")
    script = (
        "import os, sys; from flex4d.runtime.background import in_background\n"
        "os.environ['PYTHONPATH'] = os.pathsep.join([os.getcwd(), *sys.path])\n"
        "with in_background('endless:run') as process:\n"
        "    print(process.pid, flush=True); input()\n"
        "input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], cwd=tmp_path, bufsize=0, **pipes) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        assert psutil.wait_procs([child], 0.5)[1]
        if is_killed:
            parent.kill()
        else:
            parent.stdin.write(b"\n")
        for _ in range(300):
            if not psutil.wait_procs([child], 0.1)[1] or child.status() == psutil.STATUS_ZOMBIE:
                break
        else:
            pytest.fail("it is still running")
        parent.kill()
