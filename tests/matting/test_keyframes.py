"""Optical flow between the segmenter's keyframes, on a swinging limb whose outline the segmenter is told."""

from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from flex4d.cameras import orbit_camera
from flex4d.matting import follow, tracker
from flex4d.matting.detect import Detection
from flex4d.matting.tracker import Anchor, Pace
from flex4d.views import Track

SIDE, FRAMES, FPS = 256, 14, 15
STANDARD = Pace(0.39)


class AlphaSegmenter:
    steps = quick_steps = retries = 0

    def fork(self):
        return self

    def start(self, picture, corners, point):
        return self.step(picture)

    def step(self, picture, again=False, quick=False):
        self.steps += 1
        self.quick_steps += quick
        self.retries += again
        return cv2.GaussianBlur(picture[..., 3] / np.float32(255), (0, 0), 2) * 24 - 12

    def state(self):
        return {}

    def restore(self, state):
        pass


def swinging(degrees_per_frame):
    """An arm that turns about a shoulder before a mottled wall. Alpha is the truth."""
    rng = np.random.default_rng(0)
    wall, skin = (cv2.resize(rng.uniform(low, low + 70, (32, 32, 3)), (SIDE, SIDE)) for low in (40, 120))
    pictures = []
    for frame in range(FRAMES):
        turn = cv2.getRotationMatrix2D((128, 128), degrees_per_frame * frame, 1)
        mask = cv2.line(np.zeros((SIDE, SIDE), np.uint8), (25, 128), (230, 128), 255, 24)
        mask, colours = (cv2.warpAffine(layer, turn, (SIDE, SIDE)) for layer in (mask, skin))
        pictures.append(np.dstack([np.where(mask[..., None] > 127, colours, wall), mask]).astype(np.uint8))
    return pictures


def followed(pictures, scratch, report=lambda frame: None, pace=STANDARD, corners=(0, 0, SIDE, SIDE)):
    """Each frame's logits over the picture, and the segmenter, which counts what it saw."""
    track = Track([orbit_camera(0, 0, 3, width=SIDE)] * FRAMES, pictures.__getitem__, False)
    clip = follow.Clip(track, np.arange(FRAMES) / FPS, AlphaSegmenter(), pace)
    logits = {}

    def write(frame, picture, masks):
        logits[frame] = masks[0].resampled((0, 0, SIDE, SIDE))

    follow.follow(clip, {0: Anchor(0, Detection("person", 1, corners))}, scratch, write, report)
    return logits, clip.segmenter


def worst_iou(logits, pictures):
    pairs = [(logits[frame] > 0, picture[..., 3] > 127) for frame, picture in enumerate(pictures)]
    return min((found & truth).sum() / (found | truth).sum() for found, truth in pairs)


def test_a_slow_limb_needs_few_keyframes_and_gains_by_the_later_one(tmp_path, monkeypatch):
    pictures = swinging(1)
    logits, segmenter = followed(pictures, tmp_path / "both")
    monkeypatch.setattr(follow, "interpolated", lambda flowed, *_: [follow.Mask(s.box, s.logits) for s in flowed])
    forwards, _ = followed(pictures, tmp_path / "forwards")
    assert segmenter.steps <= 5 and not segmenter.quick_steps
    assert 1 - worst_iou(logits, pictures) < min(0.02, 0.8 * (1 - worst_iou(forwards, pictures)))


def test_a_fast_limb_is_left_to_the_segmenter(tmp_path):
    pictures = swinging(15)
    logits, segmenter = followed(pictures, tmp_path)
    assert worst_iou(logits, pictures) > 0.97 and segmenter.quick_steps > FRAMES / 2


def test_colours_find_a_fast_limb_between_keyframes_that_must_lie_apart(tmp_path, monkeypatch):
    pictures = swinging(24)
    logits, segmenter = followed(pictures, tmp_path / "colours", pace=Pace(0.85, 0.15))
    monkeypatch.setattr(tracker, "_LOST", np.inf)
    by_flow, _ = followed(pictures, tmp_path / "flow", pace=Pace(0.85, 0.15))
    assert segmenter.steps < FRAMES * 2 / 3
    assert worst_iou(logits, pictures) > 0.85 and worst_iou(by_flow, pictures) < 0.7


def test_the_crop_leads_a_subject_that_crosses_the_picture(tmp_path):
    pictures = [
        cv2.circle(np.zeros((SIDE, SIDE, 4), np.uint8), (30 + 15 * frame, 128), 24, (200, 90, 90, 255), -1)
        for frame in range(FRAMES)
    ]
    logits, segmenter = followed(pictures, tmp_path, pace=Pace(0), corners=(6, 104, 54, 152))
    assert worst_iou(logits, pictures) > 0.95 and segmenter.retries <= 2


def test_a_lookalike_that_is_out_of_sight_is_sought_only_at_the_subjects_keyframes():
    class Blind(AlphaSegmenter):
        def step(self, picture, again=False, quick=False):
            return super().step(0 * picture, again, quick)

    pictures, segmenters = swinging(1), (AlphaSegmenter(), Blind())
    clip = follow.Clip(None, np.arange(FRAMES) / FPS, SimpleNamespace(fork=iter(segmenters).__next__), STANDARD)
    whole = Detection("person", 1, (0, 0, SIDE, SIDE))
    trackers = follow.Trackers(clip, {0: Anchor(0, whole), 1: Anchor(0, whole, is_lookalike=True)})
    for frame, picture in enumerate(pictures):
        trackers.step(frame, picture, {})
    assert 2 < segmenters[0].steps == segmenters[1].steps < FRAMES / 2


@pytest.mark.parametrize(("speed", "pace"), [(1, STANDARD), (24, Pace(0.85, 0.3))])
def test_a_pass_that_stopped_between_keyframes_goes_on_to_the_same_masks(tmp_path, monkeypatch, speed, pace):
    def interrupt(frame):
        if frame == 4:
            raise KeyboardInterrupt

    monkeypatch.setattr(follow, "_CHECKPOINT_FRAMES", 3)
    pictures = swinging(speed)
    with pytest.raises(KeyboardInterrupt):
        followed(pictures, tmp_path / "resumed", interrupt, pace)
    resumed, _ = followed(pictures, tmp_path / "resumed", pace=pace)
    whole, _ = followed(pictures, tmp_path / "whole", pace=pace)
    assert min(resumed) == 4 and all(np.array_equal(resumed[frame], whole[frame]) for frame in resumed)
