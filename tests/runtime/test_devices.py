"""Choosing devices on machines whose card, PyTorch and gsplat are stand-ins."""

import os
import subprocess
import warnings
from functools import cache
from types import SimpleNamespace

import pytest
import torch

from flex4d import InputError
from flex4d.cli import diagnosis
from flex4d.runtime import devices
from flex4d.runtime.devices import pick_device
from flex4d.splats import raster
from flex4d.splats.raster import gsplat_backend
from flex4d.splats.raster.device import device_note, pick_raster_device

NO_KERNEL = RuntimeError("CUDA error: no kernel image is available for execution on the device\nCompile with DSA.")
MSVC = RuntimeError("Error building extension\ncl : Command line error D8021 : invalid\nx.cu(3): error C2059: syntax")


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """A card on which all works, until a test sets a fault. `restart` forgets what a new process would not know."""
    state = SimpleNamespace(torch_fault=None, build_fault=None, draw_fault=None, kernels=object(), builds=0)
    load, trial_fault, gsplat_fault = gsplat_backend.load_gsplat, devices._trial_fault, raster.device._gsplat_fault

    def attempt(fault):
        if fault:
            if fault is state.torch_fault:
                warnings.warn("Several lines from PyTorch", stacklevel=1)
            raise fault

    def build(name):
        state.builds += 1
        attempt(state.build_fault)
        return SimpleNamespace(_C=state.kernels)

    def restart():
        monkeypatch.setattr(devices, "_trial_fault", cache(trial_fault.__wrapped__))
        monkeypatch.setattr(raster.device, "_gsplat_fault", cache(gsplat_fault.__wrapped__))
        monkeypatch.setattr(raster.device, "load_gsplat", cache(load.__wrapped__))

    monkeypatch.setattr(os, "environ", {"PATH": str(tmp_path), "FLEX4D_CACHE": str(tmp_path / "cache")})
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: (8, 9))
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda: "Card")
    monkeypatch.setattr(devices, "_trial", lambda device: attempt(state.torch_fault))
    monkeypatch.setattr(raster.device, "_trial", lambda device: attempt(state.draw_fault))
    monkeypatch.setattr(gsplat_backend, "find_spec", lambda name: None)
    monkeypatch.setattr(gsplat_backend, "import_module", build)
    restart()
    state.restart = restart
    return state


def choice(name):
    return pick_device(name).type, pick_raster_device(name).type


def install(program):
    program.with_suffix(".exe" if os.name == "nt" else "").touch(0o755)


def test_the_trials_themselves_run():
    devices._trial(torch.device("cpu"))
    with torch.inference_mode():
        raster.device._trial(torch.device("cpu"))


@pytest.mark.cuda
def test_a_real_gpu_passes_the_trials():
    assert choice("auto") == ("cuda", "cuda") and device_note("auto") is None


def test_a_working_gpu_does_everything(machine):
    assert choice("auto") == choice(None) == choice("cuda:0") == ("cuda", "cuda")
    assert device_note("auto") is None


@pytest.mark.filterwarnings("error:Several lines")
def test_a_card_too_old_for_torch_is_passed_over(machine):
    machine.torch_fault = NO_KERNEL
    assert choice("auto") == ("cpu", "cpu") and not machine.builds
    assert "no kernel image" in device_note("auto") and "\n" not in device_note("auto")
    with pytest.raises(InputError, match=r"no kernel image.*--device cpu"):
        pick_device("cuda")


@pytest.mark.parametrize(
    ("fault", "value", "cause"),
    [
        ("kernels", None, "there is no nvcc"),
        ("build_fault", MSVC, "error C2059"),
        ("build_fault", subprocess.CalledProcessError(1, ["where", "cl"]), "where"),
        ("draw_fault", NO_KERNEL, "no kernel image"),
    ],
)
def test_without_gsplat_only_the_splats_leave_the_gpu(machine, fault, value, cause):
    setattr(machine, fault, value)
    assert choice("auto") == ("cuda", "cpu")
    assert cause in device_note("auto") and "\n" not in device_note("auto")
    assert pick_device("cuda").type == "cuda" and device_note("cpu") is None
    with pytest.raises(InputError, match=f"{cause}.*--device cpu"):
        pick_raster_device("cuda")


def test_a_card_that_torch_does_not_see_is_mentioned(machine, monkeypatch, tmp_path):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert device_note("auto") is None
    install(tmp_path / "nvidia-smi")
    assert choice("auto") == ("cpu", "cpu") and "pytorch.org" in device_note("auto")


def test_a_failed_build_is_repeated_only_for_new_tools_or_by_doctor(machine, monkeypatch, tmp_path):
    machine.build_fault = MSVC
    for _ in range(2):
        machine.restart()
        assert "error C2059" in device_note("auto") and machine.builds == 1
    install(tmp_path / "nvcc")
    machine.restart()
    assert choice("auto") == ("cuda", "cpu") and machine.builds == 2
    machine.build_fault = None
    machine.restart()
    monkeypatch.setattr(diagnosis, "warm_up", lambda device, progress: None)
    monkeypatch.setattr(diagnosis, "free_memory", lambda device: 10**9)
    assert {finding.topic: finding.state for finding in diagnosis.diagnose()}["gsplat kernels"] == "ok"
    machine.restart()
    assert choice("auto") == ("cuda", "cuda")
