"""Finding people, animals and props with DETR."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import torch

from flex4d.media.pictures import resize
from flex4d.networks.detr import Detr
from flex4d.networks.layers import Weights
from flex4d.runtime.hub import DETECTOR, reading

_SIDE = 640  # pixels along the longer side of the network's input
_MIN_SCORE = 0.5
_KINDS = {"sports ball": "ball", "tennis racket": "racket"}  # our names for COCO's
_DUPLICATE_IOU = 0.8  # between a box and a surer one, or the box round two surer ones


@dataclass(frozen=True)
class Detection:
    kind: str
    score: float
    corners: tuple[float, float, float, float]
    """Left, top, right and bottom, in pixels."""

    @property
    def middle(self) -> np.ndarray:
        return np.reshape(self.corners, (2, 2)).mean(0)

    @property
    def size(self) -> np.ndarray:
        return np.subtract(self.corners[2:], self.corners[:2])

    def holds(self, point: tuple[float, float]) -> bool:
        return bool((np.abs(point - self.middle) <= self.size / 2).all())


def box_iou(a: Sequence[float], b: Sequence[float]) -> float:
    """Intersection over union of two boxes, each as left, top, right and bottom."""
    intersection = np.maximum(np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]), 0).prod()
    union = np.subtract(a[2:], a[:2]).prod() + np.subtract(b[2:], b[:2]).prod() - intersection
    return float(intersection / union)


def distinct(detections: Sequence[Detection]) -> list[Detection]:
    """Without those that repeat a surer one of their kind, or that take two who stand close for one."""
    kept: list[Detection] = []
    for detection in sorted(detections, key=lambda d: -d.score):
        surer = [d.corners for d in kept if d.kind == detection.kind]
        pairs = [(*np.minimum(a[:2], b[:2]), *np.maximum(a[2:], b[2:])) for a, b in combinations(surer, 2)]
        if all(box_iou(detection.corners, corners) < _DUPLICATE_IOU for corners in (*surer, *pairs)):
            kept.append(detection)
    return kept


class Detector:
    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._model = Detr(Weights.load(DETECTOR, device))
        with reading(DETECTOR) as folder:
            names = json.loads((folder / "config.json").read_bytes())["id2label"]
        self._names = {number: _KINDS.get(name, name) for number, name in names.items()}

    @torch.inference_mode()
    def __call__(self, picture: np.ndarray) -> list[Detection]:
        """What an RGBA picture shows, composited on white."""
        height, width = picture.shape[:2]
        scale = _SIDE / max(height, width)
        small = resize(picture, max(round(width * scale), 32), max(round(height * scale), 32)).astype(np.float32)
        rgb = (255 + (small[..., :3] - 255) * small[..., 3:] / 255).astype(np.uint8)
        logits, boxes = self._model(torch.from_numpy(rgb).to(self._device)[None])
        scores, kinds = logits[0].cpu().softmax(-1)[:, :-1].max(-1)
        middles, sizes = boxes[0].cpu().chunk(2, -1)
        corners = torch.cat([middles - sizes / 2, middles + sizes / 2], -1).clamp(0, 1)
        corners = corners * torch.tensor([width, height] * 2)
        return [
            Detection(self._names[str(kind)], score, tuple(box))
            for kind, score, box in zip(kinds.tolist(), scores.tolist(), corners.tolist(), strict=True)
            if score > _MIN_SCORE
        ]
