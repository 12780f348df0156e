"""Remake orbit.gif: the example clip beside the orbit in its actor's preview.mp4."""

import sys
from pathlib import Path

import numpy as np

from flex4d.media.encode import write_video
from flex4d.media.pictures import resize
from flex4d.views import open_views

HEIGHT = 320


def picture_at(views, time):
    picture = views.picture(views.labels[0], int(time * views.fps + 1e-6) % len(views))
    return resize(picture, round(HEIGHT * picture.shape[1] / len(picture)), HEIGHT)


clip, orbit = open_views(Path(__file__).with_name("dance.mp4")), open_views(Path(sys.argv[1], "preview.mp4"))
times = np.arange(round(len(orbit) / orbit.fps * clip.fps)) / clip.fps
pictures = (np.hstack([picture_at(clip, time), picture_at(orbit, time)]) for time in times)
write_video(Path(__file__).with_name("orbit.gif"), pictures, clip.fps)
