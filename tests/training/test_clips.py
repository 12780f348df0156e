import numpy as np
import pytest
import torch

from flex4d.cameras.camera import nearest_to_rays
from flex4d.errors import InputError
from flex4d.runtime.progress import silent
from flex4d.training.clips import Clips
from flex4d.training.subjects import find_subjects


class Letters:
    """Stands in for the text encoder: a caption's embedding is its character code."""

    def get(self, text):
        return torch.tensor(ord(text) if text else 0)


@pytest.fixture
def draw(ball_subjects, little_config):
    def draw(stage, rank=0, step=0, **changes):
        stage = {"name": "x", "steps": 9, "size": 16, "pictures": 1} | stage
        config = little_config.changed({"stages": [stage], "cache_megabytes": 1} | changes)
        return Clips(find_subjects([ball_subjects], config, silent), config, Letters(), rank)[step]

    return draw


def test_references_history_background_and_text_come_in_their_shares(draw):
    batch = draw({"layouts": [[4, 2]], "pictures": 8 * 600, "background_drop": 0.7})
    assert batch.pictures.shape == (600, 4, 2, 16, 16, 4)
    references = batch.known[:, :, 1].sum(1)
    np.testing.assert_allclose(np.bincount(references, minlength=5) / 600, [0, 1 / 3, 1 / 3, 1 / 3, 0], atol=0.08)
    assert torch.equal(batch.known[:, :, 1], torch.arange(4) < references[:, None])
    has_history = batch.known[:, -1, 0]
    assert batch.known[has_history][:, :, 0].all()
    assert has_history.float().mean() == pytest.approx(0.5, abs=0.08)
    corners = batch.pictures[:, :, :, 0, 0].flatten(1, 2)
    assert (corners == 0).all(2).all(1).float().mean() == pytest.approx(0.7, abs=0.08)
    assert (corners == torch.tensor([0, 120, 0, 255])).all(2).all(1).float().mean() == pytest.approx(0.3, abs=0.08)
    assert (batch.text == 0).float().mean() == pytest.approx(0.1, abs=0.05)


def test_a_clip_takes_the_caption_of_its_first_frame(draw):
    assert set(draw({"layouts": [[2, 4]], "pictures": 160}, text_dropout=0).text.tolist()) == set(b"ab")
    assert set(draw({"layouts": [[2, 3]], "pictures": 240}, text_dropout=0).text.tolist()) == set(b"abcd")


def test_poses_agree_with_pictures_even_when_mirrored(draw):
    """Rays through the blue ball, by the poses that the model is given, must meet."""
    stage = {"layouts": [[6, 1]], "pictures": 48, "size": 64, "background_drop": 1}
    batch, sides = draw(stage, mirror=True), set()
    for pictures, poses in zip(batch.pictures[:, :, 0].numpy(), batch.poses[:, :, 0], strict=True):
        to_world = np.linalg.inv(poses)
        pixels = np.array([np.argwhere(picture[..., 2] > 150).mean(0)[::-1] + 0.5 for picture in pictures])
        rays = np.einsum("nij,nj->ni", to_world[:, :3, :3], np.c_[(pixels - 32) / (1.3 * 64), np.ones(6)])
        ball = nearest_to_rays(to_world[:, :3, 3], rays)
        assert np.linalg.norm(np.cross(ball - to_world[:, :3, 3], rays), axis=1).max() < 0.1
        assert ball[2] == pytest.approx(1.3, abs=0.08)
        sides.add(round(ball[0] / 0.35))
    assert sides == {-1, 1}


def test_ranks_share_a_layout_but_not_clips(draw):
    stage = {"layouts": [[6, 1], [3, 2], [2, 3]], "pictures": 12}
    shapes = set()
    for step in range(6):
        first, second = draw(stage, 0, step), draw(stage, 1, step)
        assert first.pictures.shape == second.pictures.shape
        assert first.seed != second.seed and not torch.equal(first.pictures, second.pictures)
        shapes.add(first.pictures.shape)
    assert len(shapes) > 1


def test_data_that_cannot_fill_a_layout_is_refused(draw, little_config, tmp_path):
    with pytest.raises(InputError, match="16 cameras × 2 frames"):
        draw({"layouts": [[16, 2]]})
    with pytest.raises(InputError, match="flex4d synth"):
        find_subjects([tmp_path], little_config, silent)
