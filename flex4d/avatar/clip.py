"""The clip that an avatar is fitted to: its pictures and observations, read a few frames at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

import cv2
import numpy as np

from flex4d.avatar.perception.crop import close_up_box
from flex4d.avatar.perception.framing import HEAD
from flex4d.avatar.perception.observation import Observation
from flex4d.avatar.perception.observations import Observations
from flex4d.avatar.perception.occlusion import unhidden
from flex4d.avatar.pose.solver import FrameData
from flex4d.avatar.refinement.alignment import Footage
from flex4d.avatar.refinement.appearance import Picture
from flex4d.avatar.refinement.matching import Comparison, Reference
from flex4d.avatar.refinement.template import Template
from flex4d.bodies.skinning import Bones
from flex4d.media.pictures import Box, crop
from flex4d.runtime.threads import mapped

_COLOUR_SCALE = 1.75  # the side of the pictures that give the colours, over that of those that are aligned
_HEAD_SCALE = 0.7  # likewise, of a picture of the head
_FINER = 1.25  # times the whole picture's resolution, from which the head gets one of its own


@dataclass(frozen=True)
class Moment:
    """One frame of the deformed surface, with the pictures of the cameras that show it."""

    vertices: np.ndarray  # (V, 3) in the world
    displacements: np.ndarray  # (V, 3) at rest
    references: Mapping[str, Reference]
    pictures: Sequence[tuple[str, Picture]]
    """By camera: of the whole subject, and of the head if the video has more of its detail."""

    def exposed(self, gains: Mapping[str, np.ndarray]) -> list[Picture]:
        """The pictures, each after its camera's gain (3,)."""
        return [
            picture._replace(pixels=cv2.multiply(picture.pixels, (*gains[label].tolist(), 1.0)))
            for label, picture in self.pictures
        ]


@dataclass(frozen=True)
class Clip:
    observations: Observations
    trusted: list[set[str]]  # for each frame, the cameras whose observations are
    centres: np.ndarray  # (T, 3)
    side: int  # pixels along the subject, in the pictures that are aligned

    def footage(self, frames: list[int]) -> Footage:
        trusted = [{k: seen for k, seen in self.observations[f].items() if k in self.trusted[f]} for f in frames]
        data = FrameData(np.take(self.observations.views.times, frames), trusted, self.centres[frames])
        return Footage(data, mapped(lambda frame: list(self._references(frame, self.side).values()), frames))

    def moment(self, frame: int, template: Template, bones: Bones, displacements: np.ndarray) -> Moment:
        vertices = bones.skin(template.vertices + displacements, template.topology.weights)
        references = self._references(frame, round(_COLOUR_SCALE * self.side))
        pictures = []
        for label, reference in [*references.items(), *self._heads(frame, references)]:
            unoccluded = Comparison(vertices, template.topology, reference).unoccluded()
            unoccluded &= unhidden(reference.silhouette)
            pictures.append((label, Picture(reference.camera, reference.pixels, unoccluded, bones, displacements)))
        return Moment(vertices, displacements, references, pictures)

    def _heads(self, frame: int, references: Mapping[str, Reference]) -> Iterator[tuple[str, Reference]]:
        observations = self.observations
        for label, observation in observations[frame].items():
            camera = observations.corrected(label, frame)
            for close_up in (close_up for close_up in observation.close_ups if close_up.framing == HEAD):
                box = close_up_box(HEAD, close_up.camera, camera)
                side = round(_HEAD_SCALE * self.side)
                if box and min(1, side / max(box[2:])) * camera.fx > _FINER * references[label].camera.fx:
                    yield label, self._reference(label, frame, side, observation, box)

    def _references(self, frame: int, side: int) -> dict[str, Reference]:
        return {label: self._reference(label, frame, side, seen) for label, seen in self.observations[frame].items()}

    def _reference(self, label: str, frame: int, side: int, seen: Observation, box: Box | None = None) -> Reference:
        picture = self.observations.views.picture(label, frame)
        camera = self.observations.corrected(label, frame)
        if box:
            picture = crop(picture, box)
            camera = camera.cropped(*box)
        reference = Reference.at(picture, camera, side, seen)
        return replace(reference, silhouette=self.observations.masked(reference.silhouette, label, frame))
