"""A segmenter's mask: logits on a grid that covers a crop of the picture."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
from safetensors.numpy import load, save

from flex4d.media.pictures import Box
from flex4d.storage.files import write_bytes

GRID = 256  # side of the square on which logits are kept and flow is found
MAX_LOGIT = 12.0
NEAR_LOGIT = -4  # above which a pixel is near the subject
_MAX_ISLAND = 0.004  # share of the mask's area below which a component is removed
_MAX_HOLE = 0.0005  # and below which a hole is filled


@dataclass(frozen=True)
class Mask:
    box: Box
    logits: np.ndarray
    """float32 [rows, columns], positive on the subject."""

    @property
    def cell(self) -> np.ndarray:
        """The width and height of one logit, in pixels."""
        return np.divide(self.box[2:], self.logits.shape[::-1])

    @property
    def area(self) -> float:
        """In pixels."""
        return float(np.count_nonzero(self.logits > 0) * self.cell.prod())

    @property
    def corners(self) -> np.ndarray | None:
        """[2, 2]: the top left and bottom right of the subject, in the picture's pixels."""
        left, top, width, height = cv2.boundingRect((self.logits > 0).astype(np.uint8))
        return np.array([(left, top), (left + width, top + height)]) * self.cell + self.box[:2] if width else None

    def resampled(self, box: Box, shape: tuple[int, ...] = (GRID, GRID)) -> np.ndarray:
        """The logits on a grid over another crop."""
        scale = np.divide(box[2:], shape[::-1]) / self.cell
        shift = np.subtract(box[:2], self.box[:2]) / self.cell + (scale - 1) / 2
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(self.logits, np.c_[np.diag(scale), shift], shape[::-1], None, flags, 0, -MAX_LOGIT)

    def logit_at(self, point: tuple[float, float]) -> float:
        return float(self.resampled((int(point[0]), int(point[1]), 1, 1), (1, 1))[0, 0])

    def share_in(self, other: Mask) -> float:
        """The share of this mask's area that the other covers too."""
        inside = self.logits > 0
        return float(np.mean(other.resampled(self.box, inside.shape)[inside] > 0)) if inside.any() else 0


def on_grid(logits: np.ndarray) -> np.ndarray:
    """The segmenter's logits on our grid, without the specks that it leaves inside and outside the subject."""
    return despeckled(cv2.resize(logits.clip(-MAX_LOGIT, MAX_LOGIT), (GRID, GRID), interpolation=cv2.INTER_CUBIC))


def despeckled(logits: np.ndarray) -> np.ndarray:
    """Without small islands and holes. Works in place."""
    area = np.count_nonzero(logits > 0)
    for sign, share in ((1, _MAX_ISLAND), (-1, _MAX_HOLE)):
        _, components, stats, _ = cv2.connectedComponentsWithStats((sign * logits > 0).astype(np.uint8))
        is_small = stats[:, cv2.CC_STAT_AREA] < share * area
        logits[is_small[components] & (components > 0)] = -2 * sign
    return logits


class MaskStore:
    """Numbered masks for each frame, kept on disk until a later pass over the clip needs them."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def write(self, frame: int, masks: Mapping[int, Mask]) -> None:
        boxes = {f"box{index}": np.array(mask.box) for index, mask in masks.items()}
        logits = {str(index): mask.logits.astype(np.float16) for index, mask in masks.items()}
        write_bytes(self._path(frame), save(boxes | logits))

    def has(self, frame: int) -> bool:
        return self._path(frame).exists()

    def read(self, frame: int) -> dict[int, Mask]:
        """Empty for a frame that was not written."""
        stored = load(self._path(frame).read_bytes()) if self.has(frame) else {}
        return {
            index: Mask(tuple(stored[f"box{index}"].tolist()), stored[str(index)].astype(np.float32))
            for index in sorted(map(int, filter(str.isdecimal, stored)))
        }

    def _path(self, frame: int) -> Path:
        return self._folder / f"{frame:06d}.safetensors"
