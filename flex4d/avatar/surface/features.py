"""Corners on a subject, followed through one camera's frames."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import cv2
import numpy as np

from flex4d.avatar.perception.silhouette import Silhouette, sample
from flex4d.avatar.surface.balloon import Balloon
from flex4d.avatar.surface.photo import Photo
from flex4d.cameras import Camera
from flex4d.media.flow import optical_flow

_SIDE = 192  # pixels along the subject while it is tracked
_CANVAS = 256  # pixels
_CELLS = 48  # along the silhouette, for the balloon
_MAX_CORNERS = 150
_SPACING = 6  # pixels between corners
_MIN_CORNERNESS = 1e-4  # the smaller eigenvalue of the structure tensor, as OpenCV scales it
_MARGIN = 4  # pixels inside the outline, which does not move with the surface
_PATCH = 9  # pixels
_MAX_ROUND_TRIP = 0.7  # pixels
_MAX_PATCH_ERROR = 16  # levels
_MIN_MOTION = 0.025  # of the subject's length, by which its corners must have shifted for a frame to be observed
_MIN_KEPT = 0.7  # a frame that keeps a smaller share of the corners is observed too


@dataclass(frozen=True)
class Frame:
    """Places and lengths are on the plane at depth 1 before the camera."""

    index: int
    photo: Photo
    centroid: np.ndarray  # (2,)
    length: float

    @classmethod
    def of(cls, index: int, picture: np.ndarray, camera: Camera) -> Frame | None:
        silhouette = Silhouette.of(picture, camera, _CELLS)
        if not silhouette or not silhouette.mask.any():
            return None
        moments = cv2.moments(silhouette.alpha)
        centroid = _on_plane(np.array([moments["m10"], moments["m01"]]) / moments["m00"] + 0.5, silhouette.camera)
        length = max(silhouette.alpha.shape) / silhouette.camera.fx
        return cls(index, Photo.of(picture, camera, silhouette, _CANVAS), centroid, length)

    def canvas(self, length: float) -> tuple[np.ndarray, Camera]:
        """The picture about its centroid, with `length` spanning a fixed number of pixels."""
        focal = _SIDE / length
        cx, cy = _CANVAS / 2 - focal * self.centroid
        camera = Camera(np.eye(4), focal, focal, cx, cy, _CANVAS, _CANVAS)
        to_canvas = camera.K @ np.linalg.inv(self.photo.camera.K)
        to_canvas[:2, 2] += (to_canvas.diagonal()[:2] - 1) / 2  # OpenCV's pixel centres are whole numbers
        return cv2.warpAffine(self.photo.pixels, to_canvas[:2], (_CANVAS, _CANVAS)), camera

    def heights(self, places: np.ndarray) -> np.ndarray:
        """How far the balloon's front is from its middle at places (N, 2): negative, as a share of the depth."""
        silhouette = self.photo.silhouette
        balloon = Balloon.of(silhouette)
        assert balloon
        return -sample(balloon.halves, _in_pixels(places, silhouette.camera)) / silhouette.camera.fx


@dataclass(frozen=True)
class Observation:
    frame: int
    ids: np.ndarray  # (N,) rising; a corner keeps its number from frame to frame
    places: np.ndarray  # (N, 3): on the plane at depth 1, then the balloon's height there
    centroid: np.ndarray
    length: float


def observations(frames: Iterable[Frame]) -> Iterator[Observation]:
    """Of the first frame, the last, and each in which the corners have shifted enough since the one before."""
    ids, places = np.zeros(0, int), np.zeros((0, 2))
    count = 0
    reference = None
    for frame, is_last in _with_last(frames):
        if reference:
            found, is_kept = followed(places, reference, frame)
            shifts = np.linalg.norm(found - frame.centroid - (places - reference.centroid), axis=1)[is_kept]
            is_tracked = is_kept.sum() > _MIN_KEPT * len(places)
            if is_tracked and not is_last and np.quantile(shifts, 0.75) < _MIN_MOTION * frame.length:
                continue
            ids, places = ids[is_kept], found[is_kept]
        fresh = _corners(frame, places)
        ids, places = np.r_[ids, count + np.arange(len(fresh))], np.r_[places, fresh]
        count += len(fresh)
        reference = frame
        yield Observation(frame.index, ids, np.c_[places, frame.heights(places)], frame.centroid, frame.length)


