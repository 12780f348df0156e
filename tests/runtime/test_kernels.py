"""The kernels' cache, on a small package that each test edits and imports afresh."""

import importlib
import os
import subprocess
import sys
from pathlib import Path

import pytest

from flex4d.runtime import kernels

SOURCES = {
    "__init__": "",
    "constants": "import numpy as np\nGAIN = 2\nTABLE = np.array([10])\nSHIFT = 100\n",
    "inner": "from flex4d.runtime.kernels import inline\n@inline\ndef offset():\n    return 1000\n",
    "helpers": "from flex4d.runtime.kernels import inline\nfrom toy.inner import offset\n"
    "@inline\ndef shifted(x):\n    return x + offset()\n",
    "unrelated": "def greet():\n    return 'hello'\n",
    "main": "from flex4d.runtime.kernels import kernel\nfrom toy import constants\n"
    "from toy.constants import GAIN, TABLE\n"
    "from toy.helpers import shifted\nfrom toy.unrelated import greet\nDOUBLE = 2 * GAIN\n"
    "@kernel\ndef run(x):\n    return shifted(x * DOUBLE) + TABLE[0] + constants.SHIFT\n",
}


@pytest.fixture
def toy(tmp_path, monkeypatch):
    (tmp_path / "toy").mkdir()
    for name, source in SOURCES.items():
        (tmp_path / "toy" / f"{name}.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("FLEX4D_CACHE", str(tmp_path / "cache"))
    return tmp_path / "toy"


def run_afresh(before_the_call=lambda: None):
    """The kernel's answer, and whether it came from the cache."""
    kernels._source_digest.cache_clear()
    try:
        run = importlib.import_module("toy.main").run
        before_the_call()
        return run(1), bool(run.stats.cache_hits)
    finally:
        for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
            del sys.modules[name]


def edit(path, old, new):
    path.write_text(path.read_text().replace(old, new))


def test_a_kernel_is_compiled_again_only_when_what_it_uses_changes(toy):
    assert run_afresh() == (1114, False)
    assert run_afresh() == (1114, True)
    edit(toy / "unrelated.py", "hello", "goodbye")
    assert run_afresh() == (1114, True)
    for file, old, new, answer in [
        ("inner.py", "1000", "2000", 2114),
        ("constants.py", "GAIN = 2", "GAIN = 3", 2116),
        ("constants.py", "[10]", "[20]", 2126),
        ("constants.py", "SHIFT = 100", "SHIFT = 200", 2226),
    ]:
        edit(toy / file, old, new)
        assert run_afresh() == (answer, False)
    assert not list(toy.rglob("*.nb?")) and list(toy.parent.glob("cache/kernels/*/*.nbc"))


def test_an_edit_during_a_run_does_not_leave_old_code_in_the_cache(toy):
    assert run_afresh(lambda: edit(toy / "inner.py", "1000", "2000")) == (1114, False)
    assert run_afresh() == (2114, False)


def test_a_kernel_that_cannot_be_saved_runs(toy, monkeypatch):
    def refuse(*arguments):
        raise PermissionError

    monkeypatch.setattr(kernels._Locator, "ensure_cache_path", refuse)
    assert run_afresh() == (1114, False)


def test_with_nowhere_to_write_kernels_use_a_private_folder_that_is_removed(toy):
    (blocked := toy.parent / "file").touch()  # not even root can make a folder in it
    script = (
        "import os, numba, flex4d; before = dict(os.environ)\n"
        "from toy.main import run; from flex4d.runtime.cache import cache_folder\n"
        "from flex4d.splats.formats.gsply_loader import load_gsply; load_gsply()\n"
        "assert run(1) == 1114 and dict(os.environ) == before and not numba.config.CACHE_DIR\n"
        "assert list(cache_folder().rglob('*.nbc')) and list(cache_folder().glob('kernels/gsply*'))\n"
        "assert os.name == 'nt' or not cache_folder().stat().st_mode & 0o077; print(cache_folder())"
    )
    environment = os.environ | {"FLEX4D_CACHE": str(blocked / "cache"), "NUMBA_CACHE_DIR": ""}
    done = subprocess.run([sys.executable, "-c", script], cwd=toy.parent, env=environment, capture_output=True)
    assert done.returncode == 0, done.stderr
    assert not Path(done.stdout.decode().strip()).exists()


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="it needs to keep a process to one core")
def test_a_process_on_one_core_ends_after_a_thread_started_the_pool():
    """Where TBB is installed, numba's own choice of pool hangs."""
    script = """
import os, threading
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
import flex4d.runtime.kernels, numba
thread = threading.Thread(target=numba.get_num_threads)
thread.start()
thread.join()
print(numba.threading_layer())
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True, timeout=60) == "omp\n"
