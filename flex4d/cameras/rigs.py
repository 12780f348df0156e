"""Rigs: rings of cameras that follow the subject, and explicit cameras that stand still."""

from collections import Counter
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from pydantic import BaseModel, ConfigDict, Field, model_validator

from flex4d.cameras.camera import Camera, focal_length, orbit_camera
from flex4d.cameras.keys import check_keys
from flex4d.cameras.records import CameraRecord, Side
from flex4d.cameras.units import length_unit
from flex4d.errors import InputError
from flex4d.settings import MAX_CAMERAS
from flex4d.storage.files import read_json

_PACKAGE = Path(__file__).parent.parent
_SHIPPED = _PACKAGE / "rigs" if (_PACKAGE / "rigs").is_dir() else _PACKAGE.parent / "rigs"  # a wheel, or a checkout


class _RigModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _name_near_misses(cls, data: Any) -> Any:
        if isinstance(data, dict):
            check_keys(data, tuple(cls.model_fields))
        return data


class Ring(_RigModel):
    count: int = Field(ge=1, le=MAX_CAMERAS)
    pitch: float = Field(default=0, ge=-90, le=90, description="degrees above the subject's centre")
    radius: float | None = Field(default=None, gt=0, le=1000, description="metres; by default the subject just fits")
    fov: float = Field(default=42.075, ge=1, le=150, description="degrees; the default is a focal length of 1.3 × size")
    offset: float = Field(default=0, ge=-360, le=360, description="azimuth of the first camera, in degrees")


class RigCamera(CameraRecord, _RigModel):
    """A pinhole camera that stands still."""


class Rig(_RigModel):
    description: str = ""
    size: Side = 512
    rings: list[Ring] = Field(default_factory=list)
    cameras: list[RigCamera] = Field(default_factory=list)

    @model_validator(mode="after")
    def _check(self) -> Self:
        count = sum(ring.count for ring in self.rings) + len(self.cameras)
        if not 1 <= count <= MAX_CAMERAS:
            raise ValueError(f"rings and cameras must come to between 1 and {MAX_CAMERAS} cameras, not {count}")
        label, uses = Counter(label.casefold() for label in self.labels).most_common(1)[0]
        if uses > 1:
            raise ValueError(f"camera_label {label!r} is used {uses} times")
        if self.cameras and length_unit([record.camera() for record in self.cameras]) == "millimetres":
            raise ValueError("the cameras' positions look like millimetres, and a rig file is in metres")
        return self

    @property
    def labels(self) -> list[str]:
        given = [None] * sum(ring.count for ring in self.rings) + [record.camera_label for record in self.cameras]
        return [label or f"{index:02d}" for index, label in enumerate(given)]

    def place(self, centre: ArrayLike = (0, 0, 0.9), reach: float = 1.05, front: float = 0) -> dict[str, Camera]:
        """The cameras for a subject that lies within `reach` metres of `centre`, with azimuth 0 turned to `front`.

        Ring cameras are numbered by azimuth, then in the order of their rings.
        """
        slots = [
            ((ring.offset + 360 * step / ring.count) % 360, ring) for ring in self.rings for step in range(ring.count)
        ]
        cameras = [
            orbit_camera(
                front + azimuth,
                ring.pitch,
                ring.radius or reach / np.sin(np.radians(ring.fov) / 2),
                centre,
                width=self.size,
                focal=focal_length(ring.fov, self.size),
            )
            for azimuth, ring in sorted(slots, key=lambda slot: round(slot[0], 6))
        ]
        return dict(zip(self.labels, cameras + [record.camera() for record in self.cameras], strict=True))


def rig_names() -> list[str]:
    return sorted((path.stem for path in _SHIPPED.glob("*.json")), key=lambda name: (name[:4], len(name), name))


def load_rig(name_or_file: str | Path) -> Rig:
    """A shipped rig by its name, or a rig file."""
    if isinstance(name_or_file, str) and name_or_file in rig_names():
        return read_json(_SHIPPED / f"{name_or_file}.json", Rig)
    if not Path(name_or_file).is_file():
        names = ", ".join(rig_names())
        raise InputError(f"There is no rig {str(name_or_file)!r}. Give a rig file, a views folder or one of {names}.")
    return read_json(Path(name_or_file), Rig)
