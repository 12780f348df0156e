"""Remake dance.mp4: two seconds of one synthetic person, filmed from the front."""

from pathlib import Path
from tempfile import TemporaryDirectory

from flex4d.cameras import Rig, orbit_camera
from flex4d.cameras.records import camera_fields
from flex4d.media.encode import write_video
from flex4d.media.pictures import resize
from flex4d.training.synth import synth
from flex4d.views import open_views

WIDTH, HEIGHT = 512, 640


def opaque(picture):
    """The backdrop is in the colour of the transparent pixels. Halving the size smooths the outline."""
    picture[..., 3] = 255
    return resize(picture, WIDTH, HEIGHT)


camera = orbit_camera(0, 0, 2.6, (-0.25, 0, 0.88), width=2 * WIDTH, height=2 * HEIGHT, focal=2 * HEIGHT)
with TemporaryDirectory() as folder:
    views = open_views(synth(folder, seed=741, frames=37, fps=15, rig=Rig(cameras=[camera_fields(camera)]))[0])
    pictures = (opaque(views.picture(views.labels[0], frame)) for frame in range(7, len(views)))
    write_video(Path(__file__).with_name("dance.mp4"), pictures, views.fps)
