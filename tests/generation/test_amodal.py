"""Filling in what another subject hides."""

import numpy as np
import pytest
from proxy_scenes import camera_at, iou, views_of

from flex4d.generation.proxy.amodal import completed
from flex4d.views.occlusion import with_occlusion


def bar(left):
    """Its colour changes along it."""
    picture = np.zeros((256, 256, 4), np.uint8)
    picture[110:140, left : left + 100] = np.linspace((0, 200, 0, 255), (200, 0, 0, 255), 100).round()
    return picture


@pytest.mark.parametrize(
    ("lefts", "post"),
    [([10, 30, 50], slice(125, 170)), ([80, 80, 80], slice(122, 138))],
    ids=["from a frame that shows it whole", "across a gap that no frame shows"],
)
def test_the_hidden_part_is_filled_in(lefts, post):
    whole = np.array([bar(left) for left in lefts])
    other = np.zeros_like(whole)
    other[:, :, post] = 255
    subjects = [views_of({"a": pictures}, {"a": camera_at(0)}) for pictures in (whole & ~other, other)]
    centres = np.tile((0, 0, 0.9), (3, 1))  # which do not show its travel
    picture = completed(with_occlusion(subjects)[0], centres).picture("a", 2)
    assert iou(picture, whole[2]) > 0.95 > iou(subjects[0].picture("a", 2), whole[2])
    assert np.abs(picture[112:138].astype(int) - whole[2, 112:138]).mean() < 4
