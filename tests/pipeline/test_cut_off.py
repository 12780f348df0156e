"""A plain video of a person who is cut off at the waist by a letterbox bar, from the file to the actor."""

import numpy as np
import pytest
from clips import write_clip
from proxy_scenes import Dancer

import flex4d
from flex4d.cameras import orbit_camera
from flex4d.fitting import stage
from flex4d.splats.raster import draw

BAR = 40  # pixels
HEIGHT = 1.8  # metres


@pytest.fixture(scope="module")
def lifted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cut_off")
    dancer = Dancer(2, movement=0.05)
    stature = dancer.posed[0].vertices[:, 2].max()
    camera = orbit_camera(0, 0, 1.2 * stature, (0, 0, 0.83 * stature), width=384, height=208, focal=384)
    cut_outs = np.array([dancer.picture(camera, frame) for frame in range(2)])
    alpha = cut_outs[..., 3:] / 255
    bars = (0, 0), (BAR, BAR), (0, 0), (0, 0)
    pictures = np.pad(cut_outs[..., :3] * alpha + 150 * (1 - alpha), bars).astype(np.uint8)
    masks = np.pad(cut_outs[..., [3, 3, 3]], bars)
    mask = write_clip(folder / "mask.mp4", list(masks))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(stage, "write_preview", lambda actor, path, *_: path.write_bytes(b""))
        actor = flex4d.lift(
            write_clip(folder / "clip.mp4", list(pictures)),
            folder / "actor",
            rig=flex4d.Rig(size=128, rings=[{"count": 6}]),
            matting=flex4d.MatteSettings(subject="person", mask=mask, height=HEIGHT),
            quality="draft",
            keep_views=True,
        )
    return actor, folder / "actor"


def test_the_person_is_life_size_and_the_input_holds_the_true_camera(lifted):
    actor, folder = lifted
    splats = actor.at(0)
    assert splats.means[splats.opacities > 0.5, 2].max() == pytest.approx(HEIGHT, abs=0.1)
    camera = flex4d.open_views(folder / "input").camera("input", 0)
    assert camera.height == 208 + 2 * BAR
    assert camera.position[2] == pytest.approx(0.83 * HEIGHT, abs=0.1)
    assert camera.position[:2] == pytest.approx((0, -1.2 * HEIGHT), abs=0.3)


def test_the_legs_are_left_out_and_the_edge_is_still_soft_after_the_fit(lifted):
    actor, _ = lifted
    assert any("left out" in note and "legs" in note for note in actor.origin.notes)
    level = orbit_camera(0, 0, 10, (0, 0, 1), width=200, focal=1000)  # a centimetre to a pixel
    alpha = draw(actor.at(0), level)[100:, 90:110, 3].max(1) / 255
    assert alpha[0] > 0.9 and alpha[40:].max() < 0.02
    assert ((alpha > 0.05) & (alpha < 0.9)).sum() >= 3


def test_the_rig_frames_what_was_filmed(lifted):
    views = flex4d.open_views(lifted[1] / "views")
    for label in views.labels[:6]:
        rows = np.flatnonzero(views.picture(label, 0)[..., 3].max(1) > 25)
        assert rows[0] > 0 and rows[-1] < 127 and len(rows) > 55
