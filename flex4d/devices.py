"""Choosing where to compute."""

import numpy as np
import torch
from numpy.typing import ArrayLike

from flex4d.errors import InputError
from flex4d.resources import free_host_memory


def pick_device(name: str | torch.device | None = None) -> torch.device:
    """The named device; for None or "auto", CUDA if it is there."""
    if name in (None, "auto"):
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    kind, _, index = str(name).partition(":")
    if kind not in ("cpu", "cuda") or (index and not index.isdecimal()):
        raise InputError(f"There is no device {name!r}. Use --device auto, cpu, cuda or cuda:N.")
    if kind == "cuda" and int(index or 0) >= torch.cuda.device_count():
        raise InputError(f"PyTorch does not see {name}. Run `flex4d doctor`, or use --device cpu.")
    return torch.device(kind, int(index)) if index else torch.device(kind)


def inference_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware multiplies it natively; emulating it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def send(values: ArrayLike, device: torch.device, dtype: torch.dtype = torch.float32) -> torch.Tensor:
    """Numbers on a device. A plain copy to a GPU would first wait for all the work that is queued there."""
    return torch.as_tensor(np.asarray(values), dtype=dtype).to(device, non_blocking=True)


def free_memory(device: torch.device) -> int:
    """Bytes that a job on this device can still use."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    return free_host_memory()
