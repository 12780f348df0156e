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

_MATCHES = 400


class Reading(NamedTuple):
    """What the network says of one crop. The first five have a row for each cell of each patch."""

    sureness: np.ndarray
    parts: np.ndarray
    rest: np.ndarray
    rest_spread: np.ndarray
    depth: np.ndarray
    keypoints: np.ndarray
    spread: np.ndarray


class Reader:
    """The network, loaded when it is first needed."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self.batch = 32 if device.type == "cuda" else 4
        """The crops that are best read at once."""

    @cached_property
    def _networks(self) -> tuple[Backbone, Head]:
        return Backbone(self._device), load_head(self._device).to(inference_dtype(self._device))

    @torch.no_grad()
    def read(self, crops: Sequence[Crop], twice: bool) -> list[Reading]:
        """`twice` reads each crop's mirror image too."""
        if not crops:
            return []
        backbone, head = self._networks
        patches = torch.from_numpy(np.stack([crop.patches for crop in crops])).to(self._device)
        places = torch.from_numpy(np.stack([crop.places for crop in crops])).to(self._device)
        prediction = head(backbone(patches, places), places)
        if twice:
            places = torch.stack([GRID - 1 - places[..., 0], places[..., 1]], -1)
            prediction = _with_mirrored(prediction, head(backbone(patches.flip(3), places), places))
        dense = *prediction.parts.softmax(-1).max(-1), prediction.rest, prediction.rest_spread, prediction.depth
        columns = *(values.flatten(1, 2) for values in dense), prediction.keypoints, prediction.spread
        return list(map(Reading, *(column.cpu().numpy() for column in columns)))


def _with_mirrored(plain: Prediction, mirrored: Prediction) -> Prediction:
    """The mean of both readings, each by its certainty. Where they disagree, the result is less certain."""
    swap = other_sides([*JOINTS, *load_body().landmarks])
    cells, flip = torch.arange(CELLS**2).view(CELLS, CELLS).flip(1).flatten(), plain.rest.new_tensor([-1, 1, 1])
    keypoints, spread = mirrored.keypoints[:, swap] * flip + GRID * (flip < 0), mirrored.spread[:, swap]
    share = plain.spread**2 / (plain.spread**2 + spread**2)
    apart = keypoints - plain.keypoints
    gaps = torch.stack([apart[..., :2].norm(dim=-1), apart[..., 2].abs()], -1)
    rest, rest_spread = mirrored.rest[:, :, cells] * flip, mirrored.rest_spread[:, :, cells]
    rest_share = plain.rest_spread**2 / (plain.rest_spread**2 + rest_spread**2)
    return Prediction(
        parts=(plain.parts + mirrored.parts[:, :, cells][..., other_sides(PARTS)]) / 2,
        rest=plain.rest.lerp(rest, rest_share[..., None]),
        rest_spread=torch.hypot(
            0.85 * plain.rest_spread.lerp(rest_spread, rest_share), 0.5 * (rest - plain.rest).norm(dim=-1)
        ),
        depth=plain.depth.lerp(mirrored.depth[:, :, cells], rest_share),
        heat=plain.heat,
        keypoints=plain.keypoints + apart * share[..., [0, 0, 1]],
        spread=torch.hypot(0.85 * plain.spread.lerp(spread, share), 0.5 * gaps),
    )


def decode(crop: Crop, reading: Reading) -> dict[str, np.ndarray]:
    """The arrays of a crop's `Sighting`."""
    shown = crop.shown.ravel()
    sureness, parts, rest, spread, depth = (values[shown] for values in reading[:5])
    within = np.stack(np.divmod(np.arange(CELLS**2), CELLS)[::-1], 1)
    cells = (crop.places[:, None] * CELLS + within).reshape(-1, 2)[shown]
    part_map = np.full((GRID * CELLS,) * 2, -1, np.int8)
    part_map[cells[:, 1], cells[:, 0]] = parts
    part_map = part_map[
        tuple(ndimage.distance_transform_edt(part_map < 0, return_distances=False, return_indices=True))
    ]

    usable = np.flatnonzero((parts < len(BODY_PARTS)) & (sureness > 0.5))
    chosen = usable[np.unique(np.linspace(0, len(usable) - 1, min(len(usable), _MATCHES)).astype(int))]
    misses, vertices = _template_tree().query(np.c_[rest[chosen], parts[chosen]])
    return {
        "keypoints": PATCH * reading.keypoints,
        "spread": PATCH * reading.spread,
        "vertices": vertices,
        "places": PATCH * np.c_[(cells[chosen] + 0.5) / CELLS, depth[chosen]],
        "doubts": np.hypot(spread[chosen], misses) / sureness[chosen],
        "parts": part_map,
    }


@cache
def _template_tree() -> KDTree:
    """The part's number is a fourth coordinate, so far apart that a match stays in its part."""
    body = load_body()
    return KDTree(np.c_[body.vertices, body.parts])
