"""Finding the frames in which a matte is probably wrong. Only a few numbers are kept of each frame."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import cv2
import numpy as np

from flex4d.matting.camera import PlacedSubject
from flex4d.media.pictures import alpha_box, crop, resize, spread_frames
from flex4d.runtime.threads import prefetched
from flex4d.views import Views
from flex4d.views.bars import inside_bars
from flex4d.views.motion import sample

JUMP = "the matte jumps"
LOST = "the subject is lost"
MISFIT = "the skeleton lies off the matte"

_MASK_SIDE = 96  # cells along the subject
_SEARCH = 20  # cells by which a fault may have moved the centroid
_TRAVEL_COST = 0.01  # of the overlap for each cell, so that of two like shifts the shorter wins
_NEIGHBOURS = 5  # steps on each side of one, which tell how much the subject is moving
_MOTION_FACTOR = 2.0  # times the neighbours' change, up to which motion explains a step's
_SUSPECT_JUMP = 0.04  # of the subject's area, beyond what motion explains: doubtful if the video did not change there
_CERTAIN_JUMP = 0.35  # likewise, whatever the video did
_PROBES = 32  # points of a change at which the video is compared
_SAME_COLOUR = 12  # levels
_OUTLINE_SLACK = 2  # cells by which an outline may move unnoticed
_PASSING_AREA = 0.6  # of its usual area, below which a subject at an edge or at another subject is going out of sight
_JOINT_SLACK = 0.06  # of the skeleton's length in the picture, by which a joint may miss the mattes
_STRAY_JOINTS = 3  # that must miss them


class Doubt(NamedTuple):
    subject: int
    frame: int
    fault: str
    pixel: tuple[int, int]
    """Where the fault is."""
    is_missing: bool
    """The matte lacks something there, rather than having too much."""


class _Mask(NamedTuple):
    """A matte's box, shrunk."""

    cells: np.ndarray  # (H, W) uint8 alpha
    low: np.ndarray  # (2,) pixels
    high: np.ndarray

    @classmethod
    def of(cls, picture: np.ndarray) -> _Mask | None:
        box = alpha_box(picture)
        if box is None:
            return None
        size = np.maximum(np.multiply(box[2:], min(_MASK_SIDE / max(box[2:]), 1)).round(), 1).astype(int)
        cells = resize(cv2.extractChannel(crop(picture, box), 3), *size.tolist())
        return cls(cells, np.array(box[:2]), np.add(box[:2], box[2:]))

    @property
    def cell_size(self) -> np.ndarray:
        return (self.high - self.low) / self.cells.shape[::-1]

    @property
    def area(self) -> float:
        return float(self.cells.sum() / 255 * self.cell_size.prod())

    @property
    def centroid(self) -> np.ndarray:
        moments = cv2.moments(self.cells)
        return self.low + self.cell_size * (np.array([moments["m10"], moments["m01"]]) / max(moments["m00"], 1) + 0.5)

    def on_grid(self, corner: np.ndarray, cell: float, size: np.ndarray) -> np.ndarray:
        """uint8 0 or 1, in square cells of `cell` pixels that start at `corner`."""
        scale = self.cell_size / cell
        to_grid = np.c_[np.diag(scale), (self.low - corner) / cell + (scale - 1) / 2]
        return (cv2.warpAffine(self.cells, to_grid, size.tolist()) > 127).astype(np.uint8)

    def distances(self, pixels: np.ndarray) -> np.ndarray:
        """(N,) pixels from each of the points (N, 2) to the matte."""
        inside = self.low + (np.argwhere(self.cells > 0)[:, ::-1] + 0.5) * self.cell_size
        return np.linalg.norm(pixels[:, None] - inside, axis=2).min(1, initial=np.inf)


class _Step(NamedTuple):
    """How a matte differs from that of the frame before, once the subject's travel is taken out."""

    changed: float
    """Half of the pixels that only one of the two has, as a part that moves counts twice."""
    is_gain: bool
    """The largest change is one that the later frame has."""
    probes: np.ndarray
    """(2, N, 2) pixels well within that change, the deepest first, in the earlier frame and in the later."""


