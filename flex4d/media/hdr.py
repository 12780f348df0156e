"""Tone-mapping HLG and PQ video to ordinary pictures, by ITU-R BT.2100 and BT.2408."""

from functools import cache

import cv2
import numpy as np

PQ, HLG = 16, 18  # transfer characteristics, as H.273 numbers them
_WHITE_NITS = 203
_KNEE = 0.75  # light below this share of white is left as it is; brighter light is rolled off
_LUMINANCE = np.array([[0.2627, 0.6780, 0.0593]], np.float32)
_BT2020_TO_BT709 = np.array([[1.6605, -0.5876, -0.0728], [-0.1246, 1.1329, -0.0083], [-0.0182, -0.1006, 1.1187]])


@cache
def _light(transfer: int) -> np.ndarray:
    """Linear light for each 16-bit code: nits for PQ, and a share of the scene's peak for HLG."""
    signal = np.linspace(0, 1, 65536)
    if transfer == PQ:
        power = signal ** (1 / 78.84375)
        light = 10_000 * (np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)) ** (1 / 0.1593017578125)
    else:
        light = np.where(signal <= 0.5, signal**2 / 3, (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12)
    return light.astype(np.float32)


def tone_map(rgb: np.ndarray, transfer: int) -> np.ndarray:
    """BT.2020 uint16 [height, width, 3] as BT.709 uint8."""
    light = _light(transfer)[rgb]
    if transfer == HLG:  # as a 1,000-nit display shows it
        light *= 1000 * cv2.pow(cv2.transform(light, _LUMINANCE), 0.2)[..., None]
    light = np.maximum(cv2.transform(light, _BT2020_TO_BT709 / _WHITE_NITS), 0)
    excess = np.maximum(light - _KNEE, 0)
    light += excess / (1 + excess / (1 - _KNEE)) - excess
    return cv2.convertScaleAbs(cv2.pow(light, 1 / 2.4), alpha=255)
