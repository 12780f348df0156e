"""An actor as one splat file for each frame."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch

from flex4d.runtime.progress import Progress, silent, track
from flex4d.runtime.threads import write_behind
from flex4d.splats.actor import Actor
from flex4d.splats.formats import FORMATS, sequence_bytes_per_splat, write_splats
from flex4d.storage.files import write_json

_RATE_FILE = "sequence.json"
_FRAME = "frame_%06d"
_MAX_WRITERS = 8  # threads


def write_sequence(
    actor: Actor, folder: Path, format: str, fps: float | None = None, progress: Progress = silent
) -> None:
    """Write frame_000000.ply and so on into a plain folder. Frames that are already there are kept."""
    write_frames(actor, folder, format, actor.frame_times(fps), progress, own_degree(actor.sh_degree))


def own_degree(sh_degree: int) -> int | None:
    """`max_degree` for an actor's own sequences. Without harmonics they get no padding, which would be most of them."""
    return None if sh_degree else 0


def write_rate(folder: Path, format: str, frames: int, fps: float) -> None:
    """An actor's own sequences do without: SuperSplat plays a dropped folder only if it holds nothing but frames."""
    write_json(folder / _RATE_FILE, {"fps": fps, "frame_count": frames, "files": _FRAME + FORMATS[format].ending})


def sequence_bytes(actor: Actor, format: str, times: Sequence[float], sh_degree: int | None = None) -> float:
    """An estimate of a sequence's size, from a few of its frames."""
    sample = times[len(times) // 10 :: len(times) // 5 + 1]
    mean_count = sum(len(actor.at(time).means) for time in sample) / len(sample)
    return len(times) * mean_count * sequence_bytes_per_splat(format, actor.sh_degree, sh_degree)


def write_frames(
    actor: Actor, folder: Path, format: str, times: Sequence[float], progress: Progress, sh_degree: int | None = None
) -> None:
    def write(path: Path, time: float) -> None:
        write_splats(path, actor.at(time), format, sh_degree)

    with _single_threaded_torch() as threads, write_behind(min(threads, _MAX_WRITERS)) as submit:
        for frame, time in enumerate(track(times, f"Export {format}", progress)):
            path = folder / (_FRAME % frame + FORMATS[format].ending)
            if not path.exists():
                submit(write, path, time)


@contextmanager
def _single_threaded_torch() -> Iterator[int]:
    """Gives torch's number of threads, and holds it to one: a frame is too small to share out among them."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        yield threads
    finally:
        torch.set_num_threads(threads)
