"""The real detector and segmenter, on synthetic people whose true outlines are known."""

from functools import cache

import cv2
import numpy as np
import pytest

from flex4d import InputError, MatteSettings, Rig, matte, open_views
from flex4d.cameras import orbit_camera
from flex4d.cameras.records import camera_fields
from flex4d.matting import classify, follow, stage
from flex4d.training.synth import synth
from flex4d.views import Track, Views

CAMERA = orbit_camera(0, 0, 3.2, width=480, height=360, focal=520)


@pytest.fixture(scope="module")
def people(tmp_path_factory):
    """Two people on transparency."""
    rig, pictures = Rig(cameras=[camera_fields(CAMERA)]), []
    for seed in (741, 3):
        views = open_views(synth(tmp_path_factory.mktemp("person"), seed=seed, frames=1, rig=rig)[0])
        pictures.append(views.picture(views.labels[0], 0))
    return pictures


@pytest.fixture(autouse=True, scope="module")
def models_loaded_once():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stage, "Detector", cache(stage.Detector))
        patch.setattr(classify, "Detector", stage.Detector)
        patch.setattr(stage, "Segmenter", cache(stage.Segmenter))
        yield


def placed(person, right, scale=1.0):
    return cv2.warpAffine(
        person, np.array([[scale, 0, 240 * (1 - scale) + right], [0, scale, 250 * (1 - scale)]]), (480, 360)
    )


def film(frames, colour=(120, 140, 150), noise=0):
    """Views of frames, each a list of layers from back to front; and the visible part of each frame's first layer."""
    rng, pictures, truths = np.random.default_rng(0), [], []
    for layers in frames:
        picture = np.full((360, 480, 3), colour, float)
        picture[290:] *= 0.9
        for layer in layers:
            picture += (layer[..., :3] - picture) * (layer[..., 3:] / 255)
        picture = (picture + rng.normal(0, noise, picture.shape)).clip(0, 255).astype(np.uint8)
        pictures.append(cv2.cvtColor(picture, cv2.COLOR_RGB2RGBA))
        truths.append((layers[0][..., 3] > 127) & ~np.any([layer[..., 3] > 127 for layer in layers[1:]], 0))
    track = Track([CAMERA] * len(frames), lambda frame: pictures[frame].copy(), False)
    return Views({"input": track}, [frame / 10 for frame in range(len(frames))], 10, calibrated=False), truths


def masks(views):
    return [views.picture("input", frame)[..., 3] > 127 for frame in range(len(views))]


def iou(a, b):
    return (a & b).sum() / (a | b).sum()


@pytest.mark.slow
def test_the_mask_stays_on_the_subject_while_another_crosses_in_front(tmp_path, people):
    views, truths = film([[people[0], placed(people[1], right)] for right in np.linspace(-230, 230, 9)])
    result = matte(views, tmp_path, quality="draft")
    scores = list(map(iou, masks(result), truths, strict=True))
    assert result.origin.subject == "person" and np.median(scores) > 0.88 and scores[-1] > 0.88


def test_a_pixel_picks_the_other_person(tmp_path, people):
    other = placed(people[1], 150, 0.7)
    views, truths = film([[other, placed(people[0], -60)]])
    y, x = np.unravel_index(cv2.distanceTransform(truths[0].astype(np.uint8), cv2.DIST_L2, 3).argmax(), truths[0].shape)
    result = matte(views, tmp_path, matting=MatteSettings(subject=f"{x},{y}"), quality="draft")
    assert iou(masks(result)[0], truths[0]) > 0.85


def test_a_subject_keeps_its_kind_size_and_place_under_its_own_matte(tmp_path, people):
    lying = placed(people[0], 0, 0.8)
    lying = cv2.warpAffine(lying, cv2.getRotationMatrix2D((240, 200), 55, 1), (480, 360))  # wider than tall
    views, _ = film([[lying]])
    found = matte(views, tmp_path / "found", quality="draft")
    cv2.imwrite(str(tmp_path / "mask.png"), found.picture("input", 0)[..., 3])
    given = matte(views, tmp_path / "given", matting=MatteSettings(mask=tmp_path / "mask.png"))
    assert given.origin.subject == found.origin.subject == "person"
    # The two differ in their edges' colours, which the body fit sees.
    assert given.camera("input", 0).position == pytest.approx(found.camera("input", 0).position, rel=0.05, abs=0.1)


@pytest.mark.slow
def test_a_small_fast_subject_enters_late_and_leaves(tmp_path, people):
    views, truths = film([[placed(people[0], right, 0.45)] for right in (-400, -300, -180, -90, 0, 90, 180, 300, 400)])
    for mask, truth in zip(masks(matte(views, tmp_path, quality="draft")), truths, strict=True):
        assert iou(mask, truth) > 0.8 if truth.any() else not mask.any()


def test_white_clothes_on_white_with_the_feet_cropped(tmp_path, people):
    pale = people[0].copy()
    pale[100:, :, :3] = 205 + pale[100:, :, :3].mean(-1, keepdims=True) / 6
    views, truths = film([[np.pad(pale, ((90, 0), (0, 0), (0, 0)))[:360]]], colour=(250, 250, 250))
    assert iou(masks(matte(views, tmp_path))[0], truths[0]) > 0.88


def test_the_mask_of_a_still_subject_holds_still_through_noise(tmp_path, people):
    views, truths = film([[people[0]]] * 6, noise=3)
    found = masks(matte(views, tmp_path, quality="draft"))
    assert iou(found[0], truths[0]) > 0.9 and min(map(iou, found[1:], found[:-1], strict=True)) > 0.985


@pytest.mark.slow
def test_an_interrupted_matte_goes_on_from_its_checkpoint_to_the_same_result(tmp_path, people, monkeypatch):
    monkeypatch.setattr(follow, "_CHECKPOINT_FRAMES", 2)
    views, _ = film([[placed(people[0], 14 * frame)] for frame in range(6)])

    def interrupt(name, done, total):
        if name == "Matting" and done == 4:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        matte(views, tmp_path / "resumed", quality="draft", progress=interrupt)
    reports = []
    resumed = matte(views, tmp_path / "resumed", quality="draft", progress=lambda name, *_: reports.append(name))
    assert reports.count("Matting") == 4  # the start, and frames 3 to 5
    assert resumed.fingerprint() == matte(views, tmp_path / "whole", quality="draft").fingerprint()


@pytest.mark.parametrize(
    ("subject", "message"),
    [(None, "No person or animal"), ("dog", "No dog"), ("unicorn", "not known"), ("900,5", "outside")],
)
def test_a_missing_subject_is_named(tmp_path, people, subject, message):
    views, _ = film([[people[0] * np.uint8(subject is not None)]])
    with pytest.raises(InputError, match=message):
        matte(views, tmp_path / "out", matting=MatteSettings(subject=subject))
    assert not (tmp_path / "out").exists()
