"""Deciding who the subjects are in one camera, and in which frame to point each out to the segmenter."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np

from flex4d.errors import InputError
from flex4d.matting.candidates import LIVING, Candidates, prominence
from flex4d.matting.detect import Detection, box_iou
from flex4d.matting.logits import NEAR_LOGIT
from flex4d.matting.segment import Segmenter
from flex4d.matting.tracker import Anchor, start
from flex4d.media.pictures import spread_frames
from flex4d.settings import HEIGHTS, MAX_SUBJECTS, PROPS, parse_pixel

_ANCHOR_SPACING = 0.4  # seconds between the anchors that are tried
_MAX_LATER_ANCHORS = 3
_SAME_SUBJECT_IOU = 0.3  # between its boxes at neighbouring anchors
_NEARLY_BEST = 0.6  # share of the greatest prominence
_SEARCH_SAMPLES = (3, 9, 17)  # frames in each ever finer pass over the clip
_CENSUS_SAMPLES = 5  # frames in which "all" are counted
_MAX_DISTANCE = 3  # × the main subject's, going by size, for someone to be among "all"


def choose_subjects(candidates: Candidates, label: str, asked: Sequence[str], segmenter: Segmenter) -> list[Anchor]:
    """One for each kind or pixel in `asked`, in order, and then the rest of "all". With none, the main subject."""
    named = [subject for subject in asked if subject != "all"]
    chosen = _named(candidates, label, named, segmenter) if named else search(candidates, label, None)
    if "all" not in asked:
        return chosen
    rest = _census(candidates, label, chosen[0]) - Counter(anchor.kind for anchor in chosen)
    named = [*(named or [str(chosen[0].kind)]), *map(str, rest.elements())]
    return _named(candidates, label, named[:MAX_SUBJECTS], segmenter)


def _named(candidates: Candidates, label: str, named: Sequence[str], segmenter: Segmenter) -> list[Anchor]:
    pointed: dict[int, Anchor] = {}
    for index, subject in enumerate(named):
        if point := parse_pixel(subject):
            taken = [anchor.detection for anchor in pointed.values()]
            free = [d for d in candidates(label, 0) if d not in taken]
            pointed[index] = Anchor(0, _at(point, free, candidates.views.picture(label, 0), segmenter), point)
    found = {
        kind: iter(search(candidates, label, kind, count, [a for a in pointed.values() if a.kind == kind]))
        for kind, count in Counter(subject for subject in named if subject in HEIGHTS).items()
    }
    return [pointed[index] if index in pointed else next(found[subject]) for index, subject in enumerate(named)]


def _at(
    point: tuple[float, float], detections: Sequence[Detection], picture: np.ndarray, segmenter: Segmenter
) -> Detection | None:
    """The smallest detection whose outline holds the pixel, or else the one that comes close."""
    around = [d for d in detections if d.holds(point)]
    logits = {}
    for detection in sorted(around, key=lambda d: d.size.prod()):
        logits[detection] = start(picture, 0, Anchor(0, detection), segmenter).logit_at(point)
        if logits[detection] > 0:
            return detection
    return max((d for d in logits if logits[d] > NEAR_LOGIT), key=logits.__getitem__, default=None)


def search(
    candidates: Candidates, label: str, kind: str | None, count: int = 1, besides: Sequence[Anchor] = ()
) -> list[Anchor]:
    """The `count` most prominent of a kind, or of any that lives, in one frame.

    It is the earliest sampled frame where they are nearly at their best and apart, so that a passer-by near the lens
    does not win.
    """
    views = candidates.views
    most = 0
    for samples in _SEARCH_SAMPLES:
        groups = {}
        weights = {}
        for frame in spread_frames(len(views), samples):
            found = candidates(label, frame, [kind] if kind else LIVING)
            most = max(most, len(found))
            if len(found) >= count + len(besides):
                groups[frame] = group = without(found, besides)[:count]
                overlap = max((box_iou(a.corners, b.corners) for a, b in combinations(group, 2)), default=0)
                weights[frame] = (1 - overlap) * np.mean([prominence(d, views.camera(label, frame)) for d in group])
        if groups:
            frame = next(frame for frame, weight in weights.items() if weight >= _NEARLY_BEST * max(weights.values()))
            return [Anchor(frame, detection) for detection in groups[frame]]
    where = f"in camera {label}" if len(views.labels) > 1 else "in the clip"
    if most:
        raise InputError(
            f"--subject asks for {count + len(besides)} of the kind {kind}, and at most {most} showed at once {where}. "
            "Ask for fewer, or point at each with --subject X,Y."
        )
    raise InputError(
        f"No {kind or 'person or animal'} was found {where}. Point at the subject with --subject X,Y, or give a --mask."
    )


def without(detections: Sequence[Detection], anchors: Sequence[Anchor]) -> list[Detection]:
    """The detections less one for each anchor: the nearest of its kind, as the anchor may be in another frame."""
    rest = list(detections)
    for own in (anchor.detection for anchor in anchors if anchor.detection):
        if same := [d for d in rest if d.kind == own.kind]:
            rest.remove(same[np.linalg.norm([np.subtract(d.corners, own.corners) for d in same], axis=1).argmin()])
    return rest


def _census(candidates: Candidates, label: str, main: Anchor) -> Counter[str | None]:
    """How many of each kind take part, in two sampled frames: not far behind the main one, or props near someone."""

    def scale(detection: Detection) -> float:
        return detection.size.max() / HEIGHTS[detection.kind]

    def takes_part(detection: Detection, living: Sequence[Detection]) -> bool:
        if detection.kind in PROPS:
            return any(np.linalg.norm(detection.middle - d.middle) < d.size.max() for d in living)
        return main.detection is None or _MAX_DISTANCE * scale(detection) >= scale(main.detection)

    counts = []
    for frame in spread_frames(len(candidates.views), _CENSUS_SAMPLES):
        sure = candidates.sure(label, frame)
        living = [d for d in sure if d.kind in LIVING and takes_part(d, ())]
        counts.append(Counter(d.kind for d in sure if takes_part(d, living)))
    return Counter({kind: min(sorted(count[kind] for count in counts)[-2:]) for kind in HEIGHTS})


def later_frames(frame: int, length: int, fps: float) -> range:
    """Those to try when an anchor's own frame will not do."""
    step = max(round(_ANCHOR_SPACING * fps), 1)
    return range(frame + step, length, step)[:_MAX_LATER_ANCHORS]


def nearby_anchors(anchor: Anchor, candidates: Candidates, label: str) -> Iterator[Anchor]:
    """The anchor, then the same subject a little later, for as long as nobody could be confused with it."""
    yield anchor
    before = anchor.detection
    for frame in later_frames(anchor.frame, len(candidates.views), candidates.views.fps):
        if before is None:
            return
        found = candidates(label, frame, [before.kind])
        same = [d for d in found if box_iou(d.corners, before.corners) > _SAME_SUBJECT_IOU]
        if len(same) != 1:
            return
        before = same[0]
        yield Anchor(frame, before)
