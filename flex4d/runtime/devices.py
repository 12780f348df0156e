"""Choosing where to compute."""

import re
import shutil
import warnings
from functools import cache

import numpy as np
import torch
from numpy.typing import ArrayLike

from flex4d.errors import InputError
from flex4d.runtime.resources import free_host_memory

_TORCH_FIX = "Install a build from pytorch.org that supports the card and its driver"


def is_automatic(name: str | torch.device | None) -> bool:
    return name in (None, "auto")


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The device for networks: the named one, or for None or "auto", the GPU if PyTorch can compute on it."""
    if is_automatic(name):
        return torch.device("cuda" if _sees_gpu() and not _trial_fault(torch.device("cuda")) else "cpu")
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdecimal()):
        raise InputError(f"There is no device {name!r}. Use --device auto, cpu, cuda or cuda:N.")
    device = torch.device(kind, int(index)) if index else torch.device(kind)
    if kind == "cuda":
        if int(index or 0) >= torch.cuda.device_count():
            raise InputError(f"PyTorch does not see {name}. Run `flex4d doctor`, or use --device cpu.")
        if fault := _trial_fault(device):
            raise InputError(f"PyTorch cannot compute on {name} ({fault}). {_TORCH_FIX}, or use --device cpu.")
    return device


def gpu_note(name: str | torch.device | None = None) -> str | None:
    """One line, if the machine has an NVIDIA card that `pick_device` passes over."""
    if not is_automatic(name):
        return None
    if _sees_gpu():
        fault = _trial_fault(torch.device("cuda"))
    elif shutil.which("nvidia-smi"):
        fault = f"it finds no card and driver for CUDA {torch.version.cuda}" if torch.version.cuda else "it has no CUDA"
    else:
        fault = None
    return f"Everything runs on the CPU, as PyTorch cannot use the GPU ({fault}). {_TORCH_FIX}." if fault else None


def cause_of(error: Exception) -> str:
    """The line that matters in a long message from CUDA or a compiler."""
    lines = str(error).strip().splitlines() or [type(error).__name__]
    return next((line for line in lines if re.search(r"\berror( \w+)?:", line)), lines[0]).strip()[-200:]


def _sees_gpu() -> bool:
    with warnings.catch_warnings(action="ignore"):  # `gpu_note` says it in one line
        return torch.cuda.is_available()


@cache
def _trial_fault(device: torch.device) -> str | None:
    """Why PyTorch cannot compute there. It lists cards for which it has no kernels, so only trying tells."""
    try:
        with warnings.catch_warnings(action="ignore"):
            _trial(device)
    except Exception as error:  # CUDA's start-up raises several kinds
        return cause_of(error)
    return None


def _trial(device: torch.device) -> None:
    """Run cuBLAS, cuDNN and PyTorch's own kernels, each of which supports its own range of cards."""
    ones = torch.ones(8, 8, 8, 8, device=device)
    torch.nn.functional.conv2d(ones @ ones, ones).sum().item()


def inference_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively; emulating it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = getattr(torch.cpu, "_is_avx512_bf16_supported", lambda: False)()  # private, so it may go
    return torch.bfloat16 if native else torch.float32


def send(values: ArrayLike, device: torch.device, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Numbers on a device. A plain copy to a GPU would first wait for all the work that is queued there."""
    return torch.as_tensor(np.asarray(values), dtype=dtype).to(device, non_blocking=True)


def free_memory(device: torch.device) -> int:
    """Bytes that a job on this device can still use."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return free_host_memory()
