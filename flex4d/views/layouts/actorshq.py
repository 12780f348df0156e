"""An ActorsHQ sequence at one scale: calibration.csv, rgbs/CAMERA and masks/CAMERA."""

import csv
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from flex4d.cameras import Camera
from flex4d.cameras.records import Label, Side
from flex4d.errors import InputError
from flex4d.storage.files import validate
from flex4d.views.layouts import common
from flex4d.views.layouts.common import Bounded
from flex4d.views.views import Views
from flex4d.views.world import in_our_world

_FPS = 25.0


class _Row(common.Pinhole):
    name: Label
    w: Side
    h: Side
    rx: Bounded
    ry: Bounded
    rz: Bounded
    tx: Bounded
    ty: Bounded
    tz: Bounded
    fx: Bounded
    fy: Bounded
    px: Bounded
    py: Bounded

    def camera(self, source: Path) -> Camera:
        rotation = Rotation.from_rotvec([self.rx, self.ry, self.rz]).as_matrix()
        matrix = np.array([[self.fx, 0, self.px], [0, self.fy, self.py], [0, 0, 1]]) * [[self.w], [self.h], [1]]
        pose = np.column_stack([rotation, [self.tx, self.ty, self.tz]])
        return common.calibrated(matrix, pose, (self.w, self.h), f"{source}, camera {self.name}")


def matches(folder: Path) -> bool:
    return (folder / "calibration.csv").is_file()


def read(folder: Path, fps: float | None) -> Views:
    source = folder / "calibration.csv"
    table = csv.DictReader(common.read_text(source).splitlines(), skipinitialspace=True)
    try:
        rows = [validate(row, _Row, f"{source}, line {table.line_num}") for row in table if any(row.values())]
    except csv.Error as error:
        raise InputError(f"{source} is not a table ({error}). Restore it.") from error
    common.check_labels([row.name for row in rows], source)
    frames = {row.name: common.frames_in(folder / "rgbs" / row.name) for row in rows}
    tracks = {}
    for row in rows:
        masks = common.frames_in(folder / "masks" / row.name) if (folder / "masks").is_dir() else None
        tracks[row.name] = common.numbered_track(row.camera(source), frames[row.name], masks)
    return in_our_world(common.numbered_views(tracks, frames, _FPS, folder), source)
