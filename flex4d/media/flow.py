"""Optical flow between two pictures."""

import cv2
import numpy as np

_MIN_SIDE = 32  # DIS needs room for its patches on every level of its pyramid


def optical_flow(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """float32 [height, width, 2]: how far each pixel of one grey uint8 picture moves to reach the other."""
    solver = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    solver.setFinestScale(1)
    return _solve(solver, source, target)


def outline_flow(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Like `optical_flow`, at full resolution and unsmoothed, so that the backdrop holds a limb back less."""
    solver = cv2.DISOpticalFlow_create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    solver.setFinestScale(0)
    solver.setVariationalRefinementIterations(0)
    return _solve(solver, source, target)


def _solve(solver: cv2.DISOpticalFlow, source: np.ndarray, target: np.ndarray) -> np.ndarray:
    height, width = source.shape
    pad = (0, max(_MIN_SIDE - height, 0)), (0, max(_MIN_SIDE - width, 0))
    return solver.calc(np.pad(source, pad), np.pad(target, pad), None)[:height, :width]


def warp(values: np.ndarray, flow: np.ndarray) -> np.ndarray:
    """Backward warping: values on the flow's target, brought back to the pixels of its source."""
    rows, columns = np.indices(flow.shape[:2], np.float32)
    return cv2.remap(
        values, columns + flow[..., 0], rows + flow[..., 1], cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
