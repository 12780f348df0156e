"""Measuring a subject in a plain video with a quick body fit, which gives the video's world its scale and its floor."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from flex4d.avatar.pose.grounding import find_footing, standing_rises
from flex4d.avatar.pose.kinematics import keypoints_of, soles_of
from flex4d.avatar.pose.solver import FrameData
from flex4d.avatar.pose.tracking import spread_over
from flex4d.avatar.recognition import fit_subject, may_have_body
from flex4d.bodies.human import prepare_body
from flex4d.calibration.measurement import Measurement
from flex4d.meshes import unit
from flex4d.runtime.progress import Progress, silent
from flex4d.settings import HEIGHTS
from flex4d.views import Views

_RATE = 2  # frames that are fitted for each second of the clip...
_FEWEST, _MOST = 6, 120  # ...within these bounds
_FOOTSTEP_RATE = 12  # likewise, for footsteps
_STRIDE = 0.25  # metres by which each foot must lead the other at some time, at a scale of 1
_USUAL_KINDS = {"human": "person", "quadruped": "dog"}  # whose size a body of no known kind gets
_STAGE = "Measuring the subject"


def measure_body(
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
    if not may_have_body(views):
        return None
    if views.origin.subject == "person":
        prepare_body(progress)
    progress(_STAGE, 0, 0)
    seconds = views.times[seen[-1]] - views.times[seen[0]]
    count = max(round(_FOOTSTEP_RATE * seconds) if each_step else min(round(_RATE * seconds), _MOST), _FEWEST)
    frames = spread_over(list(seen), count)
    sample = views.select(frames=frames)
    with TemporaryDirectory(dir=scratch) as folder, threadpool_limits(1, "blas"):
        fit = fit_subject(sample, None, Path(folder), "draft", device, silent)
        observed = [fit.observations[frame] for frame in fit.seen] if fit else []
    progress(_STAGE, 1, 1)
    if fit is None:
        return None
    shape, poses = fit.shape, fit.motion[fit.seen]
    anatomy = shape.body.anatomy
    footing = find_footing(shape, poses, FrameData(np.take(sample.times, fit.seen), observed, poses.pelvis))
    keypoints = keypoints_of(shape, poses)
    feet = soles_of(shape, poses)
    leads = np.vecdot(feet[:, 0] - feet[:, feet.shape[1] // 2], poses.root[:, :, 1]) / shape.scale
    rises, is_standing = standing_rises(shape, poses)
    # The body was fitted to depths that `tilt` had sheared to make it stand straight.
    rises = unit(rises) - fit.observations.tilt * unit(poses.pelvis * (1, 1, 0))
    measured = Measurement(
        frames=np.take(frames, fit.seen),
        middles=footing.middles,
        start=keypoints[0, anatomy.joint["chest"]],  # it shows in nearly any framing: a crop does not move the origin
        soles=feet,
        floor=footing.floor,
        is_floor_seen=footing.is_floor_seen,
        joints=keypoints[:, : len(anatomy.joints)],
        parents=anatomy.parents,
        upright=np.median(rises[is_standing], 0) if footing.is_floor_seen and is_standing.any() else None,
        is_striding=footing.is_floor_seen and min(leads.max(), -leads.min()) > _STRIDE,
    )
    usual = HEIGHTS.get(views.origin.subject or "", HEIGHTS[_USUAL_KINDS[shape.body.name]])
    return measured.transformed(np.eye(3) * (height or usual) / np.ptp(shape.rest()[0][:, 2]))
