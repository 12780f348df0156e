"""SAM 2.1's video model on a stream of crops, with a memory of bounded size."""

from typing import Any

import numpy as np
import torch

from flex4d.devices import inference_dtype
from flex4d.hub import SEGMENTER, load_pretrained
from flex4d.matting.detect import network_input
from flex4d.views.pictures import resize

_RECENT = 3  # pictures remembered beside the first; the model takes up to 6, and each adds to its time
_KEPT = ("maskmem_features", "maskmem_pos_enc", "object_pointer")


class Segmenter:
    """Call `start` with a prompt, then `step` with each further picture. Both give logits [side / 4, side / 4]."""

    _was_remembered: bool

    def __init__(self, side: int, device: torch.device) -> None:
        from transformers import Sam2VideoConfig, Sam2VideoModel

        config = load_pretrained(Sam2VideoConfig.from_pretrained, SEGMENTER)
        config.image_size = config.prompt_encoder_config.image_size = side
        config.vision_config.backbone_feature_sizes = [[side // stride] * 2 for stride in (4, 8, 16)]
        config.memory_attention_rope_feat_sizes = [side // 16] * 2
        self._side, self._device, self._dtype = side, device, inference_dtype(device)
        options = {"config": config, "dtype": self._dtype, "use_safetensors": True}
        self._model = load_pretrained(Sam2VideoModel.from_pretrained, SEGMENTER, **options).to(device)
        self._reset()

    def start(self, rgb: np.ndarray, corners: np.ndarray | None, point: np.ndarray | None) -> np.ndarray:
        """Forget everything, and segment what a box [2, 2] or a point [2] shows. Both run from 0 to 1."""
        self._reset()
        prompts = ([] if corners is None else [(corners[0], 2), (corners[1], 3)]) + (
            [] if point is None else [(point, 1)]
        )
        coordinates = torch.tensor(np.array([[[place for place, _ in prompts]]]) * self._side, dtype=torch.float32)
        labels = torch.tensor([[[label for _, label in prompts]]], dtype=torch.int32)
        self._session.add_point_inputs(0, 0, {"point_coords": coordinates, "point_labels": labels})
        self._session.obj_with_new_inputs = [0]
        return self._run(rgb, 0)

    def step(self, rgb: np.ndarray, *, again: bool = False) -> np.ndarray:
        """`again` replaces the previous picture, as when its crop turned out too small."""
        recent = self._memory["non_cond_frame_outputs"]
        if again and self._was_remembered:
            del recent[max(recent)]
        index = max(recent, default=0) + 1
        for old in [old for old in recent if old < index - _RECENT]:
            del recent[old]
        logits = self._run(rgb, index)
        # While the subject is hidden, keep remembering how it last looked.
        self._was_remembered = bool(logits.max() > 0)
        if not self._was_remembered:
            del recent[index]
        return logits

    def state(self) -> dict[str, torch.Tensor]:
        return {
            f"{group}/{index}/{name}": output[name].to("cpu", copy=True).contiguous()
            for group, outputs in self._memory.items()
            for index, output in outputs.items()
            for name in _KEPT
        }

    def restore(self, state: dict[str, torch.Tensor]) -> None:
        self._reset()
        for key, tensor in state.items():
            group, index, name = key.split("/")
            self._memory[group].setdefault(int(index), {})[name] = tensor.to(self._device)

    def _reset(self) -> None:
        from transformers import Sam2VideoInferenceSession

        self._session = Sam2VideoInferenceSession(None, self._side, self._side, *[self._device] * 3, dtype=self._dtype)
        self._memory: dict[str, dict[int, Any]] = self._session.output_dict_per_obj[self._session.obj_id_to_idx(0)]
        self._was_remembered = False

    def _run(self, rgb: np.ndarray, index: int) -> np.ndarray:
        pixels = network_input(resize(rgb, self._side, self._side), self._device)
        logits = self._model(self._session, frame_idx=index, frame=pixels).pred_masks
        self._session.processed_frames.clear()
        self._session.frames_tracked_per_obj[0].clear()
        self._session.cache.clear_all()
        return logits[0, 0].float().cpu().numpy()
