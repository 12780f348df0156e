"""Amodal completion: filling in what another subject hides of one that has no body model to carry it through."""

from dataclasses import replace
from functools import lru_cache

import cv2
import numpy as np

from flex4d.avatar.perception.silhouette import signed_distance
from flex4d.media.pictures import alpha_box, crop, grown, premultiplied, resize, straight
from flex4d.views import Track, Views
from flex4d.views.occlusion import is_partly_hidden

_MATCH_SIDE = 64  # cells along the subject, when two frames are aligned
_SEARCH = 0.6  # of the subject's length, by which it may be off the place that its path gives
_TRAVEL_COST = 0.3  # of the subject's energy for each length that it is off, as whatever is hidden costs nothing
_BRIDGE = 0.12  # of the subject's length: the radius of the closing that spans what no frame shows
_KEPT_PICTURES = 4


def completed(views: Views, centres: np.ndarray) -> Views:
    """The views with the hidden parts copied from the nearest frame that shows the whole subject."""
    return replace(views, tracks={label: _completed(track, centres) for label, track in views.tracks.items()})


def _completed(track: Track, centres: np.ndarray) -> Track:
    frames = range(len(track.cameras))
    if all(track.hidden(frame) is None for frame in frames):
        return track

    def is_whole(frame: int, picture: np.ndarray) -> bool:
        return alpha_box(picture) is not None and not is_partly_hidden(picture, track.hidden(frame))

    with track.mapped(is_whole, frames) as results:
        donors = np.flatnonzero(list(results))
    places = np.array([camera.project(centre) for camera, centre in zip(track.cameras, centres, strict=True)])
    magnifications = np.array([camera.fx for camera in track.cameras]) / places[:, 2].clip(0.1)

    @lru_cache(_KEPT_PICTURES)
    def read(frame: int) -> np.ndarray:
        picture = track.read(frame)
        hidden = track.hidden(frame)
        if hidden is None or frame in donors:
            return picture
        if not len(donors):
            return _bridged(picture, hidden)
        donor = int(donors[np.abs(donors - frame).argmin()])
        scale = magnifications[frame] / magnifications[donor]
        to_frame = np.c_[scale * np.eye(2), places[frame, :2] - scale * places[donor, :2]]
        return _patched(picture, hidden, premultiplied(track.read(donor)), to_frame)

    return replace(track, read=read)


def _patched(picture: np.ndarray, hidden: np.ndarray, donor: np.ndarray, to_frame: np.ndarray) -> np.ndarray:
    """`donor` is premultiplied, and the affine map [2, 3] lays it roughly over the picture."""
    pixels = premultiplied(picture)
    size = pixels.shape[1::-1]
    if alpha_box(picture):
        to_frame = to_frame + np.c_[np.zeros((2, 2)), _shift(pixels, hidden, cv2.warpAffine(donor, to_frame, size))]
    patch = cv2.warpAffine(donor, to_frame, size)
    is_taken = hidden & (patch[..., 3] > pixels[..., 3])
    pixels[is_taken] = patch[is_taken]
    return straight(pixels)


def _shift(pixels: np.ndarray, hidden: np.ndarray, donor: np.ndarray) -> np.ndarray:
    """Pixels (2,) by which to move the donor, for the least squared difference over what is not hidden."""
    box = alpha_box(donor)
    if box is None:
        return np.zeros(2)
    length = max(box[2:])
    cell = max(length / _MATCH_SIDE, 1)
    reach = round(_SEARCH * length / cell)
    size = np.ceil(np.divide(box[2:], cell)).astype(int)

    def cells(image: np.ndarray, margin: int) -> np.ndarray:
        to_grid = np.c_[np.eye(2), margin * cell - np.array(box[:2])]
        width, height = (size + 2 * margin).tolist()
        window = cv2.warpAffine(image, to_grid, (round(width * cell), round(height * cell)))
        return resize(window, width, height).astype(np.float32) / 255

    template = cells(donor, 0)
    is_known = 1 - cells(255 * hidden.astype(np.uint8), reach)
    overlap = cv2.matchTemplate(cells(pixels, reach) * is_known[..., None], template, cv2.TM_CCORR)
    energy = np.square(template).sum(2)
    costs = (cv2.matchTemplate(is_known, energy, cv2.TM_CCORR) - 2 * overlap) / energy.sum()
    shifts = cell * (np.indices(costs.shape)[::-1].reshape(2, -1).T - reach)
    return shifts[(costs.ravel() + _TRAVEL_COST * np.linalg.norm(shifts, axis=1) / length).argmin()]


def _bridged(picture: np.ndarray, hidden: np.ndarray) -> np.ndarray:
    """Narrow hidden gaps in the matte, filled with the colours beside them."""
    box = alpha_box(picture)
    if box is None:
        return picture
    radius = _BRIDGE * max(box[2:])
    box = grown(box, round(2 * radius), *picture.shape[1::-1])
    bridged = picture.copy()
    window = crop(bridged, box)
    is_closed = signed_distance(signed_distance(window[..., 3] > 127) < radius) < -radius
    is_filled = is_closed & crop(hidden, box)
    blurred = cv2.blur(premultiplied(window).astype(np.float32), (2 * round(radius) + 3,) * 2)[is_filled]
    window[is_filled] = (255 * blurred / blurred[:, 3:].clip(1e-3)).round().clip(0, 255)
    return bridged
