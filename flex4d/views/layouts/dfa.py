"""One motion of a Dynamic Furry Animal: ANIMAL/img/MOTION/FRAME, with the cameras in ANIMAL."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from flex4d.errors import InputError
from flex4d.media.pictures import pictures_in
from flex4d.views.layouts import common
from flex4d.views.views import Views
from flex4d.views.world import in_our_world

_FPS = 30.0


def is_animal(folder: Path) -> bool:
    return (folder / "CamPose.inf").is_file()


def is_motion(folder: Path) -> bool:
    return folder.resolve().parent.name == "img" and is_animal(folder.resolve().parent.parent)


def matches(folder: Path) -> bool:
    return is_animal(folder) or is_motion(folder)


def read(folder: Path, fps: float | None) -> Views:
    if is_animal(folder):
        motions = sorted(folder.glob("img/[!.]*/"))
        if len(motions) != 1:
            choice = motions[0] if motions else folder / "img" / "MOTION"
            raise InputError(f"{folder} holds {len(motions)} motions. Give the folder of one, such as {choice}.")
        folder = motions[0]
    animal = folder.resolve().parent.parent
    poses = _table(animal / "CamPose.inf", 12)
    intrinsics = _table(animal / "Intrinsic.inf", 10)
    labels = [f"{view:04d}" for view in range(len(poses))]
    common.check_labels(labels, animal / "CamPose.inf")
    if intrinsics[:, 0].tolist() != list(range(len(poses))):
        raise InputError(f"{animal / 'Intrinsic.inf'} must number the {len(poses)} cameras from 0. Restore it.")
    moments = common.by_number(folder.glob("[!.]*/"))
    files = {number: {path.stem: path for path in pictures_in(moment)} for number, moment in moments.items()}

    def named(stem: str) -> common.Frames:
        return {number: own[stem] for number, own in files.items() if stem in own}

    frames = {label: named(f"img_{label}") for label in labels}
    tracks = {}
    for label, pose, row in zip(labels, poses, intrinsics, strict=True):
        if not frames[label]:
            raise InputError(f"No frame in {folder} has a picture img_{label}. Restore that camera's pictures.")
        matrix = row[1:].reshape(3, 3)
        columns = pose.reshape(4, 3)[[1, 2, 0, 3]]
        camera = common.calibrated(matrix, columns.T, common.size_of(frames[label]), f"{animal}, camera {label}")
        tracks[label] = common.numbered_track(camera, frames[label], named(f"img_{label}_alpha") or None)
    views = common.numbered_views(tracks, frames, _FPS, folder)
    return in_our_world(replace(views, origin=views.origin.but(subject="animal")), animal)


def _table(path: Path, columns: int) -> np.ndarray:
    words = common.read_text(path).split()
    try:
        return np.array(words, float).reshape(-1, columns)
    except ValueError as error:
        raise InputError(f"{path} must hold {columns} numbers for each camera. Restore it.") from error
