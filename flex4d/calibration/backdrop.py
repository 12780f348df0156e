"""What a plain video's backdrop tells of its camera: whether it holds still, turns and zooms, or travels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from flex4d.calibration.corners import Corners, reduced, track_corners
from flex4d.calibration.cuts import refuse_cuts
from flex4d.calibration.focal import Focal, best_focal, fused
from flex4d.calibration.panorama import Panorama, fit_panorama, follow_rays
from flex4d.calibration.structure import Structure, find_structure
from flex4d.calibration.vanishing import Vanishing, find_vanishing
from flex4d.media.pictures import spread_frames
from flex4d.runtime.progress import Progress, track
from flex4d.runtime.threads import mapped, prefetched
from flex4d.views import Views
from flex4d.views.views import nearest_frames

# As shares of the longer side, by which corners miss where a camera in one place would put them:
_TRAVEL_PARALLAX = 0.018  # a tenth of them, for the camera to be solved as one that travels...
_MOST_PARALLAX = 0.02  # ...and half of them, for it to be unsolved if that fails...
_ZOOM_PARALLAX = 0.008  # ...unless a zoom brings them this close, which a step forwards would not
_LEAST_INLIERS = 0.2  # share of a frame's lasting corners that a travelling camera's solution must explain
_LEAST_SOLVED = 0.3  # share of the frames, likewise
_LEAST_TURN = 3  # degrees, from which a turn says something of the focal length
_EDGE_FRAMES = 5  # whose straight edges are read, if the camera moves
_EDGE_FOCAL_SIGMA = 0.04  # at best, as lenses bend edges and rooms are not quite square
_SOLVING = "Solving the camera"


@dataclass(frozen=True)
class CameraPath:
    """For each frame, in the axes of any one camera and in units of its own."""

    focals: np.ndarray
    """[frames], as shares of the longer side."""
    rotations: np.ndarray
    """[frames, 3, 3] from the camera's axes."""
    positions: np.ndarray
    """[frames, 3]. NaN where the backdrop does not tell."""
    focal_sigma: float
    moves: bool = False
    """It is known to travel, or to swing too fast to follow."""
    points: np.ndarray | None = None
    """[N, 3] of the backdrop, if the camera travels."""
    vanishing: Sequence[tuple[int, Vanishing]] = ()
    """Of some frames."""

    @classmethod
    def unseen(cls, frames: int, focal: Focal) -> CameraPath:
        """For a subject that came cut out."""
        rotations = np.tile(np.eye(3), (frames, 1, 1))
        return cls(np.full(frames, focal.length), rotations, np.full((frames, 3), np.nan), focal.sigma)


