"""Refusing, before it starts, a job that the disk or the memory cannot hold."""

import math
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

import psutil
from rich.filesize import decimal

from flex4d.errors import InputError

_PNG_BYTES_PER_PIXEL = 0.35  # a subject on transparency
_CGROUP_LIMIT = Path("/sys/fs/cgroup/memory.max")


class _Sized(Protocol):
    @property
    def width(self) -> int: ...
    @property
    def height(self) -> int: ...


@dataclass(frozen=True)
class Needs:
    """What a stage is expected to take. Those of stages that run in turn add up."""

    disk: float = 0
    memory: float = 0
    """Bytes, beyond what the process holds already."""
    seconds: float = 0
    """On two cores of a recent CPU, or infinite if it is not known."""

    def __add__(self, other: Needs) -> Needs:
        return Needs(self.disk + other.disk, max(self.memory, other.memory), self.seconds + other.seconds)

    def __str__(self) -> str:
        disk = f"{decimal(round(self.disk))} of disk"
        minutes = max(self.seconds / 60, 1)
        if math.isinf(minutes):
            return f"about {disk}"
        time = f"{minutes:.0f} min" if minutes < 90 else f"{minutes / 60:.1f} hours"
        return f"about {disk}, and about {time} on two CPU cores"


def picture_bytes(cameras: Mapping[str, Sequence[_Sized]]) -> float:
    """An estimate of a views folder's size."""
    return _PNG_BYTES_PER_PIXEL * sum(len(track) * track[0].width * track[0].height for track in cameras.values())


def check_disk(folder: Path, needed: float, work: Path) -> None:
    """What an interrupted run has already written in the folder's `work` counts towards the need."""
    free = shutil.disk_usage(folder).free
    if needed <= free:
        return
    written = sum(path.stat().st_size for path in work.rglob("*"))
    if needed > free + written:
        raise InputError(
            f"This needs about {decimal(round(needed))}, and the disk of {folder} has {decimal(free)} free. "
            "Free some space, choose another --out, or shorten the clip with --end or --fps."
        )


def free_host_memory() -> int:
    """Bytes that this process can still take, within a container's limit and its own."""
    free = psutil.virtual_memory().available
    if sys.platform == "linux":
        process = psutil.Process()
        used = process.memory_info()
        for kind, taken in ((psutil.RLIMIT_AS, used.vms), (psutil.RLIMIT_DATA, used.data)):
            limit, _ = process.rlimit(kind)
            if limit != psutil.RLIM_INFINITY:
                free = min(free, limit - taken)
        cgroup_limit = _CGROUP_LIMIT.read_text().strip() if _CGROUP_LIMIT.exists() else "max"
        if cgroup_limit != "max":
            free = min(free, int(cgroup_limit) - used.rss)
    return max(int(free), 0)


def check_memory(needed: float) -> None:
    free = free_host_memory()
    if needed > free:
        raise InputError(
            f"This needs about {decimal(round(needed))} more memory, and {decimal(free)} is free. "
            "Close other programs, use --quality draft, or scale the video down."
        )
