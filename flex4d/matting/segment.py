"""SAM 2.1's video model on a stream of crops, with a memory of bounded size."""

import numpy as np
import torch

from flex4d.media.pictures import resize
from flex4d.networks.layers import Weights
from flex4d.networks.sam import Memory, Sam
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

    @torch.inference_mode()
    def start(self, picture: np.ndarray, corners: np.ndarray | None, point: np.ndarray | None) -> np.ndarray:
        """Forget everything, and segment what a box [2, 2] or a point [2] shows. Both run from 0 to 1."""
        prompts = [] if corners is None else [(corners[0], _TOP_LEFT), (corners[1], _BOTTOM_RIGHT)]
        if point is not None:
            prompts.append((point, _FOREGROUND))
        points, labels = zip(*prompts, strict=True)
        logits, memory = self._model.prompted(self._input(picture), torch.tensor(np.float32(points)), list(labels))
        self._memories = [memory]
        self._steps = 0
        self._was_remembered = False
        return logits.cpu().numpy()

    @torch.inference_mode()
    def step(self, picture: np.ndarray, *, again: bool = False) -> np.ndarray:
        """`again` replaces the previous picture, as when its crop turned out too small."""
        if again and self._was_remembered:
            del self._memories[1]
            self._steps -= 1
        del self._memories[1 + _RECENT :]
        found, memory = self._model.tracked(self._input(picture), self._memories, self._steps + 1)
        logits = found.cpu().numpy()
        # While the subject is hidden, keep remembering how it last looked.
        self._was_remembered = bool(logits.max() > 0)
        if self._was_remembered:
            self._memories.insert(1, memory)
            self._steps += 1
        return logits

    def state(self) -> dict[str, torch.Tensor]:
        features, pointers = (torch.stack(column).cpu() for column in zip(*self._memories, strict=True))
        return {"features": features, "pointers": pointers, "steps": torch.tensor(self._steps)}

    def restore(self, state: dict[str, torch.Tensor]) -> None:
        columns = (self._model.weights.placed(state[name]) for name in ("features", "pointers"))
        self._memories = list(map(Memory, *columns, strict=True))
        self._steps = int(state["steps"])
        self._was_remembered = False

    def _input(self, picture: np.ndarray) -> torch.Tensor:
        return torch.from_numpy(resize(picture, self._side, self._side)).to(self._device)[..., :3]
