"""Running the surface network over a clip. Observations wait on disk, so a clip of any length fits."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import islice, product
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load, save

from flex4d.avatar.perception.crop import Crop, crop_close_up, crop_subject, upward
from flex4d.avatar.perception.framing import Framing
from flex4d.avatar.perception.observation import CropObservation, Observation
from flex4d.avatar.perception.occlusion import occluded
from flex4d.avatar.perception.predictor import CropPrediction, Predictor, decode
from flex4d.avatar.perception.silhouette import Silhouette
from flex4d.cameras import Camera
from flex4d.runtime.progress import Progress, track
from flex4d.runtime.threads import prefetched
from flex4d.storage.files import write_bytes
from flex4d.views import Views

SILHOUETTE_SIDE = 288  # pixels, at most
_UPRIGHT = 0.5  # the cosine between the spine and a crop's up, below which the picture is read again
_FEWEST_MATCHES = 12  # of a close-up; with fewer, its part is hidden

Key = tuple[str, int]  # a camera's label and a frame
Arrays = dict[str, np.ndarray]
_Job = tuple[Path, Arrays, list[Crop]]  # a file, what it holds so far, and crops to add the predictions of


class Observations:
    """Indexed by frame, it gives an observation for each camera that shows the subject then."""

    def __init__(self, views: Views, framing: Framing, folder: Path) -> None:
        self.views = views
        self.framing = framing
        """Of the whole subject. It says which body is looked for."""
        self._folder = folder
        self.aims = {label: np.eye(3) for label in views.labels}
        """A small turn for each camera, in its own axes, that corrects its calibration."""
        self.tilt = 0.0
        """Depth to add for each unit of height, where the camera's pitch is only a guess."""
        self.reversals: set[Key] = set()
        """The cameras and frames in which the network took a back for a front, or a front for a back..."""
        self.exchanges: dict[Key, list[str]] = {}
        """...and the limbs that it then took for their twins."""

    def __getitem__(self, frame: int) -> dict[str, Observation]:
        found = {label: self._load(label, frame) for label in self.views.labels}
        return {label: observation for label, observation in found.items() if observation}

    def _load(self, label: str, frame: int) -> Observation | None:
        stored = load(self._path((label, frame)).read_bytes())
        if not stored:
            return None
        closer = self._path((label, frame), "close")
        stored |= load(closer.read_bytes()) if closer.exists() else {}

        def fields(framing: Framing) -> dict[str, Any]:
            prefix = _prefix(framing)
            own = {name.removeprefix(prefix): array for name, array in stored.items() if name.startswith(prefix)}
            return own and own | {
                "framing": framing,
                "camera": self.corrected(label, frame, Camera.from_numbers(own["camera"])),
            }

        close_ups = [CropObservation(**own).tilted(self.tilt) for own in map(fields, self.framing.close_ups) if own]
        silhouette = Silhouette(self.corrected(label, frame, Camera.from_numbers(stored["camera"])), stored["alpha"])
        observation = Observation(
            **fields(self.framing), silhouette=self.masked(silhouette, label, frame), close_ups=close_ups
        )
        if (label, frame) in self.reversals:
            observation = observation.reversed_in_depth()
        for limb in self.exchanges.get((label, frame), ()):
            observation = observation.exchanged(limb)
        return observation.tilted(self.tilt)

    def masked(self, silhouette: Silhouette, label: str, frame: int) -> Silhouette:
        """One of that picture's silhouettes, without what other subjects hide there."""
        return occluded(silhouette, self.corrected(label, frame), self.views.tracks[label].hidden(frame))

    def corrected(self, label: str, frame: int, camera: Camera | None = None) -> Camera:
        """A reference camera, or another at its place, after the correction."""
        return self.aimed(label, self.views.camera(label, frame), camera)

    def aimed(self, label: str, real: Camera, camera: Camera | None = None) -> Camera:
        """Likewise, given the reference camera as it stands at any time."""
        camera = camera or real
        axes = real.camera_to_world[:3, :3]
        camera_to_world = camera.camera_to_world.copy()
        camera_to_world[:3, :3] = axes @ self.aims[label] @ axes.T @ camera_to_world[:3, :3]
        camera_to_world[:3, 3] = real.position
        return replace(camera, camera_to_world=camera_to_world)

    def observe(self, frames: Sequence[int], predictor: Predictor, progress: Progress, *, twice: bool) -> None:
        """Run the network on those of the frames' pictures that it has not seen."""
        keys = {self._path(key): key for key in product(self.views.labels, frames) if not self._path(key).exists()}

        def prepare(key: Key) -> _Job:
            picture = self.views.picture(*key)
            camera = self.views.camera(*key)
            crop = crop_subject(picture, camera, self.framing)
            silhouette = Silhouette.of(picture, camera, SILHOUETTE_SIDE)
            if not crop or not silhouette:
                return self._path(key), {}, []
            return self._path(key), {"camera": silhouette.camera.numbers, "alpha": silhouette.alpha}, [crop]

        def upright(path: Path, crop: Crop, prediction: CropPrediction) -> tuple[Crop, CropPrediction]:
            """The network reads best what stands on its feet, so someone who does not is turned and read again."""
            spine = upward(self.framing, crop.camera, prediction.keypoints)
            if -spine @ crop.camera.camera_to_world[:3, 1] > _UPRIGHT:
                return crop, prediction
            key = keys[path]
            turned = crop_subject(self.views.picture(*key), self.views.camera(*key), self.framing, spine) or crop
            readings = (crop, prediction), (turned, predictor.predict([turned], twice)[0])
            return min(readings, key=lambda reading: reading[1].sigma.mean() / reading[0].camera.fx)

        revise = upright if self.framing.upright else None
        self._read([*keys.values()], prepare, predictor, twice, revise, "Reading the pose", progress)

    def look_closer(self, trusted: Mapping[int, set[str]], predictor: Predictor, progress: Progress) -> None:
        """Add close-ups of the head and the hands to some frames' trusted observations, once their sides are known."""
        keys = [(label, frame) for frame, labels in trusted.items() for label in sorted(labels)]

        def prepare(key: Key) -> _Job:
            picture = self.views.picture(*key)
            camera = self.views.camera(*key)
            wide = self[key[1]][key[0]]
            crops = (crop_close_up(picture, camera, own, wide.camera, wide.keypoints) for own in self.framing.close_ups)
            return self._path(key, "close"), {}, [crop for crop in crops if crop]

        missing = [key for key in keys if self.framing.close_ups and not self._path(key, "close").exists()]
        self._read(missing, prepare, predictor, False, None, "Reading the head and hands", progress)

    def _read(
        self,
        keys: list[Key],
        prepare: Callable[[Key], _Job],
        predictor: Predictor,
        twice: bool,
        revise: Callable[[Path, Crop, CropPrediction], tuple[Crop, CropPrediction]] | None,
        stage: str,
        progress: Progress,
    ) -> None:
        """Prepare, predict and store, each beside the others."""

        def predict(jobs: Iterator[_Job]) -> Iterator[tuple[Path, Arrays, list[tuple[Crop, CropPrediction]]]]:
            while batch := list(islice(jobs, predictor.batch)):
                predictions = iter(predictor.predict([crop for *_, crops in batch for crop in crops], twice))
                for path, arrays, crops in batch:
                    readings = [(crop, next(predictions)) for crop in crops]
                    yield path, arrays, [revise(path, *reading) if revise else reading for reading in readings]

        def store(item: tuple[Path, Arrays, list[tuple[Crop, CropPrediction]]]) -> None:
            path, arrays, readings = item
            for crop, prediction in readings:
                decoded = decode(crop, prediction)
                if not crop.framing.part or len(decoded["vertices"]) >= _FEWEST_MATCHES:
                    arrays |= {_prefix(crop.framing) + name: array for name, array in decoded.items()}
            write_bytes(path, save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))

        if not keys:
            return
        threads = self.views.threads
        with (
            prefetched(prepare, keys, threads, predictor.batch) as jobs,
            prefetched(store, predict(jobs), threads) as stored,
        ):
            for _ in track(keys, stage, progress):
                next(stored)

    def _path(self, key: Key, kind: str = "whole") -> Path:
        return self._folder / f"{self.views.labels.index(key[0])}-{key[1]:06d}-{kind}.safetensors"


def _prefix(framing: Framing) -> str:
    return f"{framing.part or 'whole'}."
