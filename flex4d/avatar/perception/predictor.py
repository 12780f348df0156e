"""Running the surface network, and turning what it says into matches with the body's vertices."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import KDTree

from flex4d.avatar.perception.crop import CELLS, GRID, PATCH, Crop
from flex4d.avatar.perception.network import Backbone, Head, Prediction, load_head
from flex4d.bodies.human import load_body
from flex4d.bodies.human.skeleton import BODY_PARTS, JOINTS, PARTS, other_sides
from flex4d.runtime.devices import inference_dtype

_MATCHES = 400  # dense correspondences kept of each crop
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


class Predictor:
    """The network, loaded when it is first needed."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.batch = 32 if device.type == "cuda" else 4
        """The crops that are best run at once."""

    @cached_property
    def _networks(self) -> tuple[Backbone, Head]:
        return Backbone(self._device), load_head(self._device).to(inference_dtype(self._device))

    @torch.no_grad()
    def predict(self, crops: Sequence[Crop], twice: bool) -> list[CropPrediction]:
        """`twice` predicts from each crop's mirror image too (flip augmentation)."""
        if not crops:
            return []
        backbone, head = self._networks
        patches = torch.from_numpy(np.stack([crop.patches for crop in crops])).to(self._device)
        places = torch.from_numpy(np.stack([crop.places for crop in crops])).to(self._device)
        prediction = head(backbone(patches, places), places)
        if twice:
            places = torch.stack([GRID - 1 - places[..., 0], places[..., 1]], -1)
            prediction = _with_mirrored(prediction, head(backbone(patches.flip(3), places), places))
        confidence, parts = prediction.parts.softmax(-1).max(-1)
        dense = confidence, parts, prediction.rest, prediction.rest_sigma, prediction.depth
        columns = *(values.flatten(1, 2) for values in dense), prediction.keypoints, prediction.sigma
        return list(map(CropPrediction, *(column.cpu().numpy() for column in columns)))


def _with_mirrored(plain: Prediction, mirrored: Prediction) -> Prediction:
    """The inverse-variance mean of both predictions. Where they disagree, sigma grows."""
    swap = other_sides([*JOINTS, *load_body().landmarks])
    cells = torch.arange(CELLS**2).view(CELLS, CELLS).flip(1).flatten()
    flip = plain.rest.new_tensor([-1, 1, 1])
    keypoints = mirrored.keypoints[:, swap] * flip + GRID * (flip < 0)
    sigma = mirrored.sigma[:, swap]
    share = plain.sigma**2 / (plain.sigma**2 + sigma**2)
    apart = keypoints - plain.keypoints
    gaps = torch.stack([apart[..., :2].norm(dim=-1), apart[..., 2].abs()], -1)
    rest = mirrored.rest[:, :, cells] * flip
    rest_sigma = mirrored.rest_sigma[:, :, cells]
    rest_share = plain.rest_sigma**2 / (plain.rest_sigma**2 + rest_sigma**2)
    return Prediction(
        parts=(plain.parts + mirrored.parts[:, :, cells][..., other_sides(PARTS)]) / 2,
        rest=plain.rest.lerp(rest, rest_share[..., None]),
        rest_sigma=torch.hypot(
            _FUSED_SIGMA * plain.rest_sigma.lerp(rest_sigma, rest_share), 0.5 * (rest - plain.rest).norm(dim=-1)
        ),
        depth=plain.depth.lerp(mirrored.depth[:, :, cells], rest_share),
        heat=plain.heat,
        keypoints=plain.keypoints + apart * share[..., [0, 0, 1]],
        sigma=torch.hypot(_FUSED_SIGMA * plain.sigma.lerp(sigma, share), 0.5 * gaps),
    )


def decode(crop: Crop, prediction: CropPrediction) -> dict[str, np.ndarray]:
    """The arrays of a crop's `Observation`, by the names they are stored under."""
    shown = crop.shown.ravel()
    confidence, parts, rest, sigma, depth = (values[shown] for values in prediction[:5])
    within = np.stack(np.divmod(np.arange(CELLS**2), CELLS)[::-1], 1)
    cells = (crop.places[:, None] * CELLS + within).reshape(-1, 2)[shown]
    part_map = np.full((GRID * CELLS,) * 2, -1, np.int8)
    part_map[cells[:, 1], cells[:, 0]] = parts
    nearest_shown = ndimage.distance_transform_edt(part_map < 0, return_distances=False, return_indices=True)
    part_map = part_map[tuple(nearest_shown)]

    usable = np.flatnonzero((parts < len(BODY_PARTS)) & (confidence > _MIN_CONFIDENCE))
    evenly = np.linspace(0, len(usable) - 1, min(len(usable), _MATCHES)).astype(int)
    chosen = usable[np.unique(evenly)]
    distances, vertices = _template_tree().query(np.c_[rest[chosen], parts[chosen]])
    return {
        "keypoints": PATCH * prediction.keypoints,
        "spread": PATCH * prediction.sigma,
        "vertices": vertices,
        "places": PATCH * np.c_[(cells[chosen] + 0.5) / CELLS, depth[chosen]],
        "doubts": np.hypot(sigma[chosen], distances) / confidence[chosen],
        "parts": part_map,
    }


@cache
def _template_tree() -> KDTree:
    """The part's number is a fourth coordinate, so far apart that a match stays in its part."""
    body = load_body()
    return KDTree(np.c_[body.vertices, body.parts])
