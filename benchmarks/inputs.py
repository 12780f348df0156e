"""Synthetic inputs for the benchmarks, which need no downloads."""

import numpy as np

import flex4d
from flex4d.cameras import orbit_camera
from flex4d.cameras.records import camera_fields
from flex4d.media.encode import write_video
from flex4d.storage.files import write_json
from flex4d.training.synth import synth

SEED = 2026  # a person whom nothing was tuned on


def _rig(cameras):
    return flex4d.Rig(cameras=[camera_fields(camera) for camera in cameras])


def film(folder, frames, rig, seed=SEED, backdrop=False):
    """The true views of one person at 15 frames a second."""
    work = folder.with_name(f"{folder.name}-filming")
    synth(work, frames=frames, seed=seed, rig=rig, backdrop=backdrop)[0].rename(folder)
    return folder


def capture(folder, frames=30, seed=SEED):
    """48 cameras in FOLDER/rig, and six others in FOLDER/test."""
    film(folder / "rig", frames, "ring48", seed)
    film(folder / "test", frames, _rig(orbit_camera(28 + 60 * index, 15 * (index % 2), 3) for index in range(6)), seed)
    return folder


def cut_outs(folder, frames=30):
    """One camera's pictures with their true mattes, so that lifting them needs no matting."""
    return film(folder, frames, _rig([orbit_camera(0, 0, 3)]))


def clip(folder, frames, height):
    """A 16:9 video from the front, with its camera, in FOLDER/video; and the true mattes in FOLDER/truth."""
    camera = orbit_camera(0, 0, 2.8, width=height * 16 // 9, height=height)
    entry = camera_fields(camera) | {"camera_label": "front"}
    truth = flex4d.open_views(film(folder / "truth", frames, flex4d.Rig(cameras=[entry]), backdrop=True))
    opaque = np.array([0, 0, 0, 255], np.uint8)  # the room is in the colour of the transparent pixels
    (folder / "video").mkdir()
    write_video(folder / "video/front.mp4", (truth.picture("front", f) | opaque for f in range(frames)), truth.fps)
    write_json(folder / "video/transforms.json", {"frames": [entry | {"file_path": "front.mp4"}]})
    return folder
