"""Finding the same subjects in every calibrated camera: their detections must point to one place."""

from collections.abc import Collection, Mapping, Sequence
from itertools import combinations, product
from typing import NamedTuple

import numpy as np

from flex4d.cameras import Camera
from flex4d.cameras.camera import nearest_to_rays
from flex4d.errors import InputError
from flex4d.matting.candidates import LIVING, Candidates, prominence
from flex4d.matting.choose import later_frames, search
from flex4d.matting.detect import Detection
from flex4d.matting.tracker import Anchor

_MAX_CANDIDATES = 4  # detections for each camera
_MAX_REPROJECTION_ERROR = 0.25  # share of a detection's longer side
_MAX_PAIRED_CAMERAS = 6  # whose detections are triangulated in pairs
_MAX_STEP = 1.0  # metres that a subject may move between two frames that are tried


class _Match(NamedTuple):
    position: np.ndarray
    detections: dict[str, Detection]


def in_every_camera(candidates: Candidates, leads: Sequence[Anchor], *, any_kind: bool) -> list[dict[str, Anchor]]:
    """Each subject's anchors, from those in the first camera. One of several may have none where it is hidden.

    With `any_kind`, a lone subject need not be of its lead's kind.
    """
    first, *others = labels = candidates.views.labels
    if not others:
        return [{first: lead} for lead in leads]
    if len(leads) == 1:
        (lead,) = leads
        kind = None if any_kind else lead.kind
        (anchors,) = _of_one_kind(candidates, leads, [kind] if kind else {*LIVING, lead.kind or "person"})
        return [{label: anchors.get(label) or search(candidates, label, kind)[0] for label in labels}]
    found: dict[int, dict[str, Anchor]] = {}
    for kind in dict.fromkeys(lead.kind for lead in leads):
        indices = [index for index, lead in enumerate(leads) if lead.kind == kind]
        if kind is None:
            raise InputError(
                "A --subject pixel is on nothing that the detector knows, so the other cameras cannot be searched for "
                "it. Point at a person, an animal, a ball or a racket, or choose one camera with --refs."
            )
        found.update(zip(indices, _of_one_kind(candidates, [leads[i] for i in indices], [kind]), strict=True))
    return [found[index] for index in range(len(leads))]


def _of_one_kind(candidates: Candidates, leads: Sequence[Anchor], kinds: Collection[str]) -> list[dict[str, Anchor]]:
    views = candidates.views
    first = views.labels[0]

    def matches(frame: int, required: Sequence[Detection | None]) -> list[_Match | None]:
        """One for each of `required`, which holds the first camera's detection if that is settled."""
        cameras = {label: views.camera(label, frame) for label in views.labels}
        count = _MAX_CANDIDATES + len(leads) - 1
        seen = {label: candidates(label, frame, kinds)[:count] for label in cameras}
        found: list[_Match | None] = [None] * len(required)
        for index in sorted(range(len(required)), key=lambda index: required[index] is None):
            own = required[index]
            match = _associate(seen | {first: [own]}, cameras, first) if own else _associate(seen, cameras, None)
            taken = [own, *(match.detections.values() if match else ())]
            seen = {label: [d for d in seen[label] if not any(d is t for t in taken)] for label in seen}
            found[index] = match
        return found

    frame = min(lead.frame for lead in leads)
    anchors: list[dict[str, Anchor]] = []
    positions = {}
    pointed = [lead.detection if lead.point else None for lead in leads]
    for index, (lead, match) in enumerate(zip(leads, matches(frame, pointed), strict=True)):
        if match and (lead.detection or not lead.point):
            positions[index] = match.position
            anchors.append({label: Anchor(frame, detection) for label, detection in match.detections.items()})
        else:
            anchors.append({})
        if lead.point or not anchors[-1]:
            anchors[-1][first] = lead
    for later in later_frames(frame, len(views), views.fps):
        if all(len(anchors[index]) == len(views.labels) for index in positions):
            break
        found = [match for match in matches(later, [None] * len(leads)) if match]
        steps = [(np.linalg.norm(m.position - p), i, j) for i, p in positions.items() for j, m in enumerate(found)]
        while steps and min(steps)[0] < _MAX_STEP:
            _, index, nearest = min(steps)
            positions[index] = found[nearest].position
            anchors[index] = {label: Anchor(later, d) for label, d in found[nearest].detections.items()} | anchors[
                index
            ]
            steps = [step for step in steps if step[1] != index and step[2] != nearest]
    return anchors


def _associate(
    seen: Mapping[str, list[Detection]], cameras: Mapping[str, Camera], required: str | None
) -> _Match | None:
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
    matches = [_Match(point, inliers(point)) for point in points if point is not None]
    return max(
        (match for match in matches if len(match.detections) > 1 and required in (None, *match.detections)),
        key=lambda match: sum(prominence(d, cameras[label]) for label, d in match.detections.items()),
        default=None,
    )
