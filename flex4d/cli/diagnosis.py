"""Checking that this machine has what a run needs."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

import av
import torch

from flex4d.bodies.human.model import table_path
from flex4d.fitting.trainer import warm_up
from flex4d.runtime.cache import cache_folder, temporary_cache
from flex4d.runtime.devices import free_memory, gpu_note, pick_device
from flex4d.runtime.hub import DETECTOR, FEATURES, SEGMENTER, stored_model
from flex4d.runtime.progress import Progress, silent
from flex4d.splats.raster.device import device_note
from flex4d.splats.raster.gsplat_backend import forget_failed_builds

_DECODERS = ("h264", "hevc", "libvpx-vp9", "prores", "gif")
_ENCODERS = ("libx264", "aac", "libvpx-vp9", "libopus", "prores_ks", "gif")


@dataclass(frozen=True)
class Finding:
    topic: str
    state: Literal["ok", "note", "fault"]
    """A note stops no run; a fault does."""
    text: str
    """What was found and, unless all is well, the fix."""


def diagnose(progress: Progress = silent) -> Iterator[Finding]:
    cpu = torch.device("cpu")
    yield Finding("CPU", "ok", f"{torch.get_num_threads()} threads, {free_memory(cpu) / 1e9:.1f} GB of memory free")
    yield _cache()
    warm_up(cpu, progress)
    yield Finding("CPU kernels", "ok", "compiled, and they run")
    yield from _gpu(progress)
    for name in (DETECTOR, SEGMENTER, FEATURES):
        if folder := stored_model(name):
            yield Finding(name, "ok", str(folder))
        else:
            fix = f"Without a network, put it in MODELS/{name} and set FLEX4D_MODELS=MODELS."
            yield Finding(name, "note", f"Not here yet; it downloads on first use. {fix}")
    if table_path().exists():
        yield Finding("Body model", "ok", str(table_path()))
    else:
        yield Finding("Body model", "note", "Not prepared yet; the first lift of a person does that, offline.")
    for topic, names, mode in (("Decoders", _DECODERS, "r"), ("Encoders", _ENCODERS, "w")):
        if missing := [name for name in names if not _has_codec(name, mode)]:
            fix = "Install PyAV's own build: pip install --force-reinstall --only-binary av av"
            yield Finding(topic, "fault", f"FFmpeg lacks {', '.join(missing)}. {fix}")
        else:
            yield Finding(topic, "ok", ", ".join(names))


def _cache() -> Finding:
    if cache_folder() != temporary_cache():
        return Finding("Cache", "ok", str(cache_folder()))
    fix = "Set FLEX4D_CACHE to a folder that you can write to."
    return Finding("Cache", "note", f"None is writable, so each run prepares its kernels and models again. {fix}")


def _gpu(progress: Progress) -> Iterator[Finding]:
    device = pick_device()
    if device.type == "cpu":
        yield Finding("GPU", "note", gpu_note() or "No NVIDIA driver was found, so everything runs on the CPU.")
        yield Finding("gsplat kernels", "note", "Not loaded; only a GPU needs them.")
        return
    yield Finding("GPU", "ok", f"{torch.cuda.get_device_name()}, {free_memory(device) / 1e9:.1f} GB free")
    forget_failed_builds()
    if note := device_note(progress=progress):
        yield Finding("gsplat kernels", "note", note)
    else:
        warm_up(device, progress)
        yield Finding("gsplat kernels", "ok", "compiled, and they run")


def _has_codec(name: str, mode: str) -> bool:
    try:
        av.Codec(name, mode)  # type: ignore[arg-type]
    except ValueError:
        return False
    return True
