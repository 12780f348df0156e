"""SAM 2.1's video model on a stream of crops, with a memory of bounded size."""

import math
from copy import copy
from functools import cache, partial
from typing import Self

import numpy as np
import torch
from torch.nn import functional as F

from flex4d.media.pictures import resize
from flex4d.networks.layers import Weights
from flex4d.networks.sam import Memory, Prediction, Sam
from flex4d.runtime.hub import SEGMENTER

_RECENT = 1  # pictures remembered beside the first; the model takes up to 6, but 3 scored no better
_QUICK_SIDE = 0.75  # of the usual one, which halves the work
_FOREGROUND, _TOP_LEFT, _BOTTOM_RIGHT = range(1, 4)  # SAM's labels for a point and a box's corners


class Segmenter:
    """Call `start` with a prompt, then `step` with each further picture. Both give square logits that cover it.

    The pictures are RGBA, and their alpha is ignored.
    """

    def __init__(self, side: int, device: torch.device) -> None:
        self._side = side
        self._device = device
        self._model_at = cache(partial(Sam, Weights.load(SEGMENTER, device)))
        self._model = self._model_at(side)
        self._memories: list[Memory] = []
        """The prompted picture's, then the others' from the latest back."""
        self._steps = 0
        self._was_remembered = False
        self._latest: Prediction

    def fork(self) -> Self:
        """A segmenter for another object, which shares the model."""
        other = copy(self)
        other._memories = []
        return other

    @torch.inference_mode()
    def proposals(self, picture: np.ndarray, point: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Logits [3, side / 4, side / 4] of what a point may mean, and the predicted IoU of each."""
        rgb = self._input(picture, self._side)
        logits, ious = self._model.proposals(rgb, torch.tensor(point).float()[None], [_FOREGROUND])
        return logits.cpu().numpy(), ious.cpu().numpy()

    @torch.inference_mode()
    def start(self, picture: np.ndarray, corners: np.ndarray | None, point: np.ndarray | None) -> np.ndarray:
        """Forget everything, and segment what a box [2, 2] or a point [2] shows. Both run from 0 to 1."""
        prompts = [] if corners is None else [(corners[0], _TOP_LEFT), (corners[1], _BOTTOM_RIGHT)]
        if point is not None:
            prompts.append((point, _FOREGROUND))
        points, labels = zip(*prompts, strict=True)
        rgb = self._input(picture, self._side)
        self._latest = self._model.prompted(rgb, torch.tensor(np.float32(points)), list(labels))
        self._memories = [self._latest.memory]
        self._steps = 0
        self._was_remembered = False
        return self._latest.logits.cpu().numpy()

    @torch.inference_mode()
    def step(self, picture: np.ndarray, *, again: bool = False, quick: bool = False) -> np.ndarray:
        """`again` replaces the previous picture, as when its crop turned out too small. `quick` sees it smaller."""
        if again:
            self._forget_latest()
        del self._memories[1 + _RECENT :]
        side = math.ceil(_QUICK_SIDE * self._side / 64) * 64 if quick else self._side
        memories = [_resampled(memory, side) for memory in self._memories]
        self._latest = self._model_at(side).tracked(self._input(picture, side), memories, self._steps + 1)
        logits = self._latest.logits.cpu().numpy()
        # While the subject is hidden, keep remembering how it last looked.
        self._was_remembered = bool(logits.max() > 0)
        if self._was_remembered:
            self._memories.insert(1, self._latest.memory)
            self._steps += 1
        return logits

    @torch.inference_mode()
    def revise(self, logits: np.ndarray) -> None:
        """Remember the latest picture with these logits, of any size, in place of those that were given for it."""
        if logits.max() <= 0:
            self._forget_latest()
        elif self._was_remembered or self._memories[0] is self._latest.memory:
            cells = len(self._latest.logits)
            small = torch.from_numpy(resize(logits, cells, cells)).to(self._device)
            self._memories[1 if self._was_remembered else 0] = self._model_at(4 * cells).revised(self._latest, small)

    def state(self) -> dict[str, torch.Tensor]:
        features, pointers = zip(*self._memories, strict=True)
        return {
            "features": torch.cat(features).cpu(),
            "lengths": torch.tensor([len(own) for own in features]),
            "pointers": torch.stack(pointers).cpu(),
            "steps": torch.tensor(self._steps),
        }

    def restore(self, state: dict[str, torch.Tensor]) -> None:
        features, pointers = (self._model.weights.placed(state[name]) for name in ("features", "pointers"))
        self._memories = list(map(Memory, features.split(state["lengths"].tolist()), pointers, strict=True))
        self._steps = int(state["steps"])
        self._was_remembered = False

    def _forget_latest(self) -> None:
        if self._was_remembered:
            del self._memories[1]
            self._steps -= 1
            self._was_remembered = False

    def _input(self, picture: np.ndarray, side: int) -> torch.Tensor:
        return torch.from_numpy(resize(picture, side, side)).to(self._device)[..., :3]


def _resampled(memory: Memory, side: int) -> Memory:
    """For a picture of this side, which has a feature for every 16 pixels."""
    grid = memory.features.T.unflatten(1, (math.isqrt(len(memory.features)), -1))
    return memory._replace(features=F.interpolate(grid[None], side // 16, mode="bilinear")[0].flatten(1).T)
