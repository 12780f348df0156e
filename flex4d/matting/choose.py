"""Deciding who the subject is, and in which frame to point it out to the segmenter."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import combinations, product

import numpy as np

from flex4d.cameras import Camera
from flex4d.cameras.camera import nearest_to_rays
from flex4d.errors import InputError
from flex4d.matting.detect import Detection, Detector, box_iou
from flex4d.settings import HEIGHTS, MatteSettings
from flex4d.views import Track, Views

Candidates = Callable[[str, int], list[Detection]]
_ANCHOR_SPACING = 0.4  # seconds between the anchors that are tried
_MAX_LATER_ANCHORS = 3
_SAME_SUBJECT_IOU = 0.3  # between its boxes at neighbouring anchors
_MAX_CANDIDATES = 4  # detections for each camera
_NEARLY_BEST = 0.6  # share of the greatest prominence
_MAX_REPROJECTION_ERROR = 0.25  # share of a detection's longer side
_MAX_PAIRED_CAMERAS = 6  # whose detections are triangulated in pairs
_SEARCH_SAMPLES = (3, 9, 17)  # frames in each ever finer pass over the clip


@dataclass(frozen=True)
class Anchor:
    """Where one camera sees the subject: a detection, a pixel on it, or both."""

    frame: int
    detection: Detection | None
    point: tuple[float, float] | None = None


def choose_subject(views: Views, settings: MatteSettings, detector: Detector) -> dict[str, Anchor]:
    """The subject of the stated kind, or at the stated pixel of the first camera's first frame, or the main one."""
    first = views.labels[0]
    kind = settings.kind
    point = settings.point

    @cache
    def candidates(label: str, frame: int) -> list[Detection]:
        """Most prominent first."""
        found = [d for d in detector(views.picture(label, frame)) if d.kind in ([kind] if kind else HEIGHTS)]
        return sorted(found, key=lambda d: -_prominence(d, views.camera(label, frame)))

    if point:
        around = [d for d in candidates(first, 0) if (np.abs(point - d.middle) <= d.size / 2).all()]
        lead = Anchor(0, min(around, key=lambda d: d.size.prod(), default=None), point)
    else:
        lead = _search(views, first, candidates, kind)
    if len(views.labels) == 1:
        return {first: lead}
    seen = {label: candidates(label, lead.frame)[:_MAX_CANDIDATES] for label in views.labels}
    if point:
        seen[first] = [lead.detection] if lead.detection else []
    agreed = _associate(seen, {label: views.camera(label, lead.frame) for label in seen}, first if point else None)
    anchors = {label: Anchor(lead.frame, found) for label, found in agreed.items()} | ({first: lead} if point else {})
    return {label: anchors.get(label) or _search(views, label, candidates, kind) for label in views.labels}


def nearby_anchors(anchor: Anchor, track: Track, fps: float, detector: Detector) -> Iterator[Anchor]:
    """The anchor, then the same subject a little later, for as long as nobody could be confused with it."""
    yield anchor
    step = max(round(_ANCHOR_SPACING * fps), 1)
    before = anchor.detection
    for frame in range(anchor.frame + step, len(track.cameras), step)[:_MAX_LATER_ANCHORS]:
        if before is None:
            return
        found = detector(track.read(frame))
        same = [d for d in found if d.kind == before.kind and box_iou(d.corners, before.corners) > _SAME_SUBJECT_IOU]
        if len(same) != 1:
            return
        before = same[0]
        yield Anchor(frame, before)


def _prominence(detection: Detection, camera: Camera) -> float:
    """Large, central and sure; half as much if the picture's side cuts it."""
    frame = np.array([camera.width, camera.height])
    off_centre = np.linalg.norm(detection.middle / frame - 0.5)
    is_cut = detection.corners[0] < 0.01 * camera.width or detection.corners[2] > 0.99 * camera.width
    size = np.sqrt((detection.size / frame).prod())
    return float(detection.score * size * (1 - off_centre) * (0.5 if is_cut else 1))


def _search(views: Views, label: str, candidates: Candidates, kind: str | None) -> Anchor:
    """The earliest sampled frame with a nearly best candidate, so that a passer-by near the lens does not win."""
    for samples in _SEARCH_SAMPLES:
        frames = np.unique(np.linspace(0, len(views) - 1, samples).round().astype(int)).tolist()
        best = {frame: found[0] for frame in frames if (found := candidates(label, frame))}
        weights = {frame: _prominence(detection, views.camera(label, frame)) for frame, detection in best.items()}
        if best:
            frame = next(frame for frame, weight in weights.items() if weight >= _NEARLY_BEST * max(weights.values()))
            return Anchor(frame, best[frame])
    where = f" in camera {label}" if len(views.labels) > 1 else " in the clip"
    raise InputError(
        f"No {kind or 'person or animal'} was found{where}. Point at the subject with --subject X,Y, or give a --mask."
    )


def _associate(
    seen: dict[str, list[Detection]], cameras: dict[str, Camera], required: str | None
) -> dict[str, Detection]:
    """One detection for each camera, all of the same subject: the 3D point with the most prominent inliers."""

    def inliers(point: np.ndarray) -> dict[str, Detection]:
        found = {}
        for label, detections in seen.items():
            *pixel, depth = cameras[label].project(point)
            errors = [np.linalg.norm(pixel - d.middle) / d.size.max() for d in detections]
            if depth > 0 and errors and min(errors) < _MAX_REPROJECTION_ERROR:
                found[label] = detections[int(np.argmin(errors))]
        return found

    def triangulate(labels: Sequence[str], pair: Sequence[Detection]) -> np.ndarray | None:
        origins = np.array([cameras[label].position for label in labels])
        on_rays = np.array([cameras[label].unproject(d.middle, 1) for label, d in zip(labels, pair, strict=True)])
        return nearest_to_rays(origins, on_rays - origins)

    paired = list(seen)[:: -(-len(seen) // _MAX_PAIRED_CAMERAS)]
    points = [
        triangulate(two, pair) for two in combinations(paired, 2) for pair in product(*(seen[label] for label in two))
    ]
    groups = [inliers(point) for point in points if point is not None]
    groups = [group for group in groups if required is None or required in group]
    return max(groups, key=lambda group: sum(_prominence(d, cameras[label]) for label, d in group.items()), default={})
