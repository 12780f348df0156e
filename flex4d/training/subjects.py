"""Finding the subjects to train on."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from flex4d.errors import InputError
from flex4d.progress import Progress, track
from flex4d.training.captions import read_captions
from flex4d.training.curriculum import Config
from flex4d.views import Views, open_views
from flex4d.views.layouts import find_captures


@dataclass(frozen=True)
class Subject:
    folder: Path
    views: Views
    windows: Sequence[tuple[range, str]]

    def captions(self) -> list[str]:
        return [text for _, text in self.windows]

    def caption_at(self, frame: int) -> str:
        return next((text for frames, text in self.windows if frame in frames), "")

    def holds(self, views: int, frames: int) -> bool:
        return len(self.views.tracks) >= views and len(self.views) >= frames


def find_subjects(folders: Sequence[Path], config: Config, progress: Progress) -> list[Subject]:
    """Every multi-view sequence in or under the folders. Each of the curriculum's layouts must fit at least one."""
    subjects = []
    for folder in track([found for root in folders for found in _sequences_in(root)], "Opening data", progress):
        views = open_views(folder)
        if not views.has_alpha:
            raise InputError(f"{folder} has no masks. Make them with `flex4d matte`, and train on its output.")
        windows = [(range(window.start, window.end), window.text) for window in read_captions(folder)]
        subjects.append(Subject(folder, views, windows))
    for stage in config.stages:
        for views_count, frames in stage.layouts if stage.steps else ():
            if not any(subject.holds(views_count, frames) for subject in subjects):
                raise InputError(
                    f"Stage {stage.name} needs clips of {views_count} cameras × {frames} frames, and no subject has "
                    "that many. Add data, or change the stage's layouts with --config."
                )
    return subjects


def _sequences_in(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give one that holds views folders, as `flex4d synth` writes.")
    if found := find_captures(folder):
        return found
    raise InputError(f"{folder} holds no views folder or dataset. Make some with `flex4d synth --out {folder}`.")


def data_digest(subjects: Sequence[Subject]) -> str:
    """Tells one set of subjects from another by their cameras and captions, without reading their pictures."""
    digest = hashlib.sha256()
    for subject in subjects:
        digest.update(repr((subject.folder.name, len(subject.views), subject.windows)).encode())
        for cameras in subject.views.cameras.values():
            digest.update(cameras[0].numbers.tobytes())
    return digest.hexdigest()
