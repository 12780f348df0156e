"""Synthetic inputs for the benchmarks, which need no downloads."""

import numpy as np

import flex4d
from flex4d.cameras import orbit_camera
from flex4d.cameras.records import camera_fields
from flex4d.training.synth import synth
from flex4d.views.encode import write_video

SEED = 2026  # a person whom nothing was tuned on


def _rig(cameras):
    return flex4d.Rig(cameras=[camera_fields(camera) for camera in cameras])


def capture(folder, frames=30, rig="ring48", seed=SEED):
    """One person seen by a rig, in FOLDER/rig, and by six other cameras, in FOLDER/test."""
    others = _rig(orbit_camera(28 + 60 * index, 15 * (index % 2), 3) for index in range(6))
    for name, cameras in (("rig", rig), ("test", others)):
        synth(folder / "films" / name, frames=frames, seed=seed, rig=cameras, backdrop=False)[0].rename(folder / name)
    return folder


def video(path, frames, height, seed=SEED):
    """One person in a room, filmed from the front in 16:9 at 15 frames a second."""
    camera = orbit_camera(0, 0, 3, width=height * 16 // 9, height=height)
    views = flex4d.open_views(synth(path.with_suffix(""), frames=frames, seed=seed, rig=_rig([camera]))[0])
    opaque = np.array([0, 0, 0, 255], np.uint8)  # the room is in the colour of the transparent pixels
    write_video(path, (views.picture(views.labels[0], frame) | opaque for frame in range(frames)), views.fps)
    return path