class Backdrop:
    def __init__(self, footage: Views, progress: Progress) -> None:
        """Track it, and refuse a cut. Frames that --fps left out are read too."""
        (self._chosen,) = footage.tracks.values()
        self._progress = progress
        times = np.add(footage.times, footage.origin.start)
        source, source_times = self._chosen, times
        if self._chosen.whole:
            source, source_times = self._chosen.whole, np.array(footage.source_times)
        frames = nearest_frames(source_times, times)
        span = range(frames[0], frames[-1] + 1)
        with source.mapped(lambda _, picture: reduced(_grey(picture)), span) as greys:
            shown = zip(track(span, "Tracking the backdrop", progress), greys, strict=True)
            self._corners, changes = track_corners(grey for _, grey in shown)
        refuse_cuts(changes, source_times[span].tolist())
        self._is_broken = any(change.is_break for change in changes)
        self._frames: list[int] = (frames - frames[0]).tolist()

    def solve(self, subjects: Callable[[int], np.ndarray], prior: Focal, scratch: Path) -> CameraPath:
        """`subjects` gives a frame's mask of all that has been matted."""
        self._progress(_SOLVING, 0, 0)
        corners = self._without(subjects)
        panorama = fit_panorama(corners, prior.length)
        # If most corners never stir, the others are on something that passes a tripod.
        is_fixed = not (panorama.turn or np.ptp(panorama.zooms))
        seems_to_travel = panorama.parallax(0.5 if is_fixed else 0.9) > _TRAVEL_PARALLAX
        zooms = panorama.zooms[self._frames]
        count = _EDGE_FRAMES if seems_to_travel or panorama.turn > _LEAST_TURN else 1

        def read_edges(frame: int) -> tuple[int, Vanishing | None]:
            expected = prior._replace(length=prior.length * (1 if seems_to_travel else zooms[frame]))
            return frame, find_vanishing(_grey(self._chosen.read(frame)), subjects(frame), expected)

        vanishing = [(frame, own) for frame, own in mapped(read_edges, spread_frames(len(zooms), count)) if own]
        path = None
        if seems_to_travel:
            focal = _with_edges(prior, vanishing, np.ones_like(zooms))
            structure = find_structure(corners, self._frames, focal, scratch)
            path = structure and self._travelling(corners, structure)
        path = path or self._in_place(corners, panorama, _with_edges(prior, vanishing, zooms))
        self._progress(_SOLVING, 1, 1)
        return replace(path, vanishing=vanishing)

    def _without(self, subjects: Callable[[int], np.ndarray]) -> Corners:
        """Each corner ends with the last matted frame in which it is still clear of the subjects."""
        corners = self._corners
        ends = np.full(corners.count, len(corners))
        is_matted = np.zeros(corners.count, bool)

        def covered(index: int) -> np.ndarray:
            return corners.covered(self._frames[index], subjects(index))

        with prefetched(covered, range(len(self._frames)), self._chosen.threads) as found:
            for before, frame, ids in zip([-1, *self._frames], self._frames, found, strict=False):
                ends[ids] = np.minimum(ends[ids], np.where(is_matted[ids], before + 1, 0))
                is_matted[corners.ids[frame]] = True
        return corners.before(ends)

    def _in_place(self, corners: Corners, panorama: Panorama, focal: Focal) -> CameraPath:
        moves = self._is_broken or (
            panorama.parallax(0.5) > _ZOOM_PARALLAX
            and follow_rays(corners, focal.length, may_zoom=False).parallax(0.5) > _MOST_PARALLAX
        )
        may_zoom = bool(np.ptp(panorama.zooms)) and not moves
        if panorama.turn > _LEAST_TURN and not moves:
            keys = corners.select(corners.key_frames())
            focal = best_focal(lambda length: follow_rays(keys, length, may_zoom=may_zoom).error, focal)
        if panorama.turn or moves or may_zoom:
            panorama = follow_rays(corners, focal.length, may_zoom=may_zoom)
        positions = np.zeros((len(self._frames), 3))
        positions[moves | ~panorama.is_seen[self._frames]] = np.nan
        zooms, rotations = panorama.zooms[self._frames], panorama.rotations[self._frames]
        return CameraPath(focal.length * zooms, rotations, positions, focal.sigma, moves)

    def _travelling(self, corners: Corners, structure: Structure) -> CameraPath | None:
        """None if too little is explained, as when a crowd moves past a camera that does not."""
        solved = np.flatnonzero(structure.inliers > 0)
        if len(solved) < _LEAST_SOLVED * len(self._frames) or np.median(structure.inliers[solved]) < _LEAST_INLIERS:
            return None
        rotations = structure.rotations
        if len(solved) < len(rotations):  # the others turn from the nearest solved frame as far corners suggest
            turns = follow_rays(corners, structure.focal.length, may_zoom=False).rotations[self._frames]
            nearest = solved[nearest_frames(solved, np.arange(len(turns)))]
            rotations = rotations[nearest] @ turns[nearest].mT @ turns
        focals = np.full(len(rotations), structure.focal.length)
        return CameraPath(focals, rotations, structure.positions, structure.focal.sigma, True, structure.points)


def _grey(picture: np.ndarray) -> np.ndarray:
    return cv2.cvtColor(picture, cv2.COLOR_RGBA2GRAY)


def _with_edges(prior: Focal, vanishing: Sequence[tuple[int, Vanishing]], zooms: np.ndarray) -> Focal:
    """The first frame's focal length. Frames that disagree about it make it less sure."""
    found = [own.focal._replace(length=own.focal.length / zooms[frame]) for frame, own in vanishing]
    found = [focal for focal in found if np.isfinite(focal.sigma)]
    if not found:
        return prior
    lengths, sigmas = np.transpose(found)
    length = float(np.quantile(lengths, 0.5, weights=1 / sigmas, method="inverted_cdf"))
    scatter = np.average(np.abs(np.log(lengths / length)), weights=1 / sigmas)
    return fused([prior, Focal(length, float(np.linalg.norm([fused(found).sigma, scatter, _EDGE_FOCAL_SIGMA])))])
