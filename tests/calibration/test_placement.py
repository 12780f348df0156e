"""Placing a subject, on pictures drawn from a known world."""

from dataclasses import replace
from fractions import Fraction

import cv2
import numpy as np
import pytest
from clips import numbered, write_clip

from flex4d import InputError, MatteSettings, generate, matte, open_views
from flex4d.calibration.placement import locate_subject
from flex4d.cameras import orbit_camera
from flex4d.matting import classify
from flex4d.matting.edges import cut_out
from flex4d.media.pictures import alpha_box
from flex4d.views import Track, Views

LENS = orbit_camera(0, 0, 5, (0, 0, 1.2), width=320, height=240, focal=320)


@pytest.fixture(autouse=True)
def cards_are_not_recognised(monkeypatch):
    monkeypatch.setattr(classify, "Detector", lambda device: lambda picture: [])


def plain_video(pictures, has_alpha=False):
    track = Track([LENS] * len(pictures), lambda frame: pictures[frame].copy(), has_alpha)
    return Views({"input": track}, [frame / 10 for frame in range(len(pictures))], 10, calibrated=False)


def card(x, y, low=0.0, high=1.7):
    """An upright card 0.5 m wide, as the lens sees it."""
    picture = np.zeros((240, 320, 4), np.uint8)
    corners = LENS.project(np.array([(x - 0.25, y, high), (x + 0.25, y, low)]))[:, :2].round().astype(int)
    return cv2.rectangle(picture, corners[0].tolist(), (corners[1] - 1).tolist(), (200, 80, 60, 255), cv2.FILLED)


@pytest.mark.parametrize(
    ("step", "travel"),
    [
        (lambda s: card(1.5 * s, 0), (1.5, 0)),
        (lambda s: card(0, 2 * s), (0, 2)),
        (lambda s: card(0, 0, 0.5 * max(0, 2 * s - 1), 1.7 + 0.5 * max(0, 2 * s - 1)), (0, 0)),  # a jump
        (lambda s: card(0, 0, 0, 1.7 - 0.7 * max(0, 2 * s - 1)), (0, 0)),  # a crouch
    ],
)
def test_the_subject_starts_at_the_origin_and_keeps_its_path(tmp_path, step, travel):
    views = matte(
        plain_video([step(s) for s in np.linspace(0, 1, 20)], True), tmp_path, matting=MatteSettings(height=1.7)
    )
    assert views.camera("input", 0).position == pytest.approx(LENS.position, abs=0.12)
    centres = locate_subject(views).centres
    assert centres[0] == pytest.approx((0, 0, 0.85), abs=0.05)
    assert centres[-1, :2] == pytest.approx(travel, abs=0.15)


@pytest.mark.slow
def test_a_walker_stays_inside_every_view_and_a_late_entry_is_blank(tmp_path):
    pictures = [card(-2 + 4 * s, 0) * np.uint8(s > 0.1) for s in np.linspace(0, 1, 8)]
    (tmp_path / "rig.json").write_text('{"size": 64, "rings": [{"count": 4, "pitch": 20}]}')
    views = generate(plain_video(pictures, True), tmp_path / "views", rig=tmp_path / "rig.json", quality="draft")
    assert views.labels == ["00", "01", "02", "03", "input"] and views.origin.generator == "proxy"
    for label in views.labels[:4]:
        assert alpha_box(views.picture(label, 0)) is None
        for frame in range(1, 8):
            left, top, width, height = alpha_box(views.picture(label, frame))
            assert min(left, top) > 0 and max(left + width, top + height) < 64 and height > 25
    assert np.linalg.norm(views.points(7).positions.mean(0) - views.points(1).positions.mean(0)) > 3


def test_a_lone_calibrated_camera_takes_its_depth_from_the_rig():
    views = replace(plain_video([card(0, 1, 0, 1)], True), calibrated=True)
    assert locate_subject(views, np.array([0, 1, 0.9])).centres[0] == pytest.approx((0, 1, 0.5), abs=0.02)


def test_edges_are_soft_true_and_free_of_the_backdrop():
    y, x = np.mgrid[:600, :600] + 0.5
    distance = 200 - np.hypot(x - 300, y - 300)
    alpha = np.clip(distance / 2 + 0.5, 0, 1)[..., None]
    picture = np.dstack([alpha * (200, 60, 50) + (1 - alpha) * (20, 230, 30), np.full((600, 600), 255)]).astype(
        np.uint8
    )
    result = cut_out(
        picture, (0, 0, 600, 600), cv2.resize(distance + 2, (128, 128)).astype(np.float32)
    )  # 2 px too wide
    assert np.abs(result[..., 3] / 255 - alpha[..., 0])[np.abs(distance) < 3].mean() < 0.1
    assert ((result[..., 3] > 30) & (result[..., 3] < 225)).sum() > 1000
    assert np.abs(result[result[..., 3] > 30, :3].astype(int) - (200, 60, 50)).max() < 15


@pytest.mark.parametrize("rate", [30, 25, 29.97])
def test_a_mask_video_is_matched_frame_for_frame(tmp_path, rate):
    clip = write_clip(tmp_path / "clip.mp4", [numbered(index) for index in range(40)], Fraction(30000, 1001))
    masks = np.zeros((40, 64, 96, 3), np.uint8)
    for index, mask in enumerate(masks):
        mask[10:60, 2 * index : 2 * index + 16] = 255
    settings = MatteSettings(mask=write_clip(tmp_path / "mask.mp4", list(masks), Fraction(str(rate))))
    views = matte(open_views(clip, start=1, fps=15), tmp_path / "views", matting=settings)
    assert [alpha_box(views.picture("input", frame))[0] for frame in range(len(views))] == [60, 64, 68, 72, 76]
    with pytest.raises(InputError, match="do not line up"):
        matte(
            clip, tmp_path / "views", matting=MatteSettings(mask=write_clip(tmp_path / "short.mp4", list(masks[:20])))
        )