class _Sample(NamedTuple):
    """One subject in one frame."""

    area: float = 0
    centroid: np.ndarray = np.zeros(2)
    is_at_edge: bool = False
    """Of the picture, or of another subject."""
    step: _Step | None = None


def find_doubts(footage: Views, subjects: Sequence[PlacedSubject]) -> list[Doubt]:
    """All the views have one camera."""
    tracks = [track for subject in subjects for track in inside_bars(subject.views).tracks.values()]
    views = subjects[0].views
    size = np.array([tracks[0].cameras[0].width, tracks[0].cameras[0].height])
    fits = [dict(zip(subject.frames.tolist(), subject.joints, strict=True)) for subject in subjects]
    samples: list[list[_Sample]] = [[] for _ in subjects]
    doubts = []
    before: Sequence[_Mask | None] = [None] * len(subjects)

    def read(frame: int) -> list[_Mask | None]:
        return [_Mask.of(track.read(frame)) for track in tracks]

    with prefetched(read, range(len(views)), views.threads) as frames:
        for frame, masks in enumerate(frames):
            shown = [mask for mask in masks if mask]
            for index, mask in enumerate(masks):
                samples[index].append(_sample(mask, before[index], shown, size) if mask else _Sample())
                if mask and frame in fits[index]:
                    joints = tracks[index].cameras[frame].project(fits[index][frame])
                    if (stray := _stray_joint(joints, shown, size)) is not None:
                        doubts.append(Doubt(index, frame, MISFIT, _rounded(stray), True))
            before = masks
    filmed = inside_bars(replace(footage, origin=views.origin))
    for index, own in enumerate(samples):
        doubts += _matte_doubts(index, own, filmed)
    return [doubt._replace(pixel=_rounded(np.add(doubt.pixel, views.origin.bars))) for doubt in doubts]


def _rounded(pixel: np.ndarray) -> tuple[int, int]:
    return round(pixel[0]), round(pixel[1])


def _sample(mask: _Mask, before: _Mask | None, shown: Sequence[_Mask], size: np.ndarray) -> _Sample:
    others = [other for other in shown if other is not mask]
    meets_other = any((other.low <= mask.high).all() and (mask.low <= other.high).all() for other in others)
    meets_frame = bool((mask.low <= 1).any() or (mask.high >= size - 1).any())
    return _Sample(mask.area, mask.centroid, meets_other or meets_frame, _step(before, mask) if before else None)


def _step(before: _Mask, after: _Mask) -> _Step:
    """The subject travelled by the shift that makes the two overlap most."""
    shift = after.centroid - before.centroid
    low = np.minimum(before.low + shift, after.low)
    span = np.maximum(before.high + shift, after.high) - low
    cell = max(span.max() / _MASK_SIDE, 1)
    size = np.ceil(span / cell).astype(int) + 2 * _SEARCH
    corner = low - _SEARCH * cell
    new = after.on_grid(corner, cell, size)
    template = before.on_grid(low - shift, cell, size - 2 * _SEARCH)
    overlaps = cv2.matchTemplate(new, template, cv2.TM_CCORR) / max(int(template.sum()), 1)
    shifts = shift + cell * (np.indices(overlaps.shape)[::-1].reshape(2, -1).T - _SEARCH)
    shift = shifts[(overlaps.ravel() - _TRAVEL_COST * np.linalg.norm(shifts, axis=1) / cell).argmax()]
    old = before.on_grid(corner - shift, cell, size)
    slack = np.ones((2 * _OUTLINE_SLACK + 1,) * 2, np.uint8)
    changes = [own & ~cv2.dilate(other, slack) for own, other in ((old, new), (new, old))]
    depths = np.stack([cv2.distanceTransform(change, cv2.DIST_L2, 3) for change in changes])
    is_gain = bool(depths[1].max() > depths[0].max())
    depth = depths[int(is_gain)]
    core = np.argwhere(depth >= depth.max() / 2)
    core = core[np.argsort(-depth[*core.T], kind="stable")[spread_frames(len(core), _PROBES)]]
    probes = corner + cell * (core[:, ::-1] + 0.5)
    return _Step(float(np.count_nonzero(depths) * cell**2 / 2), is_gain, np.array([probes - shift, probes], np.float32))


