"""A person: the fitted body, dressed to the silhouettes and coloured from the whole clip."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from flex4d.avatar.perception.crop import PATCH
from flex4d.avatar.perception.observations import Observations
from flex4d.avatar.perception.predictor import Predictor
from flex4d.avatar.pose.initialisation import initial_pose
from flex4d.avatar.pose.tracking import BodyFit, fit_body, spread_over
from flex4d.avatar.surface.clothing import Clothing, find_hem
from flex4d.avatar.surface.extra_components import with_extra_components
from flex4d.avatar.surface.mesh import Surface
from flex4d.avatar.surface.photo import Photo
from flex4d.avatar.surface.texture import FrameViews, Texture, TextureSample, texture_samples
from flex4d.bodies.human import Bones, prepare_body
from flex4d.meshes import Lattice
from flex4d.runtime.progress import Progress, track
from flex4d.runtime.threads import prefetched
from flex4d.settings import Quality
from flex4d.views import Views

_KEY_PICTURES = {"draft": 16, "standard": 40, "high": 80}  # that clothes and colours are learnt from
# The keypoints' expected error, in patches, is about 0.2 on synthetic people and 0.7 or more on other shapes.
# What the detector took for a person gets the benefit of the doubt.
_MAX_SIGMA = {None: 0.55, "person": 1.0}
_PIXELS_A_STEP = 130  # the subject's length in the pictures that are sampled, for each step of the lattice


class DressedBody:
    def __init__(
        self, observations: Observations, fitted: BodyFit, quality: Quality, detail: int, progress: Progress
    ) -> None:
        self._observations, self._motion, self._detail = observations, fitted.motion, detail
        self._rest_joints = fitted.shape.rest()[1]
        keys = spread_over(fitted.seen, max(_KEY_PICTURES[quality] // len(observations.views.labels), 6))

        def posed(frames: list[int]) -> Iterator[tuple[Bones, list]]:
            return ((self._bones(frame), list(observations[frame].values())) for frame in frames)

        self._clothing = Clothing(fitted.shape, find_hem(fitted.shape, posed(keys)))
        self._clothing.learn(posed(spread_over(keys, len(keys) // 2 + 1)))
        lattice = Lattice(self._clothing.faces, len(self._clothing.parts), detail)

        def samples(frame: int) -> list[TextureSample]:
            return texture_samples(self._clothing, lattice, *self._dressed(frame))

        with prefetched(samples, keys, observations.views.threads) as found:
            rows = [row for _ in track(keys, "Learning the colours", progress) for row in next(found)]
        self._texture = Texture(self._clothing, lattice, rows)

    @classmethod
    def fitted(
        cls,
        views: Views,
        centres: np.ndarray,
        scratch: Path,
        device: torch.device,
        quality: Quality,
        detail: int,
        progress: Progress,
    ) -> "DressedBody | None":
        """None if the subject is not a person whose body can be made out."""
        if views.origin.subject not in _MAX_SIGMA:
            return None
        prepare_body(progress)
        observations, predictor = Observations(views, scratch / "sightings"), Predictor(device)
        frames = list(range(len(views)))
        sample = spread_over(frames, -(-6 // len(views.labels)) + 1)
        observations.observe(sample, predictor, progress, twice=True)
        sigmas = [np.median(s.sigma[:, 0]) / PATCH for frame in sample for s in observations[frame].values()]
        if sigmas and np.quantile(sigmas, 0.4) > _MAX_SIGMA[views.origin.subject]:
            return None
        # With several cameras, their agreement does what a second prediction would.
        observations.observe(frames, predictor, progress, twice=quality != "draft" and len(views.labels) == 1)
        if (initial := initial_pose(observations)) is None:
            return None
        fitted = fit_body(observations, initial, centres, progress)
        return cls(observations, fitted, quality, detail, progress)

    def surface(self, frame: int) -> Surface:
        clothing, times, (vertices, frame_views) = self._clothing, self._observations.views.times, self._dressed(frame)
        # From the skeleton alone: the outline's own tremble is not motion.
        before, after = max(frame - 1, 0), min(frame + 1, len(times) - 1)
        moves = clothing.posed(self._bones(after)) - clothing.posed(self._bones(before))
        velocities = moves / (times[after] - times[before] or 1)
        colours = self._texture.colours(vertices, frame_views)
        surface = Surface(vertices, clothing.faces, self._texture.lattice, colours, velocities, clothing.exposed)
        return with_extra_components(surface, [photo for photo, _ in frame_views.values()])

    def _bones(self, frame: int) -> Bones:
        return self._motion[[frame]].bones(self._rest_joints)[0]

    def _dressed(self, frame: int) -> tuple[np.ndarray, FrameViews]:
        observations, frame_views = self._observations[frame], {}
        for label, observation in observations.items():
            picture, camera = self._observations.views.picture(label, frame), self._observations.corrected(label, frame)
            frame_views[label] = (
                Photo.of(picture, camera, observation.silhouette, _PIXELS_A_STEP * self._detail),
                observation,
            )
        return self._clothing.fitted(self._bones(frame), list(observations.values())), frame_views