def _with_last[T](items: Iterable[T]) -> Iterator[tuple[T, bool]]:
    held: list[T] = []
    for item in items:
        if held:
            yield held.pop(), False
        held.append(item)
    if held:
        yield held.pop(), True


def _on_plane(pixels: np.ndarray, camera: Camera) -> np.ndarray:
    return (pixels - (camera.cx, camera.cy)) / (camera.fx, camera.fy)


def _in_pixels(places: np.ndarray, camera: Camera) -> np.ndarray:
    return places * (camera.fx, camera.fy) + (camera.cx, camera.cy)


def _interior(canvas: np.ndarray) -> np.ndarray:
    disc = cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (2 * _MARGIN + 1,) * 2)
    return cv2.erode((canvas[..., 3] > 127).astype(np.uint8), disc, borderValue=0)


def _corners(frame: Frame, taken: np.ndarray) -> np.ndarray:
    """Places (N, 2) of the strongest corners that are clear of those `taken`."""
    canvas, camera = frame.canvas(frame.length)
    is_free = _interior(canvas)
    for x, y in _in_pixels(taken, camera).astype(int).tolist():
        cv2.circle(is_free, (x, y), _SPACING, 0, -1)
    strength = np.max([cv2.cornerMinEigenVal(channel, 5) for channel in cv2.split(canvas)[:3]], 0)
    is_peak = strength == cv2.dilate(strength, np.ones((_SPACING + 1,) * 2, np.uint8))
    rows, columns = np.nonzero(is_peak & (strength > _MIN_CORNERNESS) & (is_free > 0))
    best = np.argsort(-strength[rows, columns])[: _MAX_CORNERS - len(taken)]
    return _on_plane(np.c_[columns, rows][best] + 0.5, camera)


def followed(places: np.ndarray, source: Frame, target: Frame) -> tuple[np.ndarray, np.ndarray]:
    """Where places (N, 2) have gone, and whether each was found: by dense flow, then each by its own patch."""
    if not len(places):
        return places, np.zeros(0, bool)
    (before, camera_before), (after, camera_after) = source.canvas(source.length), target.canvas(source.length)
    starts = _in_pixels(places, camera_before)
    flow = sample(optical_flow(*(cv2.cvtColor(canvas, cv2.COLOR_RGBA2GRAY) for canvas in (before, after))), starts)
    ends, errors = _matched(before, after, starts, starts + flow)
    returns, _ = _matched(after, before, ends, ends - flow)
    is_found = (np.linalg.norm(returns - starts, axis=1) < _MAX_ROUND_TRIP) & (errors < _MAX_PATCH_ERROR)
    return _on_plane(ends, camera_after), is_found & (sample(_interior(after), ends) > 0)


def _matched(
    source: np.ndarray, target: np.ndarray, starts: np.ndarray, guesses: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Lucas–Kanade in colour: pixels (N, 2), and each patch's mean error in levels."""
    ends, status, errors = cv2.calcOpticalFlowPyrLK(
        *(cv2.cvtColor(canvas, cv2.COLOR_RGBA2RGB) for canvas in (source, target)),
        (starts - 0.5).astype(np.float32),
        (guesses - 0.5).astype(np.float32),
        winSize=(_PATCH, _PATCH),
        maxLevel=1,
        flags=cv2.OPTFLOW_USE_INITIAL_FLOW,
        minEigThreshold=1e-5,
    )
    return ends + 0.5, np.where(status[:, 0], errors[:, 0], np.inf)
