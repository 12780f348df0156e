"""Which body a subject has, if any, and its fit."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import torch

from flex4d.avatar.perception.framing import ANIMAL, PERSON, Framing
from flex4d.avatar.perception.observations import Observations
from flex4d.avatar.perception.predictor import Predictor
from flex4d.avatar.pose.initialisation import apparent_distance, initial_pose
from flex4d.avatar.pose.tracking import BodyFit, fit_body, spread_over
from flex4d.bodies.human import prepare_body
from flex4d.runtime.progress import Progress
from flex4d.settings import PROPS, Quality
from flex4d.views import Views

# Metres by which a match with the body is expected to be out. On synthetic people and animals that is mostly under
# 0.07, and on toys over 0.11.
_MAX_SIGMA = {PERSON: 0.14, ANIMAL: 0.1}
_BENEFIT_OF_DOUBT = 2  # times that, for what the detector took for such a body
_SAMPLE = 6  # pictures from which the body is recognised
# Frames in a clip, up to which each is read in its mirror image too. In a longer one, its neighbours do as much.
_MOST_READ_TWICE: dict[Quality, float] = {"draft": 0, "standard": 16, "high": np.inf}
# Frames with close-ups: in a second, and the fewest in a clip.
_CLOSE_UPS: dict[Quality, tuple[float, int]] = {"draft": (1, 4), "standard": (2.5, 12), "high": (15, 64)}
_USUAL_SIZES = (0.6, 1.6)  # times the template's, for which the fit's lengths in metres hold as they are


def _candidates(kind: str | None) -> dict[Framing, float]:
    """The bodies that a kind of subject may have, and how poor a match each may be."""
    if kind is None:
        return _MAX_SIGMA
    if kind in (*PROPS, "bird"):
        return {}
    framing = PERSON if kind == "person" else ANIMAL
    return {framing: _BENEFIT_OF_DOUBT * _MAX_SIGMA[framing]}


def may_have_body(views: Views) -> bool:
    return bool(_candidates(views.origin.subject))


def fit_subject(
    views: Views, centres: np.ndarray | None, scratch: Path, quality: Quality, device: torch.device, progress: Progress
) -> BodyFit | None:
    """None if no body can be made out. Without `centres`, it is a rough one, as large as the body model."""
    frames = list(range(len(views)))
    sample = spread_over(frames, -(-_SAMPLE // len(views.labels)) + 1)
    # With several cameras, their agreement does what a second prediction would.
    twice = len(frames) <= _MOST_READ_TWICE[quality] and len(views.labels) == 1
    is_sample_decisive = centres is None or views.origin.subject is None  # of the subject's size, or of its kind
    readings = []
    for framing, most in _candidates(views.origin.subject).items():
        if framing is PERSON:
            prepare_body(progress)
        observations = Observations(views, framing, scratch / framing.body.name)
        predictor = Predictor(framing, device)
        observations.observe(sample, predictor, progress, twice=twice or is_sample_decisive)
        sigmas = [np.median(np.r_[o.match_sigma, 1]) for frame in sample for o in observations[frame].values()]
        if (sigma := np.quantile(sigmas or [most], 0.4)) <= most:
            readings.append((sigma, observations, predictor))
    if not readings:
        return None
    # The people's network can take a sitting cat for a person, but the animals' is then surer.
    _, observations, predictor = min(readings, key=lambda reading: reading[0])
    observations.observe(frames, predictor, progress, twice=twice)
    magnification = 1.0 if centres is None else _magnification(observations, sample, centres)
    observations.views = magnified(views, magnification)
    initial = initial_pose(observations)
    if initial is None:
        return None
    if centres is None:
        return fit_body(observations, initial, initial.middles(), progress)
    rate, fewest = _CLOSE_UPS[quality]
    closer = spread_over(frames, max(round(rate * (views.times[-1] - views.times[0])) + 1, fewest))
    observations.look_closer({frame: initial.trusted[frame] for frame in closer}, predictor, progress)
    return replace(fit_body(observations, initial, magnification * centres, progress), magnification=magnification)


def _magnification(observations: Observations, frames: list[int], centres: np.ndarray) -> float:
    """A kitten or an elephant is fitted in a world that is scaled to make it as large as the template."""
    sizes = [
        np.linalg.norm(centres[frame] - seen.camera.position) / apparent_distance(seen)
        for frame in frames
        for seen in observations[frame].values()
    ]
    size = float(np.median(sizes or [1]))
    return 1 if _USUAL_SIZES[0] < size < _USUAL_SIZES[1] else 1 / size


def magnified(views: Views, factor: float) -> Views:
    """The same pictures of a world that is scaled about its origin."""
    stretch = np.ones((4, 4))
    stretch[:3, 3] = factor
    tracks = {
        label: replace(track, cameras=[replace(c, camera_to_world=c.camera_to_world * stretch) for c in track.cameras])
        for label, track in views.tracks.items()
    }
    return replace(views, tracks=tracks)
