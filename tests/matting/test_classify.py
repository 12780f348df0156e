"""The subject's kind: as the user states it, and as a matte shows it."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from flex4d import InputError, MatteSettings, matte
from flex4d.cameras import orbit_camera
from flex4d.matting import classify
from flex4d.matting.detect import Detection
from flex4d.views import Origin, Track, Views

CAMERA = orbit_camera(0, 0, 3, width=80, height=60, focal=80)
MATTE_BOX = (10, 10, 70, 50)


def cut_out(frames=1, first_seen=0):
    pictures = np.zeros((frames, 60, 80, 4), np.uint8)
    pictures[first_seen:, 10:50, 10:70] = 255
    track = Track([CAMERA] * frames, lambda frame: pictures[frame].copy(), True)
    return Views({"input": track}, [frame / 10 for frame in range(frames)], 10, calibrated=False)


@pytest.mark.parametrize("typed", ["dog", "Dog", " DOG "])
def test_a_stated_kind_sets_the_size_without_a_detector(tmp_path, monkeypatch, typed):
    monkeypatch.delattr(classify, "Detector")
    views = matte(cut_out(), tmp_path, matting=MatteSettings(subject=typed))
    camera = views.camera("input", 0)
    assert views.origin.subject == "dog"
    assert 40 / camera.fy * np.linalg.norm(camera.position[:2]) == pytest.approx(0.65, rel=0.02)


@pytest.mark.parametrize("typed", ["banana", "", "12", "1,2,3", "nan,nan"])
def test_any_other_subject_is_refused_at_once(typed):
    with pytest.raises(InputError, match="is not known"):
        MatteSettings(subject=typed)


def test_a_pixel_is_checked_though_there_is_alpha(tmp_path):
    assert MatteSettings(subject=" 90 , 5.5").point == (90, 5.5)
    with pytest.raises(InputError, match="outside"):
        matte(cut_out(), tmp_path, matting=MatteSettings(subject="90,5"))


@pytest.mark.parametrize(
    ("detections", "kind"),
    [
        ([Detection("person", 0.99, (30, 10, 45, 35)), Detection("horse", 0.7, MATTE_BOX)], "horse"),
        ([Detection("person", 0.99, (30, 10, 45, 35))], None),
        ([Detection("banana", 0.99, MATTE_BOX)], None),
    ],
)
def test_the_kind_is_that_of_the_detection_which_matches_the_matte(monkeypatch, detections, kind):
    monkeypatch.setattr(classify, "Detector", lambda device: lambda picture: detections)
    assert classify.classified(cut_out(9, first_seen=6), torch.device("cpu")).origin.subject == kind


def test_a_recorded_kind_stays(monkeypatch):
    monkeypatch.delattr(classify, "Detector")
    views = replace(cut_out(), origin=Origin(subject="animal"))
    assert classify.classified(views, torch.device("cpu")).origin.subject == "animal"
