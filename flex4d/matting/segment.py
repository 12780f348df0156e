"""SAM 2.1's video model on a stream of crops, with a memory of bounded size."""

from copy import copy
from typing import Self

import numpy as np
import torch

from flex4d.media.pictures import resize
from flex4d.networks.layers import Weights
from flex4d.networks.sam import Memory, Prediction, Sam
from flex4d.runtime.hub import SEGMENTER

_RECENT = 1  # pictures remembered beside the first; the model takes up to 6, but 3 scored no better
_FOREGROUND, _TOP_LEFT, _BOTTOM_RIGHT = range(1, 4)  # SAM's labels for a point and a box's corners


class Segmenter:
    """Call `start` with a prompt, then `step` with each further picture. Both give logits [side / 4, side / 4].

    The pictures are RGBA, and their alpha is ignored.
    """

    def __init__(self, side: int, device: torch.device) -> None:
        self._side = side
        self._device = device
        self._model = Sam(Weights.load(SEGMENTER, device), side)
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
        logits, ious = self._model.proposals(self._input(picture), torch.tensor(point).float()[None], [_FOREGROUND])
        return logits.cpu().numpy(), ious.cpu().numpy()

    @torch.inference_mode()
    def start(self, picture: np.ndarray, corners: np.ndarray | None, point: np.ndarray | None) -> np.ndarray:
        """Forget everything, and segment what a box [2, 2] or a point [2] shows. Both run from 0 to 1."""
        prompts = [] if corners is None else [(corners[0], _TOP_LEFT), (corners[1], _BOTTOM_RIGHT)]
        if point is not None:
            prompts.append((point, _FOREGROUND))
        points, labels = zip(*prompts, strict=True)
        self._latest = self._model.prompted(self._input(picture), torch.tensor(np.float32(points)), list(labels))
        self._memories = [self._latest.memory]
        self._steps = 0
        self._was_remembered = False
        return self._latest.logits.cpu().numpy()

    @torch.inference_mode()
    def step(self, picture: np.ndarray, *, again: bool = False) -> np.ndarray:
        """`again` replaces the previous picture, as when its crop turned out too small."""
        if again:
            self._forget_latest()
        del self._memories[1 + _RECENT :]
        self._latest = self._model.tracked(self._input(picture), self._memories, self._steps + 1)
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
            small = torch.from_numpy(resize(logits, self._side // 4, self._side // 4)).to(self._device)
            self._memories[1 if self._was_remembered else 0] = self._model.revised(self._latest, small)

    def state(self) -> dict[str, torch.Tensor]:
        features, pointers = (torch.stack(column).cpu() for column in zip(*self._memories, strict=True))
        return {"features": features, "pointers": pointers, "steps": torch.tensor(self._steps)}

    def restore(self, state: dict[str, torch.Tensor]) -> None:
        columns = (self._model.weights.placed(state[name]) for name in ("features", "pointers"))
        self._memories = list(map(Memory, *columns, strict=True))
        self._steps = int(state["steps"])
        self._was_remembered = False

    def _forget_latest(self) -> None:
        if self._was_remembered:
            del self._memories[1]
            self._steps -= 1
            self._was_remembered = False

    def _input(self, picture: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(resize(picture, self._side, self._side)).to(self._device)[..., :3]
