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
from flex4d.avatar.pose.kinematics import keypoints_of
from flex4d.avatar.pose.priors import overhang, soles
from flex4d.avatar.pose.solver import FrameData
from flex4d.avatar.pose.tracking import spread_over
from flex4d.bodies.human import prepare_body
from flex4d.bodies.human.skeleton import JOINT, JOINTS
from flex4d.calibration.measurement import Measurement
from flex4d.meshes import unit
from flex4d.runtime.progress import Progress, silent
from flex4d.settings import HEIGHTS
from flex4d.views import Views

_RATE = 2  # frames that are fitted for each second of the clip...
_FEWEST, _MOST = 6, 120  # ...within these bounds
_FOOTSTEP_RATE = 12  # likewise, for footsteps
_STANDING_HEIGHT = 0.75  # metres from the soles to the pelvis, at a scale of 1
_STRIDE = 0.25  # metres by which each foot must lead the other at some time, likewise
_STAGE = "Measuring the person"


def measure_person(
    views: Views,
    seen: Sequence[int],
    height: float | None,
    each_step: bool,
    *,
    scratch: Path,
    device: torch.device,
    progress: Progress,
) -> Measurement | None:
    """From one camera that stands at the origin, and some of the frames that show the subject.

    The body gets the `height`, in metres, as its stature. None if no body can be made out.
    """
    if not may_be_person(views):
        return None
    prepare_body(progress)
    progress(_STAGE, 0, 0)
    seconds = views.times[seen[-1]] - views.times[seen[0]]
    count = max(round(_FOOTSTEP_RATE * seconds) if each_step else min(round(_RATE * seconds), _MOST), _FEWEST)
    frames = spread_over(list(seen), count)
    sample = views.select(frames=frames)
    with TemporaryDirectory(dir=scratch) as folder, threadpool_limits(1, "blas"):
        observations = Observations(sample, Path(folder))
        body = fit_person(observations, None, "draft", device, silent)
        observed = [observations[frame] for frame in body.seen] if body else []
    progress(_STAGE, 1, 1)
    if body is None:
        return None
    poses = body.motion[body.seen]
    footing = find_footing(body.shape, poses, FrameData(np.take(sample.times, body.seen), observed, poses.pelvis))
    keypoints = keypoints_of(body.shape, poses)
    feet = keypoints[:, soles()]
    leads = np.einsum("tc,tc->t", feet[:, :2].mean(1) - feet[:, 2:].mean(1), poses.root[:, :, 1]) / body.shape.scale
    is_standing = poses.pelvis[:, 2] - feet[..., 2].min(1) > _STANDING_HEIGHT * body.shape.scale
    # The body was fitted to depths that `tilt` had sheared to make it stand straight.
    rises = unit(overhang() @ keypoints) - observations.tilt * unit(poses.pelvis * (1, 1, 0))
    measured = Measurement(
        frames=np.take(frames, body.seen),
        middles=footing.middles,
        start=keypoints[0, JOINT["chest"]],  # it shows in nearly any framing, so a crop does not move the origin
        soles=feet,
        floor=footing.floor,
        is_floor_seen=footing.is_floor_seen,
        joints=keypoints[:, : len(JOINTS)],
        upright=np.median(rises[is_standing], 0) if footing.is_floor_seen and is_standing.any() else None,
        is_striding=footing.is_floor_seen and min(leads.max(), -leads.min()) > _STRIDE,
    )
    return measured.transformed(np.eye(3) * (height or HEIGHTS["person"]) / np.ptp(body.shape.rest()[0][:, 2]))
