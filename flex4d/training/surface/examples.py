"""Labelled crops of synthetic subjects."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import islice
from typing import NamedTuple

import numpy as np

from flex4d.avatar.perception.crop import CELLS, GRID, PATCH, Crop
from flex4d.avatar.perception.framing import Framing
from flex4d.bodies.human.bvh import MotionClip
from flex4d.bodies.human.hands import RELAXED
from flex4d.cameras import Camera, orbit_camera
from flex4d.meshes import draw, rasterise
from flex4d.training.streaming import Shard
from flex4d.training.surface.defects import with_defects
from flex4d.training.synth.subject import Posed, Subject

_FARTHEST = 70  # patches from the crop's middle, to which the label of a keypoint that is out of sight is held
_TRIES = 6  # cameras for each lesson in one scene
_SMALLEST_PICTURE = 20  # pixels

Example = dict[str, np.ndarray]


@dataclass(frozen=True)
class Scene:
    subject: Subject
    posed: Posed
    colours: np.ndarray  # (N, 3) of the subject's lattice, lit
    front: float  # the azimuth that the subject faces
    hand: np.ndarray = field(default_factory=RELAXED.copy)  # the left one's pose

    def filmed(self, rng: np.random.Generator, camera: Camera) -> np.ndarray:
        subject = self.subject
        picture = draw(self.posed.vertices, subject.faces, self.colours, camera, lattice=subject.lattice, side="front")
        return with_defects(rng, picture)

    def place(self, framing: Framing, name: str) -> np.ndarray:
        return self.posed.keypoints[framing.body.keypoint_names.index(name)]


class Lesson(NamedTuple):
    """One kind of crop."""

    framing: Framing
    film: Callable[[np.random.Generator, Scene, Framing], Crop | None]
    views: int
    """Of each pose."""
    share: float
    """Of a batch."""
    loss_weight: float


class Syllabus(NamedTuple):
    """All that the network learns of one body model."""

    scenes: Callable[[np.random.Generator, Sequence[MotionClip]], Iterator[Scene]]
    """Of one subject, without end."""
    lessons: Mapping[str, Lesson]
    poses: int
    """Of each subject."""

    @property
    def whole(self) -> Framing:
        return self.lessons["whole"].framing

    @property
    def shard_size(self) -> int:
        return self.poses * sum(lesson.views for lesson in self.lessons.values())


def draw_shard(syllabus: Syllabus, seed: int, motions: Sequence[MotionClip], index: int) -> Shard:
    """One subject's examples of each kind: a crop's patches and places, and what the network should say of them."""
    rng = np.random.default_rng([seed, index])
    scenes = syllabus.scenes(rng, motions)
    found: dict[str, list[Example]] = {kind: [] for kind in syllabus.lessons}
    counts = {kind: syllabus.poses * lesson.views for kind, lesson in syllabus.lessons.items()}
    while wanted := [kind for kind, rows in found.items() if len(rows) < counts[kind]]:
        scene = next(scenes)
        for kind in wanted:
            framing, film, views, *_ = syllabus.lessons[kind]
            examples = (_example(scene, crop) for _ in range(_TRIES) if (crop := film(rng, scene, framing)))
            # A hand is often hidden. Some such examples teach the network to say so, and the rest would be wasted.
            useful = (row for row in examples if np.isin(row["parts"], framing.parts).sum() > 40 or rng.random() < 0.3)
            found[kind] += islice(useful, min(views, counts[kind] - len(found[kind])))
    return {kind: {name: np.stack([row[name] for row in rows]) for name in rows[0]} for kind, rows in found.items()}


def camera_about(
    rng: np.random.Generator,
    azimuth: float,
    pitch: float,
    target: np.ndarray,
    width: float,
    pixels: float,
    nearest: float,
) -> Camera:
    """At a random distance. Its square picture of that many `pixels` is `width` metres wide at `target`."""
    distance = float(np.exp(rng.uniform(np.log(nearest), np.log(4 * nearest + 1))))
    return orbit_camera(azimuth, pitch, distance, target, width=round(pixels), focal=pixels * distance / width)


def framed(
    rng: np.random.Generator, camera: Camera, vertices: np.ndarray, cuts: Sequence[float], lower: int | None = None
) -> Camera | None:
    """The camera cropped about the vertices. Its left, top, right and bottom cut them with the probabilities `cuts`."""
    pixels = camera.project(vertices)
    pixels = pixels[pixels[:, 2] > 0.1, :2].clip(-0.45 * camera.width, 1.45 * camera.width)
    low, high = pixels.min(0), pixels.max(0)
    cut = rng.uniform(0.02, [[0.3, 0.15], [0.3, 0.3]]) * (high - low)
    cut = np.where(rng.random((2, 2)) < np.reshape(cuts, (2, 2)), cut, -40)
    left, upper = (low + cut[0]).astype(int)
    right, bottom = (high - cut[1]).astype(int)
    size = right - left, (lower or bottom) - upper
    return camera.cropped(left, upper, *size) if min(size) >= _SMALLEST_PICTURE else None


def _example(scene: Scene, seen: Crop) -> Example:
    def cells(values: np.ndarray) -> np.ndarray:
        grid = values.reshape(size, CELLS, size, CELLS, *values.shape[2:])
        rows = grid[seen.places[:, 1] - first, :, seen.places[:, 0] - first]
        return rows.reshape(len(seen.places), CELLS**2, *values.shape[2:])

    first = int(seen.places.min())
    size = int(seen.places.max()) + 1 - first
    window = seen.camera.cropped(first * PATCH, first * PATCH, size * PATCH, size * PATCH)
    subject = scene.subject
    fragments = rasterise(scene.posed.vertices, subject.faces, window.resized(size * CELLS, size * CELLS), side="front")
    parts = np.where(seen.shown, cells(subject.parts_in(fragments)), -1)
    depths = cells(np.where(fragments.mask, fragments.depth, 0))
    keypoints = seen.camera.project(scene.posed.keypoints[seen.framing.keypoints])
    is_own = np.isin(parts, seen.framing.parts)
    middle = depths[is_own].mean() if is_own.any() else keypoints[:, 2].mean()
    patches_per_metre = seen.camera.fx / middle / PATCH
    keypoints = np.c_[keypoints[:, :2] / PATCH, (keypoints[:, 2] - middle) * patches_per_metre]
    return {
        "patches": seen.patches,
        "places": seen.places,
        "parts": parts.astype(np.int8),
        "rest": (cells(fragments.interpolate(subject.rest)) - seen.framing.origin).astype(np.float16),
        "depth": ((depths - middle) * patches_per_metre * is_own).astype(np.float16),
        "keypoints": keypoints.clip(GRID / 2 - _FARTHEST, GRID / 2 + _FARTHEST).astype(np.float32),
        "hand": scene.hand.astype(np.float32),
        "metres_per_patch": np.array(1 / patches_per_metre, np.float32),
    }
