import os
import shutil
from types import SimpleNamespace

import pytest
from filelock import FileLock, Timeout

from flex4d import InputError
from flex4d.splats.raster import gsplat_backend


@pytest.fixture
def load_with(monkeypatch, tmp_path):
    """Load as on first use from an environment that is not activated, with a stand-in for gsplat's compile."""
    monkeypatch.setattr(os, "environ", {"PATH": str(tmp_path), "FLEX4D_CACHE": str(tmp_path / "cache")})
    monkeypatch.setattr(gsplat_backend, "find_spec", lambda name: None)

    def load(build):
        monkeypatch.setattr(gsplat_backend, "import_module", lambda name: SimpleNamespace(_C=build()))
        return gsplat_backend.load_gsplat.__wrapped__()

    return load


def test_the_compile_finds_ninja_fits_in_memory_and_runs_alone(load_with, monkeypatch, tmp_path, capsys):
    def build():
        print("gsplat: Setting up CUDA")
        with pytest.raises(Timeout):
            FileLock(tmp_path / "cache" / "gsplat.lock").acquire(blocking=False)
        return bool(shutil.which("ninja")), os.environ["MAX_JOBS"]

    monkeypatch.setattr(gsplat_backend, "free_host_memory", lambda: 10**9)
    assert load_with(build) == (True, "1") and not capsys.readouterr().out


def test_a_failure_names_its_cause_and_the_fix(load_with):
    def build():
        raise RuntimeError("Error building extension: [1/30] c++\nAdam.cpp:1: fatal error: Python.h: No such file\n")

    with pytest.raises(InputError, match="there is no nvcc"):
        load_with(lambda: None)
    with pytest.raises(InputError, match=r"Python\.h.*--device cpu"):
        load_with(build)
