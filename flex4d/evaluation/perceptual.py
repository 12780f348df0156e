"""LPIPS: torchmetrics' network and linear layers, on VGG-16 weights from the hub."""

import threading
from pathlib import Path

import numpy as np
import torch
from safetensors import SafetensorError, safe_open

from flex4d.errors import InputError
from flex4d.runtime.hub import model_folder

BACKBONE = "timm/vgg16.tv_in1k"
"""torchvision's ImageNet weights, as safetensors."""
_MIN_SIDE = 16  # pixels; VGG halves a picture four times


class Lpips:
    def __init__(self, device: torch.device) -> None:
        path = model_folder(BACKBONE) / "model.safetensors"
        from torchmetrics.functional.image import lpips

        # Put together here: the public class cannot take its backbone from a folder, and loads its linear layers (a
        # file of the installed package, in torch's oldest format) in a way that recent versions of torch refuse.
        with torch.device("meta"):
            network = lpips._LPIPS(net="vgg", pretrained=False, pnet_rand=True)
        linear = Path(lpips.__file__).with_name("lpips_models") / "vgg.pth"
        network.scaling_layer = lpips.ScalingLayer()
        network.load_state_dict(torch.load(linear, "cpu", weights_only=False), strict=False, assign=True)
        try:
            with safe_open(path, "pt") as file:
                layers = {name: "features." + name.partition(".")[2] for name in network.net.state_dict()}
                network.net.load_state_dict({name: file.get_tensor(key) for name, key in layers.items()}, assign=True)
        except (OSError, SafetensorError, RuntimeError) as error:
            raise InputError(f"{path} does not hold VGG-16's weights. Delete its folder to fetch it again.") from error
        self._network = network.to(device)
        self._device = device
        self._lock = threading.Lock()

    def __call__(self, guess: np.ndarray, truth: np.ndarray) -> float:
        pair = torch.from_numpy(np.stack([guess, truth])).permute(0, 3, 1, 2)
        height, width = pair.shape[2:]
        if min(height, width) < _MIN_SIDE:
            padding = 0, max(_MIN_SIDE - width, 0), 0, max(_MIN_SIDE - height, 0)
            pair = torch.nn.functional.pad(pair, padding, value=1)
        with self._lock, torch.inference_mode():
            return float(self._network(*pair.to(self._device).chunk(2), normalize=True))
