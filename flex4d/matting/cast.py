"""The cast of a clip: its subjects, the look-alikes that are tracked beside them, and who was left out."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import islice

from flex4d.matting.associate import in_every_camera
from flex4d.matting.candidates import Candidates
from flex4d.matting.choose import choose_subjects, nearby_anchors, without
from flex4d.matting.follow import Clip
from flex4d.matting.lookalikes import lookalikes, move_as_one
from flex4d.matting.tracker import Anchor, clearest
from flex4d.settings import HEIGHTS, MAX_SUBJECTS, PROPS

_MAX_LOOKALIKES = 2  # in one camera: each can take as long to track as a subject
_MAX_NAMED = 3  # who were left out; more are a crowd
_PLURALS = {"person": "people", "sheep": "sheep"}


@dataclass(frozen=True)
class Cast:
    kinds: list[str | None]
    """Of the subjects, the main one first."""
    anchors: dict[str, dict[int, Anchor]]
    """For each camera, by the subject's index. Higher numbers are look-alikes."""
    notes: list[str]


def find_cast(
    candidates: Candidates, clips: Mapping[str, Clip], asked: Sequence[str], added: Sequence[Anchor], tries: int
) -> Cast:
    """`asked` holds the values of `--subject`, and `added` the pixels of `--add`. Each anchor `tries` some frames."""
    first = candidates.views.labels[0]
    named = [subject for subject in asked if subject != "all"]
    leads = choose_subjects(candidates, first, asked, clips[first].segmenter)
    leads, reflections = _without_reflections(leads, len(named), candidates, first, clips[first])
    subjects = in_every_camera(candidates, leads, any_kind=not any(subject in HEIGHTS for subject in named))
    kinds = [next((anchor.kind for anchor in anchors.values() if anchor.kind), None) for anchors in subjects]
    notes = []
    anchors = {}
    for label, clip in clips.items():
        own = {index: anchors[label] for index, anchors in enumerate(subjects) if label in anchors}
        for index, anchor in own.items():
            if kinds.count(kinds[index]) == 1:  # those of one kind stay in one frame, where they are told apart
                nearby = islice(nearby_anchors(anchor, candidates, label), tries)
                own[index] = clearest(nearby, clip.track, clip.segmenter)
        rivals = _lookalikes(list(own.values()), candidates, label, clip)
        anchors[label] = own | dict(enumerate(rivals[:_MAX_LOOKALIKES], len(subjects)))
    for index, found in enumerate(subjects):
        if missing := [label for label in clips if label not in found]:
            notes.append(f"Subject {index + 1} was not found, and so is transparent, in camera {', '.join(missing)}.")
    named += [str(kind) for kind in kinds[len(named) :]]
    if reflections:
        option = _options([*named, *(str(anchor.kind) for anchor in reflections)])
        notes.append(
            f"Left out as a reflection: {_listed(Counter(a.kind for a in reflections))}. If not, use {option}."
        )
    props = [
        Anchor(a.frame, d) for a in added for d in candidates(first, a.frame, PROPS) if a.point and d.holds(a.point)
    ]
    notes += _left_out(candidates, first, [*leads, *reflections, *props], named, is_all="all" in asked)
    return Cast(kinds, anchors, notes)


def _lookalikes(subjects: Sequence[Anchor], candidates: Candidates, label: str, clip: Clip) -> list[Anchor]:
    found: list[Anchor] = []
    for anchor in subjects:
        if all(other.frame == anchor.frame for other in subjects if other.kind == anchor.kind):
            found += lookalikes(clip, anchor, without(candidates(label, anchor.frame), [*subjects, *found]))
    return [replace(anchor, is_lookalike=True) for anchor in found]


def _without_reflections(
    leads: Sequence[Anchor], named: int, candidates: Candidates, label: str, clip: Clip
) -> tuple[list[Anchor], list[Anchor]]:
    """The subjects and their reflections. The first `named` were asked for, and are subjects whatever they do."""
    subjects: list[Anchor] = []
    reflections: list[Anchor] = []
    for index, lead in enumerate(leads):
        if lead.detection and lead.detection in [anchor.detection for anchor in (*subjects, *reflections)]:
            continue
        others = without(candidates(label, lead.frame), [lead, *subjects, *leads[index + 1 : named], *reflections])
        images = [lead, *(other for other in lookalikes(clip, lead, others) if move_as_one(clip, lead, other))]
        # Light from a reflection has come further, so it is the smaller, however central it is.
        real = (
            lead if lead.point else max(images, key=lambda anchor: anchor.detection.size[1] if anchor.detection else 0)
        )
        subjects.append(real)
        reflections += [anchor for anchor in images if anchor is not real]
    return subjects, reflections


def _left_out(
    candidates: Candidates, label: str, cast: Sequence[Anchor], named: Sequence[str], *, is_all: bool
) -> list[str]:
    """A note on the most that any frame shows, of those that the detector has seen already."""
    seen = (candidates.sure(label, frame) for frame in candidates.frames_seen(label))
    others = [detection.kind for detection in max((without(found, cast) for found in seen), key=len)]
    if not others:
        return []
    if len(others) <= _MAX_NAMED and len(named) + len(others) <= MAX_SUBJECTS:
        fix = f"Included by {_options([*named, *others])}"
    elif is_all:
        fix = "Add --subject X,Y for any of them"
    else:
        fix = "Those nearby are included by --subject all"
    return [f"Left out: {_listed(Counter(others))}. {fix}."]


def _options(subjects: Sequence[str]) -> str:
    return " ".join(f"--subject {subject.replace(' ', '')}" for subject in subjects)


def _listed(counts: Mapping[str | None, int]) -> str:
    """As in "2 people, a dog and an elephant"."""
    *rest, last = (
        f"{count} {_PLURALS.get(str(kind), f'{kind}s')}"
        if count > 1
        else f"{'an' if kind == 'elephant' else 'a'} {kind}"
        for kind, count in counts.items()
    )
    return f"{', '.join(rest)} and {last}" if rest else last
