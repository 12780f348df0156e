"""Surface points that a generator leaves beside its pictures, for the fit to start from."""

from dataclasses import dataclass, fields
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from flex4d.errors import InputError
from flex4d.storage.files import write_bytes


@dataclass(frozen=True)
class Points:
    """One frame's points, spread evenly over the surface. Each array is [N, 3]."""

    positions: np.ndarray
    velocities: np.ndarray
    """Metres a second."""
    normals: np.ndarray
    colours: np.ndarray
    """RGB from 0 to 1."""

    def save(self, path: Path) -> None:
        write_bytes(path, save({name: np.ascontiguousarray(array, np.float32) for name, array in vars(self).items()}))

    @classmethod
    def load(cls, path: Path) -> Points:
        try:
            stored = load(path.read_bytes())
            arrays = np.stack([stored[field.name] for field in fields(cls)]).astype(np.float32)
            if arrays.shape[2:] != (3,) or not np.isfinite(arrays).all():
                raise ValueError("they are not finite 3D points")
        except (SafetensorError, KeyError, ValueError) as error:
            raise InputError(
                f"The points in {path} are damaged ({error}). Delete them, or generate the views again."
            ) from error
        return cls(*arrays)