def _stray_joint(joints: np.ndarray, masks: Sequence[_Mask], size: np.ndarray) -> np.ndarray | None:
    """The pixel of the joint (J, 3) that is farthest from all the mattes, if several miss them within the picture."""
    pixels = joints[(joints[:, 2] > 0) & (joints[:, :2] >= 0).all(1) & (joints[:, :2] < size).all(1), :2]
    distances = np.min([mask.distances(pixels) for mask in masks], 0)
    strays = distances > _JOINT_SLACK * np.ptp(joints[:, :2], axis=0).max()
    return pixels[distances.argmax()] if strays.sum() >= _STRAY_JOINTS else None


def _matte_doubts(subject: int, samples: Sequence[_Sample], footage: Views) -> Iterator[Doubt]:
    areas = np.array([each.area for each in samples])
    seen = np.flatnonzero(areas)
    if not len(seen):
        return
    is_passing = np.array([each.is_at_edge for each in samples]) & (areas < _PASSING_AREA * np.median(areas[seen]))
    for frame in np.flatnonzero(areas == 0).tolist():
        place = int(np.searchsorted(seen, frame))
        ends = seen[max(place - 1, 0) : place + 1]
        if not is_passing[ends].all():
            yield Doubt(subject, frame, LOST, _rounded(samples[ends[0]].centroid), True)

    steps = [each.step for each in samples[1:]]
    scales = np.maximum(np.maximum(areas[1:], areas[:-1]), np.median(areas[seen]))
    changed = np.array([step.changed if step else np.nan for step in steps]) / scales
    grown = np.where(np.isnan(changed), np.nan, np.abs(np.diff(areas)) / scales)
    periods = np.diff(footage.times)
    excess = np.maximum(_unexplained(grown, periods), _unexplained(changed, periods))
    jumps = {}
    for earlier, step in enumerate(steps):
        if not step or excess[earlier] < _SUSPECT_JUMP or is_passing[earlier : earlier + 2].any():
            continue
        if excess[earlier] > _CERTAIN_JUMP or _looks_the_same(footage, earlier, step):
            # Of the two frames, the wrong one is the less like the rest of the clip.
            is_later = bool(np.abs(areas[earlier : earlier + 2] - np.median(areas[seen])).argmax())
            frame = earlier + is_later
            pixel = _rounded(step.probes[int(is_later), 0])
            jumps[frame] = Doubt(subject, frame, JUMP, pixel, step.is_gain != is_later)
    yield from jumps.values()


def _looks_the_same(footage: Views, earlier: int, step: _Step) -> bool:
    """Whether what only one of two mattes has shows in both frames: in its place, or moved along with the subject."""
    (track,) = footage.tracks.values()
    pictures = track.read(earlier), track.read(earlier + 1)
    having = int(step.is_gain)
    colours = sample(pictures[having], step.probes[having])[:, :3].astype(int)
    others = np.array([sample(pictures[1 - having], probes) for probes in step.probes])
    is_blank = ~others.any(2)  # footage that came cut out may hold nothing there
    return bool((((np.abs(others[..., :3] - colours).max(2) < _SAME_COLOUR) & ~is_blank).mean(1) > 0.5).any())


def _unexplained(changes: np.ndarray, periods: np.ndarray) -> np.ndarray:
    """How far each step's change exceeds what the steps before it, or those after it, lead one to expect."""
    rates = changes / periods
    excess = np.zeros(len(changes))
    for index in np.flatnonzero(np.isfinite(changes)).tolist():
        sides = rates[max(index - _NEIGHBOURS, 0) : index], rates[index + 1 : index + 1 + _NEIGHBOURS]
        known = [side[np.isfinite(side)] for side in sides]
        # With only a step or two, the median could be the other half of the same jump.
        usual = [np.median(side) for side in known if len(side) > _NEIGHBOURS // 2]
        excess[index] = changes[index] - _MOTION_FACTOR * max(usual, default=np.inf) * periods[index]
    return excess
