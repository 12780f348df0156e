"""The clip that an avatar is fitted to: its pictures and observations, read a few frames at a time."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import cv2
import numpy as np

from flex4d.avatar.perception.framing import HEAD
from flex4d.avatar.perception.observation import Observation
from flex4d.avatar.perception.observations import SILHOUETTE_SIDE, Observations
from flex4d.avatar.perception.occlusion import occluded, unhidden
from flex4d.avatar.perception.silhouette import Silhouette
from flex4d.avatar.pose.solver import FrameData
from flex4d.avatar.refinement.alignment import Footage
from flex4d.avatar.refinement.appearance import Picture
from flex4d.avatar.refinement.matching import Comparison, Reference
from flex4d.avatar.refinement.template import Template
from flex4d.bodies.skinning import Bones
from flex4d.cameras import Camera
from flex4d.media.pictures import Box, alpha_box, crop
from flex4d.runtime.threads import mapped
from flex4d.views import Views

_COLOUR_SCALE = 1.75  # the side of the pictures that give the colours, over that of those that are aligned
_HEAD_SCALE = 0.7  # likewise, of a picture of the head
_HEAD_ROOM = 1.35  # the side of that picture, over the length of the head in it
_LEAST_HEAD = 4  # pixels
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
    views: Views
    read: list[int]  # the frames that the network has read, which `observations` and `trusted` count
    observations: Observations
    trusted: list[set[str]]  # the cameras whose observations are
    centres: np.ndarray  # (T, 3)
    side: int  # pixels along the subject, in the pictures that are aligned

    def footage(self, frames: list[int]) -> Footage:
        def load(frame: int) -> dict[str, Reference]:
            return {own.label: own.reference(self.side) for own in self._sources(frame)}

        references = mapped(load, frames)
        trusted = [
            {label: reference.observation for label, reference in own.items() if label in self.trusted[index]}
            for index, own in zip(map(self._nearest_read, frames), references, strict=True)
        ]
        data = FrameData(np.take(self.views.times, frames), trusted, self.centres[frames])
        return Footage(data, [list(own.values()) for own in references])

    def moment(
        self, frame: int, template: Template, bones: Bones, displacements: np.ndarray, *, with_head: bool = True
    ) -> Moment:
        topology = template.topology
        vertices = bones.skin(template.vertices + displacements, topology.weights)
        head = vertices[topology.is_of("head")] if with_head and HEAD in self.observations.framing.close_ups else None
        references, pictures = {}, []
        for source in self._sources(frame):
            whole = references[source.label] = source.reference(round(_COLOUR_SCALE * self.side))
            closer = None if head is None else source.closer(head, round(_HEAD_SCALE * self.side), whole.camera)
            for reference in filter(None, (whole, closer)):
                unoccluded = Comparison(vertices, topology, reference).unoccluded() & unhidden(reference.silhouette)
                picture = Picture(reference.camera, reference.pixels, unoccluded, bones, displacements)
                pictures.append((source.label, picture))
        return Moment(vertices, displacements, references, pictures)

    def _nearest_read(self, frame: int) -> int:
        """Its index in `read`."""
        return round(np.interp(frame, self.read, np.arange(len(self.read))))

    def _sources(self, frame: int) -> Iterator[_Source]:
        """Of each camera that shows the subject. A frame that was not read borrows the nearest one's part maps."""
        index = self._nearest_read(frame)
        for label, seen in self.observations[index].items():
            picture = self.views.picture(label, frame)
            camera = self.observations.aimed(label, self.views.camera(label, frame))
            hidden = self.views.tracks[label].hidden(frame)
            if self.read[index] == frame:
                yield _Source(label, picture, camera, hidden, seen)
            elif silhouette := Silhouette.of(picture, camera, SILHOUETTE_SIDE):
                move = camera.camera_to_world @ self.observations.corrected(label, index).world_to_camera
                yield _Source(label, picture, camera, hidden, seen.lent(move, occluded(silhouette, camera, hidden)))


class _Source(NamedTuple):
    """One camera's whole picture of a frame."""

    label: str
    picture: np.ndarray
    camera: Camera
    hidden: np.ndarray | None  # (H, W) by other subjects
    observation: Observation

    def reference(self, side: int, box: Box | None = None) -> Reference:
        picture, camera = (crop(self.picture, box), self.camera.cropped(*box)) if box else (self.picture, self.camera)
        reference = Reference.at(picture, camera, side, self.observation)
        return replace(reference, silhouette=occluded(reference.silhouette, self.camera, self.hidden))

    def closer(self, points: np.ndarray, side: int, whole: Camera) -> Reference | None:
        """About some points (N, 3), if they show and that has more detail than the `whole` subject's picture."""
        camera = self.camera
        seen = camera.project(points)
        low, high = seen.min(0), seen.max(0)
        reach = _HEAD_ROOM * (high - low)[:2].max() / 2
        corners = ((low + high)[:2] / 2 + [[-reach], [reach]]).clip(0, (camera.width, camera.height))
        (left, top), (right, bottom) = corners.astype(int).tolist()
        box = left, top, right - left, bottom - top
        if low[2] <= 0 or min(box[2:]) < _LEAST_HEAD or min(1, side / max(box[2:])) * camera.fx <= _FINER * whole.fx:
            return None
        return self.reference(side, box) if alpha_box(crop(self.picture, box)) else None
