"""Running the surface network, and turning what it says into matches with the body's vertices."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import KDTree

from flex4d.avatar.perception.crop import CELLS, GRID, PATCH, Crop
from flex4d.avatar.perception.framing import Framing
from flex4d.avatar.perception.mirroring import Mirror
from flex4d.avatar.perception.network import Backbone, Prediction, load_heads
from flex4d.bodies.model import BodyModel

_MATCHES_PER_TOKEN = 2  # dense correspondences that are kept of a crop
_MIN_CONFIDENCE = 0.5  # in a cell's part, for it to be matched
_FUSED_SIGMA = 0.85  # what a second prediction leaves of the error: the two are far from independent


class CropPrediction(NamedTuple):
    """What the network says of one crop. The first five have a row for each cell of each patch."""

    confidence: np.ndarray
    parts: np.ndarray
    rest: np.ndarray
    rest_sigma: np.ndarray
    depth: np.ndarray
    keypoints: np.ndarray
    sigma: np.ndarray
    hand: np.ndarray


_backbone = cache(Backbone)
_heads = cache(load_heads)


class Predictor:
    """The network for one kind of `whole` subject. It is loaded when it is first needed, once in a process."""

    def __init__(self, whole: Framing, device: torch.device) -> None:
        self._whole = whole
        self._device = device
        self.batch = 32 if device.type == "cuda" else 4
        """The crops that are best run at once."""

    def predict(self, crops: Sequence[Crop], twice: bool) -> list[CropPrediction]:
        """`twice` predicts from the mirror image too (flip augmentation), where the network knows that."""
        found: dict[int, CropPrediction] = {}
        for framing in {crop.framing for crop in crops}:
            indices = [index for index, crop in enumerate(crops) if crop.framing == framing]
            found.update(zip(indices, self._predict([crops[i] for i in indices], framing, twice), strict=True))
        return [found[index] for index in range(len(crops))]

    @torch.no_grad()
    def _predict(self, crops: Sequence[Crop], framing: Framing, twice: bool) -> list[CropPrediction]:
        backbone, heads = _backbone(self._device), _heads(self._whole, self._device)
        mirror = Mirror(framing, self._device)
        patches = torch.from_numpy(np.stack([crop.patches for crop in crops])).to(self._device)
        places = torch.from_numpy(np.stack([crop.places for crop in crops])).to(self._device)

        def from_mirror_image() -> Prediction:
            flipped, at = mirror.crop(patches, places)
            return mirror.prediction(heads(backbone(flipped, at), at, framing))

        prediction = from_mirror_image() if framing.is_mirrored else heads(backbone(patches, places), places, framing)
        if twice and not framing.is_hand:
            prediction = _fused(prediction, from_mirror_image())
        confidence, parts = prediction.parts.softmax(-1).max(-1)
        dense = confidence, parts, prediction.rest, prediction.rest_sigma, prediction.depth
        sparse = prediction.keypoints, prediction.sigma, prediction.hand
        columns = *(values.flatten(1, 2) for values in dense), *sparse
        return list(map(CropPrediction, *(column.cpu().numpy() for column in columns), strict=True))


def _fused(first: Prediction, second: Prediction) -> Prediction:
    """The inverse-variance mean of two predictions. Where they disagree, sigma grows."""
    share = first.sigma**2 / (first.sigma**2 + second.sigma**2)
    apart = second.keypoints - first.keypoints
    gaps = torch.stack([apart[..., :2].norm(dim=-1), apart[..., 2].abs()], -1)
    rest_share = first.rest_sigma**2 / (first.rest_sigma**2 + second.rest_sigma**2)
    rest_gaps = (second.rest - first.rest).norm(dim=-1)
    return replace(
        first,
        parts=(first.parts + second.parts) / 2,
        rest=first.rest.lerp(second.rest, rest_share[..., None]),
        rest_sigma=torch.hypot(_FUSED_SIGMA * first.rest_sigma.lerp(second.rest_sigma, rest_share), 0.5 * rest_gaps),
        depth=first.depth.lerp(second.depth, rest_share),
        keypoints=first.keypoints + apart * share[..., [0, 0, 1]],
        sigma=torch.hypot(_FUSED_SIGMA * first.sigma.lerp(second.sigma, share), 0.5 * gaps),
    )


def decode(crop: Crop, prediction: CropPrediction) -> dict[str, np.ndarray]:
    """The arrays of a crop's `CropObservation`, by the names they are stored under."""
    framing = crop.framing
    shown = crop.shown.ravel()
    confidence, parts, rest, sigma, depth = (values[shown] for values in prediction[:5])
    within = np.stack(np.divmod(np.arange(CELLS**2), CELLS)[::-1], 1)
    cells = (crop.places[:, None] * CELLS + within).reshape(-1, 2)
    part_map = np.full((GRID * CELLS,) * 2, -1, np.int8)
    part_map[cells[shown, 1], cells[shown, 0]] = parts
    nearest_shown = ndimage.distance_transform_edt(part_map < 0, return_distances=False, return_indices=True)
    continued = part_map[tuple(nearest_shown)]
    if framing.part:  # a close-up says nothing of what lies outside it
        part_map[cells[:, 1], cells[:, 0]] = continued[cells[:, 1], cells[:, 0]]

    usable = np.flatnonzero(np.isin(parts, framing.parts) & (confidence > _MIN_CONFIDENCE))
    evenly = np.linspace(0, len(usable) - 1, min(len(usable), _MATCHES_PER_TOKEN * framing.tokens)).astype(int)
    chosen = usable[np.unique(evenly)]
    distances, vertices = _template_tree(framing.body).query(np.c_[rest[chosen], parts[chosen]])
    return {
        "camera": crop.camera.numbers,
        "keypoints": PATCH * prediction.keypoints,
        "sigma": PATCH * prediction.sigma,
        "vertices": vertices,
        "places": PATCH * np.c_[(cells[shown][chosen] + 0.5) / CELLS, depth[chosen]],
        "match_sigma": np.hypot(sigma[chosen], distances) / confidence[chosen],
        "parts": part_map if framing.part else continued,
        "hand": prediction.hand,
    }


@cache
def _template_tree(body: BodyModel) -> KDTree:
    """The part's number is a fourth coordinate, so far apart that a match stays in its part."""
    return KDTree(np.c_[body.vertices, body.parts])
