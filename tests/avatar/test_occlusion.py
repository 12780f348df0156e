"""What a silhouette says where another subject is in front."""

import numpy as np
import pytest
from proxy_scenes import camera_at, views_of

from flex4d.avatar.perception.framing import PERSON
from flex4d.avatar.perception.observations import Observations
from flex4d.avatar.perception.silhouette import Silhouette
from flex4d.views.occlusion import with_occlusion


@pytest.mark.parametrize(("other_y", "is_hidden"), [(-1, True), (1, False)])
def test_only_a_nearer_subject_takes_the_outline_away(tmp_path, other_y, is_hidden):
    camera = camera_at(0)
    own, other = np.zeros((2, 1, 256, 256, 4), np.uint8)
    own[0, 40:220, 100:140] = other[0, 100:160, 140:200] = 255
    subjects = [views_of({"a": pictures}, {"a": camera}) for pictures in (own, other)]
    views, _ = with_occlusion(subjects, [np.array([[0, y, 0.9]]) for y in (0, other_y)])
    silhouette = Observations(views, PERSON, tmp_path).masked(Silhouette.of(own[0], camera, 100), "a", 0)
    behind, beside = (silhouette.camera.project(camera.unproject([(147, y)], [3]))[:, :2] for y in (130, 60))
    assert (silhouette.at(behind)[0][0] == 0) == is_hidden != silhouette.knows(behind)[0]
    assert silhouette.at(beside)[0][0] > 2 and silhouette.knows(beside)[0]
    assert (np.linalg.norm(silhouette.outline - behind, axis=1).min() > 10) == is_hidden
