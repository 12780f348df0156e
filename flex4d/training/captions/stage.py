"""The caption stage."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from filelock import FileLock, Timeout

from flex4d.errors import InputError
from flex4d.runtime.extras import require_extra
from flex4d.runtime.progress import Progress, silent, track
from flex4d.runtime.threads import write_behind
from flex4d.storage.records import STATE
from flex4d.training.captions.endpoint import PROMPTS, Endpoint
from flex4d.training.captions.file import CaptionWindow, read_captions, write_captions
from flex4d.training.captions.grids import grid
from flex4d.views import Views, open_views
from flex4d.views.layouts import find_captures


@dataclass(frozen=True)
class Captioned:
    captures: list[Path]
    written: int
    """Windows captioned in this run."""


def window_length(fps: float, subject: str) -> int:
    """The paper's windows: 10 frames at 15 a second and 20 at 25 for people, and two seconds for animals."""
    return max(round(2 * fps), 1) if subject == "animal" else 10 * max(round(0.075 * fps), 1)


def caption(
    data: str | Path,
    *,
    base_url: str,
    model: str,
    subject: Literal["person", "animal"] | None = None,
    window: int | None = None,
    samples: int = 4,
    workers: int = 4,
    overwrite: bool = False,
    progress: Progress = silent,
) -> Captioned:
    """Write captions.json into every capture at or under `data`, saving after each window.

    Captions that are there already stay. With `overwrite`, only those stay that this model wrote for these windows.
    """
    require_extra("captions")
    if subject not in (None, *PROMPTS) or min(samples, workers, 1 if window is None else window) < 1:
        raise InputError("The subject must be person or animal, and --window, --samples and --workers at least 1.")
    captures = find_captures(Path(data))
    if not captures:
        raise InputError(f"There is no capture at or under {data}. Give a views folder, or a folder of them.")
    endpoint = Endpoint(base_url, model)
    written = 0
    for folder in track(captures, "Caption captures", progress):
        views = open_views(folder)
        if not views.has_alpha:
            raise InputError(f"{folder} has no masks. Run `flex4d matte` on it, and caption the result.")
        kind = subject or ("person" if views.origin.subject in (None, "person") else "animal")
        with _claimed(folder):
            captioner = _Captioner(folder, views, endpoint, kind, samples)
            spans = captioner.missing(window or window_length(views.fps, kind), overwrite)
            with write_behind(workers) as submit:
                for span in track(spans, "Caption windows", progress):
                    submit(captioner.describe, span)
            written += captioner.written
    return Captioned(captures, written)


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    (folder / STATE).mkdir(exist_ok=True)
    try:
        lock = FileLock(folder / STATE / "lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another run is writing to {folder}. Wait for it to finish.") from None
    with lock:
        yield


class _Captioner:
    def __init__(self, folder: Path, views: Views, endpoint: Endpoint, subject: str, samples: int) -> None:
        self.folder = folder
        self.views = views
        self.endpoint = endpoint
        self.subject = subject
        self.samples = samples
        self.windows = read_captions(folder)
        self.written = 0
        self._lock = threading.Lock()

    def missing(self, length: int, overwrite: bool) -> Sequence[range]:
        """The stretches of frames that need a caption."""
        spans = [range(len(self.views))[start : start + length] for start in range(0, len(self.views), length)]
        if overwrite:
            done = {range(w.start, w.end) for w in self.windows if w.model == self.endpoint.model}
            return [span for span in spans if span not in done]
        uncaptioned = np.ones(len(self.views), np.int8)
        for window in self.windows:
            uncaptioned[window.start : window.end] = 0
        edges = [s.start + np.flatnonzero(np.diff(uncaptioned[s.start : s.stop], prepend=0, append=0)) for s in spans]
        return [range(start, end) for start, end in np.concatenate(edges).reshape(-1, 2)]

    def describe(self, span: range) -> None:
        frames = sorted({span[(2 * step + 1) * len(span) // (2 * self.samples)] for step in range(self.samples)})
        sheets = [grid(self.views, frame) for frame in frames]
        grids = [sheet for sheet in sheets if sheet is not None]
        text = self.endpoint.describe(grids, self.subject) if grids else ""
        with self._lock:
            self.windows = [w for w in self.windows if w.end <= span.start or w.start >= span.stop]
            self.windows.append(CaptionWindow(start=span.start, end=span.stop, text=text, model=self.endpoint.model))
            write_captions(self.folder, self.windows)
            self.written += 1
