"""3D Gaussians: an actor at one moment, or a scene."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.spatial.transform import Rotation
from torch import Tensor

from flex4d.splats import harmonics

MIN_OPACITY = 1 / 255
"""Anything fainter draws nothing."""


class Splats(NamedTuple):
    means: Tensor
    """[N, 3], metres."""
    quats: Tensor
    """[N, 4], wxyz, of any length but 0."""
    scales: Tensor
    """[N, 3], standard deviations in metres."""
    opacities: Tensor
    """[N], from 0 to 1."""
    sh: Tensor
    """[N, (degree + 1)², 3], colour as spherical harmonics."""

    def to(self, device: torch.device | str) -> Splats:
        return Splats(*(tensor.to(device) for tensor in self))

    def select(self, rows: Tensor) -> Splats:
        return Splats(*(tensor[rows] for tensor in self))

    def transformed(self, rotation: np.ndarray, translation: ArrayLike = (0, 0, 0), scale: float = 1) -> Splats:
        """Scaled about the origin, turned by `rotation` [3, 3], then moved. View-dependent colour turns too."""
        x, y, z, w = Rotation.from_matrix(rotation).as_quat()
        left_product = np.array([[w, -x, -y, -z], [x, w, -z, y], [y, z, w, -x], [z, -y, x, w]])
        as_tensor = self.means.new_tensor
        count = self.sh.shape[1]
        sh_rotation = np.kron(harmonics.rotation_matrix(rotation, count), np.eye(3))
        return Splats(
            self.means @ as_tensor(scale * rotation.T) + as_tensor(np.asarray(translation)),
            self.quats @ as_tensor(left_product.T),
            self.scales * scale,
            self.opacities,
            (self.sh.flatten(1) @ as_tensor(sh_rotation.T)).view(-1, count, 3),
        )


def join(parts: Sequence[Splats]) -> Splats:
    """All the splats together, at the highest degree among them."""
    count = max(part.sh.shape[1] for part in parts)
    padded = [p._replace(sh=torch.nn.functional.pad(p.sh, (0, 0, 0, count - p.sh.shape[1]))) for p in parts]
    return Splats(*map(torch.cat, zip(*padded, strict=True)))
