"""What the surface network makes of each reference picture. Observations wait on disk, so a clip of any length fits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from itertools import islice, product
from pathlib import Path

import numpy as np
from safetensors.numpy import load, save
from scipy.spatial import KDTree

from flex4d.avatar.perception.crop import CELLS, PATCH, Crop, crop_subject
from flex4d.avatar.perception.predictor import CropPrediction, Predictor, decode
from flex4d.avatar.perception.silhouette import Silhouette, nearest
from flex4d.bodies.human import load_body
from flex4d.bodies.human.skeleton import JOINTS, PART, PARTS, other_sides
from flex4d.cameras import Camera
from flex4d.runtime.progress import Progress, track
from flex4d.runtime.threads import prefetched
from flex4d.storage.files import write_bytes
from flex4d.views import Views

_OUTLINE_POINTS = 240
_SILHOUETTE_SIDE = 288  # pixels, at most
_Prepared = tuple[tuple[str, int], Crop | None, Silhouette | None]


@dataclass(frozen=True)
class Observation:
    """Places are in the pixels of `camera`. Depths count from the pelvis, in the width of a pixel there."""

    camera: Camera
    keypoints: np.ndarray  # (K, 3)
    sigma: np.ndarray  # (K, 2) expected error across the view and in depth
    vertices: np.ndarray  # (M,) some of the body's vertices that show...
    places: np.ndarray  # (M, 3) ...where they do...
    match_sigma: np.ndarray  # (M,) ...and the expected error of that match, in metres
    parts: np.ndarray  # (GRID × CELLS)² int8 indices into PARTS, continued outwards past the outline
    silhouette: Silhouette

    def parts_at(self, points: np.ndarray) -> np.ndarray:
        """The part that the picture shows where world points (N, 3) fall in it."""
        return nearest(self.parts, self.camera.project(points) * (CELLS / PATCH))

    def reversed_in_depth(self) -> "Observation":
        """The other body that has this outline: left and right are swapped, and so are near and far.

        Its matched vertices lie at the same pixels, but on the side that the camera does not see.
        """
        swap = other_sides([*JOINTS, *load_body().landmarks])
        flip = np.array([1, 1, -1], np.float32)
        return replace(
            self,
            keypoints=self.keypoints[swap] * flip,
            sigma=self.sigma[swap],
            vertices=_mirror_vertices()[self.vertices],
            places=self.places * flip,
            parts=np.array(other_sides(PARTS), np.int8)[self.parts],
        )

    @cached_property
    def body_outline(self) -> np.ndarray:
        """(N, 4) some points of the silhouette's outline, and the way out, except on a skirt or an object."""
        stride = len(self.silhouette.outline) // _OUTLINE_POINTS + 1
        points = self.silhouette.outline[::stride]
        parts = self.parts_at(self.silhouette.camera.unproject(points, np.ones(len(points))))
        points = points[(parts != PART["skirt"]) & (parts != PART["object"])]
        return np.hstack([points, self.silhouette.at(points)[1]], dtype=np.float32)


class Observations:
    """Indexed by frame, it gives an observation for each camera that shows the subject then."""

    def __init__(self, views: Views, folder: Path) -> None:
        self.views = views
        self._folder = folder
        self.aims = {label: np.eye(3) for label in views.labels}
        """A small turn for each camera, in its own axes, that corrects its calibration."""
        self.tilt = 0.0
        """Depth to add for each unit of height above the pelvis, where the camera's pitch is only a guess."""
        self.reversals: set[tuple[str, int]] = set()
        """The cameras and frames in which the network took a back for a front, or a front for a back."""

    def __getitem__(self, frame: int) -> dict[str, Observation]:
        found = {label: self._load(label, frame) for label in self.views.labels}
        return {label: observation for label, observation in found.items() if observation}

    def _load(self, label: str, frame: int) -> Observation | None:
        stored = load(self._path(label, frame).read_bytes())
        if not stored:
            return None
        crop_camera, outline_camera = (self.corrected(label, frame, _camera(row)) for row in stored["cameras"])
        observation = Observation(
            camera=crop_camera,
            keypoints=stored["keypoints"],
            sigma=stored["spread"],
            vertices=stored["vertices"],
            places=stored["places"],
            match_sigma=stored["doubts"],
            parts=stored["parts"],
            silhouette=Silhouette(outline_camera, stored["alpha"]),
        )
        if (label, frame) in self.reversals:
            observation = observation.reversed_in_depth()

        def tilted(places: np.ndarray) -> np.ndarray:
            above_pelvis = stored["keypoints"][0, 1] - places[:, 1:2]
            return places + above_pelvis * (0, 0, self.tilt)

        return replace(observation, keypoints=tilted(observation.keypoints), places=tilted(observation.places))

    def corrected(self, label: str, frame: int, camera: Camera | None = None) -> Camera:
        """A reference camera, or another at its place, after the correction."""
        real = self.views.camera(label, frame)
        camera = camera or real
        axes = real.camera_to_world[:3, :3]
        camera_to_world = camera.camera_to_world.copy()
        camera_to_world[:3, :3] = axes @ self.aims[label] @ axes.T @ camera_to_world[:3, :3]
        return replace(camera, camera_to_world=camera_to_world)

    def observe(self, frames: Sequence[int], predictor: Predictor, progress: Progress, *, twice: bool) -> None:
        """Run the network on those of the frames' pictures that it has not seen."""
        todo = [key for key in product(self.views.labels, frames) if not self._path(*key).exists()]
        if not todo:
            return

        def prepare(key: tuple[str, int]) -> _Prepared:
            picture = self.views.picture(*key)
            camera = self.views.camera(*key)
            return key, crop_subject(picture, camera), Silhouette.of(picture, camera, _SILHOUETTE_SIDE)

        def predict(prepared: Iterator[_Prepared]) -> Iterator[tuple[_Prepared, CropPrediction | None]]:
            while batch := list(islice(prepared, predictor.batch)):
                predictions = iter(predictor.predict([crop for _, crop, _ in batch if crop], twice))
                yield from ((item, next(predictions) if item[1] else None) for item in batch)

        def store(item: tuple[_Prepared, CropPrediction | None]) -> None:
            (key, crop, silhouette), prediction = item
            arrays = {}
            if crop and silhouette and prediction:
                cameras = np.stack([crop.camera.numbers, silhouette.camera.numbers])
                arrays = decode(crop, prediction) | {"cameras": cameras, "alpha": silhouette.alpha}
            write_bytes(self._path(*key), save({k: np.ascontiguousarray(v) for k, v in arrays.items()}))

        threads = self.views.threads
        with (
            prefetched(prepare, todo, threads, predictor.batch) as prepared,
            prefetched(store, predict(prepared), threads) as stored,
        ):
            for _ in track(todo, "Reading the pose", progress):
                next(stored)

    def _path(self, label: str, frame: int) -> Path:
        return self._folder / f"{self.views.labels.index(label)}-{frame:06d}.safetensors"


def _camera(numbers: np.ndarray) -> Camera:
    fx, fy, cx, cy, width, height = numbers[16:].tolist()
    return Camera(numbers[:16].reshape(4, 4), fx, fy, cx, cy, int(width), int(height))


@cache
def _mirror_vertices() -> np.ndarray:
    """For each of the body's vertices, the nearest to its mirror image."""
    vertices = load_body().vertices
    return KDTree(vertices).query(vertices * (-1, 1, 1))[1]
