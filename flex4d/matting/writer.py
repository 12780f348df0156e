"""Writing the matte stage's folder: all the subjects together and, if there are several, each one alone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from flex4d.matting.edges import cut_out
from flex4d.matting.logits import Mask
from flex4d.matting.overlap import separate
from flex4d.runtime.progress import Progress
from flex4d.views import Origin, Views, ViewsWriter
from flex4d.views.folder import subject_folder


class MatteWriter:
    def __init__(self, folder: Path, views: Views, subjects: int, progress: Progress) -> None:
        writer = partial(ViewsWriter, cameras=views.cameras, times=views.times, fps=views.fps, is_compact=True)
        self._views = views
        self._progress = progress
        self._together = writer(folder)
        self._alone = [writer(subject_folder(folder, index)) for index in range(subjects)] if subjects > 1 else []
        pictures = ((label, frame) for label in views.labels for frame in range(len(views)))
        self._written = {key for key in pictures if all(w.has(*key) for w in (self._together, *self._alone))}
        self._show_progress()

    def write(self, label: str, frame: int, picture: np.ndarray, masks: Mapping[int, Mask]) -> None:
        """Cut the subjects out by their masks, which are numbered from 0. Safe to call from threads."""
        cutouts = [
            cut_out(picture, masks[index].box, masks[index].logits) if index in masks else np.zeros_like(picture)
            for index in range(len(self._alone) or 1)
        ]
        together = separate(cutouts) if self._alone else cutouts[0]
        for writer, cutout in zip(self._alone, cutouts, strict=False):
            writer.write(label, frame, cutout)
        self._together.write(label, frame, together)

    def copy(self, label: str) -> None:
        """Write a camera that came with its matte."""

        def write(frame: int, picture: np.ndarray) -> None:
            for writer, subject in zip(self._alone, self._views.subjects, strict=True):
                writer.write(label, frame, subject.picture(label, frame))
            self._together.write(label, frame, picture)

        missing = [frame for frame in range(len(self._views)) if (label, frame) not in self._written]
        with self._views.tracks[label].mapped(write, missing) as copied:
            for frame, _ in zip(missing, copied, strict=True):
                self.report(label, frame)

    def report(self, label: str, frame: int) -> None:
        self._written.add((label, frame))
        self._show_progress()

    def subjects(self, origins: Sequence[Origin]) -> list[Views]:
        """What was written of each subject, with its origin."""
        views = self._views

        def written(writer: ViewsWriter, origin: Origin) -> Views:
            tracks = {
                label: replace(track, read=partial(writer.read, label), has_alpha=True)
                for label, track in views.tracks.items()
            }
            return replace(views, tracks=tracks, origin=origin, subjects=())

        return list(map(written, self._alone or [self._together], origins, strict=True))

    def finish(self, subjects: Sequence[Views]) -> None:
        """With the subjects' final cameras and origins. The whole takes those of the main one."""
        generated = [label for label, track in self._views.tracks.items() if not track.real]
        for writer, subject in (*zip(self._alone, subjects, strict=False), (self._together, subjects[0])):
            writer.cameras = subject.cameras
            writer.finish(subject.origin, generated=generated)

    def _show_progress(self) -> None:
        self._progress("Matting", len(self._written), len(self._views) * len(self._views.labels))
