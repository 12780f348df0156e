"""check.jpg and the notes on doubtful frames, on mattes with known faults."""

import re
from dataclasses import replace

import cv2
import numpy as np
import pytest

from flex4d.bodies.human.skeleton import JOINTS, PARENTS
from flex4d.cameras import orbit_camera
from flex4d.matting.camera import PlacedSubject
from flex4d.matting.check import write_check
from flex4d.views import Origin, Track, Views

CAMERA = orbit_camera(0, 0, 4, width=320, height=200, focal=300)
FRAMES, FPS, START = 20, 10, 3


def walker(frame, speed=6):
    """A trunk with a swinging arm, on its way to the right."""
    picture = np.zeros((200, 320, 4), np.uint8)
    x = 80 + speed * frame
    hand = x + round(55 * np.sin(frame / 2)), 50 + round(55 * np.cos(frame / 2))
    cv2.rectangle(picture, (x - 15, 30), (x + 15, 170), (90, 90, 90, 255), cv2.FILLED)
    return cv2.line(picture, (x, 50), hand, (90, 90, 90, 255), 9)


def checked(folder, *subjects, joints=None):
    """The notes, for a list of pictures of each subject. The video shows the first, even where its alpha was erased."""

    def filmed(frame):
        picture = subjects[0][frame]
        return np.uint8(np.where(picture[..., :1] > 0, picture | (0, 0, 0, 255), (140, 140, 140, 255)))

    def views(read, has_alpha):
        track = Track([CAMERA] * FRAMES, read, has_alpha)
        return Views({"a": track}, (np.arange(FRAMES) / FPS).tolist(), FPS, origin=Origin(start=START))

    fits = np.array(list(joints or ()), int), np.array(list((joints or {}).values())).reshape(-1, len(JOINTS), 3)
    placed = [PlacedSubject(views(pictures.__getitem__, True), *fits, PARENTS) for pictures in subjects]
    footage = views(filmed, False)
    notes = write_check(footage, placed, folder)
    if notes:  # as when matted views are lifted
        assert not write_check(replace(footage, origin=footage.origin.but(*notes)), placed, folder)
    return " ".join(notes)


def red_share(folder):
    blue, green, red = cv2.split(cv2.imread(str(folder / "check.jpg")))
    return ((red > 190) & (green < 70) & (blue < 70)).mean()


@pytest.mark.parametrize("speed", [0, 6, 20])
def test_motion_and_leaving_the_picture_raise_no_doubt(tmp_path, speed):
    assert checked(tmp_path, [walker(frame, speed) for frame in range(FRAMES)]) == ""
    assert red_share(tmp_path) == 0


@pytest.mark.parametrize(
    ("option", "rows", "columns", "alpha"),
    [("add", (130, 171), (107, 138), 0), ("remove", (120, 160), (200, 240), 255)],
)
def test_a_fault_in_one_frame_is_named_with_a_point_that_mends_it(tmp_path, option, rows, columns, alpha):
    pictures = [walker(frame) for frame in range(FRAMES)]
    pictures[7][slice(*rows), slice(*columns), 3] = alpha
    notes = checked(tmp_path, pictures)
    assert "Doubtful at 3.70 s: the matte jumps" in notes
    x, y = map(int, re.search(rf"such as --{option} (\d+),(\d+)@3.70", notes).groups())
    assert x in range(*columns) and y in range(*rows)
    assert red_share(tmp_path) > 0.005


def test_a_lost_subject_is_named_and_each_has_its_own_colour(tmp_path):
    ball = cv2.circle(np.zeros((200, 320, 4), np.uint8), (280, 150), 25, (90, 90, 90, 255), cv2.FILLED)
    balls = [ball * (frame not in range(11, 15)) for frame in range(FRAMES)]
    notes = checked(tmp_path, [walker(frame) for frame in range(FRAMES)], balls)
    assert "for subject 2 at 4.10 to 4.40 s: the subject is lost" in notes and "subject 1" not in notes
    assert "--add 280,150@4.10" in notes
    _, green, red = cv2.split(cv2.imread(str(tmp_path / "check.jpg")).astype(int))
    assert (green - red > 60).mean() > 0.01 and ((red - green > 40) & (green > 70)).mean() > 0.003


def test_a_skeleton_beside_its_matte_is_doubted(tmp_path):
    def spine(x):
        return CAMERA.unproject(np.linspace((x, 35), (x, 165), len(JOINTS)), np.full(len(JOINTS), 4))

    notes = checked(tmp_path, [walker(frame) for frame in range(FRAMES)], joints={0: spine(80), 10: spine(180)})
    assert "Doubtful at 4.00 s: the skeleton" in notes
