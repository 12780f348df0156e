"""Measuring a person in a plain video with a quick body fit, which gives the video's world its scale and its floor."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from flex4d.avatar.builder import fit_person, may_be_person
from flex4d.avatar.perception.observations import Observations
from flex4d.avatar.pose.grounding import find_footing
from flex4d.avatar.pose.solver import FrameData
from flex4d.avatar.pose.tracking import spread_over
from flex4d.bodies.human import prepare_body
from flex4d.bodies.human.skeleton import JOINT
from flex4d.calibration.placement import Measurement
from flex4d.runtime.progress import Progress, silent
from flex4d.settings import HEIGHTS
from flex4d.views import Views

_RATE = 2  # frames that are fitted for each second of the clip...
_FEWEST, _MOST = 6, 120  # ...within these bounds
_STAGE = "Measuring the person"


def measure_person(
    views: Views, seen: Sequence[int], height: float | None, *, scratch: Path, device: torch.device, progress: Progress
) -> Measurement | None:
    """From one camera that stands at the origin, and some of the frames that show the subject.

    The body gets the `height`, in metres, as its stature. None if no body can be made out.
    """
    if not may_be_person(views):
        return None
    prepare_body(progress)
    progress(_STAGE, 0, 0)
    count = np.clip(round(_RATE * (views.times[seen[-1]] - views.times[seen[0]])), _FEWEST, _MOST)
    sample = views.select(frames=spread_over(list(seen), count))
    with TemporaryDirectory(dir=scratch) as folder, threadpool_limits(1, "blas"):
        observations = Observations(sample, Path(folder))
        body = fit_person(observations, None, "draft", device, silent)
        observed = [observations[frame] for frame in body.seen] if body else []
    progress(_STAGE, 1, 1)
    if body is None:
        return None
    poses = body.motion[body.seen]
    times = sample.origin.start + np.take(sample.times, body.seen)
    footing = find_footing(body.shape, poses, FrameData(times, observed, poses.pelvis))
    vertices, joints = body.shape.rest()
    factor = (height or HEIGHTS["person"]) / np.ptp(vertices[:, 2])
    # The chest shows in nearly any framing, so a crop of the picture does not move the origin.
    start = body.motion[[0]].bones(joints).joints[0, JOINT["chest"]]
    notes = () if footing.is_floor_seen else ("The feet are out of the picture, so the person was taken to stand.",)
    return Measurement(factor * start, factor * footing.floor, times, factor * footing.middles, notes)
