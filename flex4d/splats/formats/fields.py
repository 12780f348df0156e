"""What the formats share: splats as NumPy columns, and the ways that files store each field."""

import numpy as np
import torch
from scipy.special import logit

from flex4d.splats.harmonics import DC
from flex4d.splats.splats import Splats

MAX_SPLATS = 30_000_000
"""In one file that is read."""


def arrays(splats: Splats) -> list[np.ndarray]:
    """Means, unit quaternions, scales, opacities and harmonics."""
    unit = splats._replace(quats=torch.nn.functional.normalize(splats.quats, dim=1))
    return [tensor.detach().cpu().numpy() for tensor in unit]


def from_arrays(*fields: np.ndarray) -> Splats:
    """Splats from the fields of a file, without those that are not finite: trainers leave a few."""
    fields = tuple(np.asarray(field, np.float32) for field in fields)
    is_sound = np.logical_and.reduce([(np.abs(f) < 1e15).all(tuple(range(1, f.ndim))) for f in fields])
    if not is_sound.any():
        raise ValueError("it holds no splats")
    return Splats(*(torch.from_numpy(field[is_sound]) for field in fields))


def check_count(count: int) -> None:
    if count > MAX_SPLATS:
        raise ValueError(f"it has {count:,} splats, and the limit is {MAX_SPLATS:,}")


def log_scales(scales: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(scales, 1e-12))


def logit_opacities(opacities: np.ndarray) -> np.ndarray:
    return logit(np.clip(opacities, 1e-6, 1 - 1e-6))


def base_colours(sh: np.ndarray) -> np.ndarray:
    """[N, 3]: the colour without its view-dependent part."""
    return 0.5 + DC * sh[:, 0]


def with_base_colours(colours: np.ndarray, rest: np.ndarray | None = None) -> np.ndarray:
    """Harmonics from colours [N, 3] and the higher coefficients [N, K − 1, 3]."""
    first = (colours[:, None] - np.float32(0.5)) / np.float32(DC)
    return first if rest is None else np.concatenate([first, rest], 1)


def to_bytes(values: np.ndarray) -> np.ndarray:
    return np.rint(values).clip(0, 255).astype(np.uint8)
