"""Finding people and animals with DETR."""

from dataclasses import dataclass

import numpy as np
import torch

from flex4d.devices import inference_dtype
from flex4d.hub import DETECTOR, load_pretrained
from flex4d.views.pictures import resize

_SIDE = 640
_MIN_SCORE = 0.5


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


def network_input(rgb: np.ndarray, device: torch.device) -> torch.Tensor:
    """uint8 [height, width, 3] as [1, 3, height, width], normalised by ImageNet's statistics."""
    pixels = torch.from_numpy(np.ascontiguousarray(rgb)).to(device) / 255
    pixels = (pixels - pixels.new_tensor([0.485, 0.456, 0.406])) / pixels.new_tensor([0.229, 0.224, 0.225])
    return pixels.permute(2, 0, 1)[None]


class Detector:
    def __init__(self, device: torch.device) -> None:
        from transformers import DetrForObjectDetection

        self._device, self._dtype = device, inference_dtype(device)
        self._model = load_pretrained(DetrForObjectDetection.from_pretrained, DETECTOR, use_safetensors=True).to(device)
        self.kinds = sorted(set(self._model.config.id2label.values()) - {"N/A"})

    @torch.inference_mode()
    def __call__(self, picture: np.ndarray) -> list[Detection]:
        """What an RGBA picture shows, composited on white."""
        height, width = picture.shape[:2]
        scale = _SIDE / max(height, width)
        small = resize(picture, max(round(width * scale), 32), max(round(height * scale), 32)).astype(np.float32)
        rgb = (255 + (small[..., :3] - 255) * small[..., 3:] / 255).astype(np.uint8)
        with torch.autocast(self._device.type, self._dtype, enabled=self._dtype != torch.float32):
            output = self._model(pixel_values=network_input(rgb, self._device))
        scores, kinds = output.logits[0].float().softmax(-1)[:, :-1].max(-1)
        middles, sizes = output.pred_boxes[0].float().cpu().chunk(2, -1)
        corners = torch.cat([middles - sizes / 2, middles + sizes / 2], -1).clamp(0, 1) * torch.tensor(
            [width, height] * 2
        )
        return [
            Detection(self._model.config.id2label[kind], score, tuple(box))
            for kind, score, box in zip(kinds.tolist(), scores.tolist(), corners.tolist(), strict=True)
            if score > _MIN_SCORE
        ]
