"""Lens distortion: OpenCV's two models, as nerfstudio and instant-ngp record them."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Literal, Self

import cv2
import numpy as np
from pydantic import BaseModel, ConfigDict, model_validator

from flex4d.cameras.camera import Camera

_PERSPECTIVE_MODELS = ("OPENCV", "PINHOLE", "SIMPLE_PINHOLE", "RADIAL", "SIMPLE_RADIAL", "PERSPECTIVE")
_LENS_KEY = re.compile(
    r"[kpsb]\d|s[xy]1|xi|skew|tau_?[xy]|ftheta_p\d|latlong|equirectangular|orthographic|(is_)?fisheye"
    r"|dist|dist(ortions?)?_?(co|param|model).*|.*distortions?|camera_(model|type)|lens_model",
    re.IGNORECASE,
)
_NERFSTUDIO_ORDER = ("k1", "k2", "k3", "k4", "p1", "p2")


@dataclass(frozen=True)
class Distortion:
    coefficients: tuple[float, ...] = ()
    """In OpenCV's order: k1 k2 p1 p2 [k3 ...], or k1 k2 k3 k4 for a fisheye."""
    is_fisheye: bool = False

    def __bool__(self) -> bool:
        return self.is_fisheye or any(self.coefficients)  # a fisheye without coefficients is equidistant

    def maps(self, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
        """For `cv2.remap`: where each pixel of the pinhole camera lies in the filmed picture."""
        matrix = camera.K - [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]  # OpenCV's pixel centres are whole numbers
        make = cv2.fisheye.initUndistortRectifyMap if self.is_fisheye else cv2.initUndistortRectifyMap
        size = camera.width, camera.height
        return make(matrix, np.array(self.coefficients, float), np.eye(3), matrix, size, cv2.CV_16SC2)


def check_lens_keys(fields: Mapping[Any, Any], handled: Collection[str] = ()) -> None:
    """Raise ValueError if a key that is not `handled` describes anything but a pinhole."""
    for key, value in fields.items():
        if key not in handled and _LENS_KEY.fullmatch(str(key)) and not _is_neutral(value):
            raise ValueError(f'"{key}" describes a lens that flex4d does not read here; undistort the pictures first')


def _is_neutral(value: object) -> bool:
    if isinstance(value, list):
        return all(map(_is_neutral, value))
    return not value or str(value).upper() in _PERSPECTIVE_MODELS or bool(re.fullmatch(r"-?[0.]+|false", str(value)))


class DistortionRecord(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    camera_model: Literal["OPENCV", "OPENCV_FISHEYE", "PINHOLE", "SIMPLE_PINHOLE", "RADIAL", "SIMPLE_RADIAL"] = "OPENCV"
    is_fisheye: bool | None = None
    """instant-ngp's way to say OPENCV_FISHEYE."""
    k1: float = 0
    k2: float = 0
    k3: float = 0
    k4: float = 0
    p1: float = 0
    p2: float = 0
    distortion_params: tuple[float, float, float, float, float, float] | None = None
    """nerfstudio's list, which it prefers to the single keys."""

    @model_validator(mode="after")
    def _check_model(self) -> Self:
        if self.camera_model == "OPENCV_FISHEYE" and self.is_fisheye is False:
            raise ValueError("camera_model is OPENCV_FISHEYE, but is_fisheye is false")
        *_, k4, p1, p2 = self._coefficients
        if self.distortion.is_fisheye and (p1 or p2):
            raise ValueError("OpenCV's fisheye model has k1 to k4, but no p1 or p2")
        if k4 and not self.distortion.is_fisheye:  # OpenCV divides by this term, and nerfstudio multiplies
            raise ValueError("k4 is read only for a fisheye; set camera_model to OPENCV_FISHEYE, or undistort first")
        return self

    @property
    def _coefficients(self) -> tuple[float, ...]:
        return self.distortion_params or tuple(getattr(self, key) for key in _NERFSTUDIO_ORDER)

    @property
    def distortion(self) -> Distortion:
        k1, k2, k3, k4, p1, p2 = self._coefficients
        if self.is_fisheye or self.camera_model == "OPENCV_FISHEYE":
            return Distortion((k1, k2, k3, k4), is_fisheye=True)
        return Distortion((k1, k2, p1, p2, k3))
