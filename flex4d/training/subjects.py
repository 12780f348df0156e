"""Finding the subjects to train on."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from flex4d.errors import InputError
from flex4d.generation.diffusion.rollout import from_all_ranks
from flex4d.runtime import distributed
from flex4d.runtime.progress import Progress, track
from flex4d.training.captions import read_captions
from flex4d.training.curriculum import Config
from flex4d.views import Views, open_views
from flex4d.views.layouts import find_captures


@dataclass(frozen=True)
class Subject:
    """A sequence's path and what sampling needs to know of it. Unlike its views, it is small and can be pickled."""

    folder: Path
    cameras: int
    frames: int
    calibration: bytes
    """The numbers of each camera in its first frame."""
    windows: Sequence[tuple[range, str]]

    def captions(self) -> list[str]:
        return [text for _, text in self.windows]

    def caption_at(self, frame: int) -> str:
        return next((text for frames, text in self.windows if frame in frames), "")

    def holds(self, views: int, frames: int) -> bool:
        return self.cameras >= views and self.frames >= frames

    def open(self) -> Views:
        views = _masked_views(self.folder)
        if (len(views), _calibration(views)) != (self.frames, self.calibration):
            raise InputError(f"{self.folder} changed during training. Restore it, and run the same command to resume.")
        return views


def find_subjects(folders: Sequence[Path], config: Config, progress: Progress) -> list[Subject]:
    """Every multi-view sequence in or under the folders. Each of the curriculum's layouts must fit at least one."""
    subjects = _checked([found for root in folders for found in _sequences_in(root)], progress)
    for stage in config.stages:
        for views_count, frames in stage.layouts if stage.steps else ():
            if not any(subject.holds(views_count, frames) for subject in subjects):
                raise InputError(
                    f"Stage {stage.name} needs clips of {views_count} cameras × {frames} frames, and no subject has "
                    "that many. Add data, or change the stage's layouts with --config."
                )
    return subjects


def _checked(folders: Sequence[Path], progress: Progress) -> list[Subject]:
    """Each process opens its share, one at a time. All of them get every subject, or the same refusal."""
    own = {}
    refusal = None
    try:
        for folder in track(distributed.shard(folders), "Checking data", progress):
            own[folder] = _subject(folder)
    except InputError as error:
        refusal = str(error)
    refusals = [text for text in from_all_ranks(refusal) if text]
    if refusals:
        raise InputError(refusals[0])
    subjects = {folder: subject for share in from_all_ranks(own) for folder, subject in share.items()}
    return [subjects[folder] for folder in folders]


def _subject(folder: Path) -> Subject:
    views = _masked_views(folder)
    windows = [(range(window.start, window.end), window.text) for window in read_captions(folder)]
    return Subject(folder, len(views.tracks), len(views), _calibration(views), windows)


def _masked_views(folder: Path) -> Views:
    views = open_views(folder)
    if not views.has_alpha:
        raise InputError(f"{folder} has no masks. Make them with `flex4d matte`, and train on its output.")
    return views


def _calibration(views: Views) -> bytes:
    return b"".join(cameras[0].numbers.tobytes() for cameras in views.cameras.values())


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
        digest.update(repr((subject.folder.name, subject.frames, subject.windows)).encode())
        digest.update(subject.calibration)
    return digest.hexdigest()
