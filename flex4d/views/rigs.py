"""Whatever can stand for a rig: a rig's name, a rig file, or the cameras of a views folder."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from flex4d.cameras import Camera, Rig, load_rig, rig_names
from flex4d.errors import InputError
from flex4d.views.sources import open_views
from flex4d.views.views import Views

RigSource = str | Path | Rig | Views


def open_rig(source: RigSource) -> Rig | Views:
    if isinstance(source, Rig | Views):
        return source
    if source in rig_names() or not (Path(source).is_dir() or Path(source).name == "transforms.json"):
        return load_rig(source)
    views = open_views(source)
    if not views.calibrated:
        raise InputError(f"{source} has no cameras, so it cannot be a rig. Give a views folder or a rig's name.")
    return views


def rig_cameras(
    rig: Rig | Views,
    source_times: Sequence[float] = (0,),
    centres: ArrayLike = ((0, 0, 0.9),),
    reach: float = 1.05,
    front: float = 0,
) -> dict[str, Sequence[Camera]]:
    """Each camera at each time. Rings follow the subject's centres [frames, 3]; see `Rig.place`."""
    if isinstance(rig, Views):
        return rig.cameras_at(source_times)
    frames = [rig.place(centre, reach, front) for centre in np.asarray(centres)]
    return {label: [frame[label] for frame in frames] for label in rig.labels}
