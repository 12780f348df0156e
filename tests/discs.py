"""Clips of coloured discs, with stand-ins for the detector and the segmenter that know things by their colour."""

from copy import copy

import cv2
import numpy as np
import torch

from flex4d.cameras import orbit_camera
from flex4d.matting import stage
from flex4d.matting.detect import Detection
from flex4d.matting.tracker import Pace
from flex4d.views import Track, Views

WIDTH, HEIGHT = 160, 96
CAMERA = orbit_camera(0, 0, 4, width=WIDTH, height=HEIGHT, focal=120)
RED, BLUE, GREEN, WHITE, BLACK = (220, 30, 30), (30, 30, 220), (30, 200, 30), (250, 250, 250), (10, 10, 10)
DARK_RED = (212, 30, 30)
KINDS = {RED: "person", DARK_RED: "person", BLUE: "person", GREEN: "dog", WHITE: "ball"}
"""The detector does not know black things."""


def draw(discs):
    """From (colour, x, y, radius), back to front."""
    picture = np.full((HEIGHT, WIDTH, 4), (128, 128, 128, 255), np.uint8)
    for colour, x, y, radius in discs:
        cv2.circle(picture, (round(x), round(y)), round(radius), (*colour, 255), -1)
    return picture


def film(frames):
    pictures = [draw(discs) for discs in frames]
    track = Track([CAMERA] * len(frames), lambda frame: pictures[frame].copy(), False)
    return Views({"input": track}, [frame / 10 for frame in range(len(frames))], 10)


def where(picture, *colours):
    return np.any([(picture[..., :3] == colour).all(-1) for colour in colours], 0)


def shows(matte, footage, *colours):
    """Whether a matte is, in every picture and but for its edge, what has those colours."""
    for label in footage.labels:
        for frame in range(len(footage)):
            wrong = (matte.picture(label, frame)[..., 3] > 127) != where(footage.picture(label, frame), *colours)
            if cv2.erode(wrong.astype(np.uint8), np.ones((3, 3))).any():
                return False
    return True


def detect(picture):
    boxes = {colour: cv2.boundingRect(where(picture, colour).astype(np.uint8)) for colour in KINDS}
    return [Detection(KINDS[colour], 0.99, (x, y, x + w, y + h)) for colour, (x, y, w, h) in boxes.items() if w]


class ColourSegmenter:
    """`confused` gives, for a colour, another that it claims too, though less surely."""

    def __init__(self, confused):
        self.confused = confused

    def fork(self):
        return copy(self)

    def start(self, picture, corners, point):
        size = picture.shape[1::-1]
        if point is None:
            self.colour = max(KINDS, key=lambda colour: self._fit(picture, colour, (corners * size).ravel()))
        else:
            x, y = (point * size).astype(int)
            self.colour = tuple(picture[y, x, :3].tolist())
        return self.step(picture)

    def step(self, picture, again=False, quick=False):
        logits = np.full(picture.shape[:2], -8, np.float32)
        logits[where(picture, self.confused.get(self.colour, self.colour))] = 6
        logits[where(picture, self.colour)] = 8
        return logits

    def proposals(self, picture, point):
        """The thing itself, and all that is in view, of which it is surer."""
        everything = np.where(where(picture, (128, 128, 128)), -8, 8).astype(np.float32)
        own = ColourSegmenter({}).start(picture, None, point)
        return (np.array([own]), [0.9]) if self.confused == {} else (np.array([own, everything]), [0.9, 0.95])

    def revise(self, logits):
        pass

    def state(self):
        return {"colour": torch.tensor(self.colour)}

    def restore(self, state):
        self.colour = tuple(state["colour"].tolist())

    @staticmethod
    def _fit(picture, colour, corners):
        x, y, w, h = cv2.boundingRect(where(picture, colour).astype(np.uint8))
        return -np.abs(corners - (x, y, x + w, y + h)).sum()


def use_stand_ins(monkeypatch, confused=None):
    """Also leaves out optical flow, which has nothing to hold on to here, and the check picture."""
    monkeypatch.setattr(stage, "Detector", lambda device: detect)
    monkeypatch.setattr(stage, "Segmenter", lambda side, device: ColourSegmenter(confused or {}))
    monkeypatch.setitem(stage._EFFORT, "standard", (0, Pace(0), 4))
    monkeypatch.setattr(stage, "write_check", lambda *_: [])
