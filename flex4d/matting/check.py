"""check.jpg, the one picture by which a user judges a matte, and the summary's notes on its doubtful frames."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import numpy as np

from flex4d.matting.camera import PlacedSubject
from flex4d.matting.check_doubts import Doubt, find_doubts
from flex4d.matting.check_picture import write_sheet
from flex4d.media.pictures import spread_frames
from flex4d.storage.records import CHECK_FILE
from flex4d.views import Views
from flex4d.views.views import nearest_frames

_SPREAD_FRAMES = 4
_DOUBTFUL_FRAMES = 8  # that are drawn
_NAMED_SPELLS = 4  # of each fault, in the summary


def write_check(footage: Views, subjects: Sequence[PlacedSubject], folder: Path) -> list[str]:
    """Draw the first camera's mattes into the folder's check.jpg. Returns notes that `footage` does not have yet.

    `footage` is what was matted. Each subject's views read its matted pictures.
    """
    label = footage.labels[:1]
    footage = footage.select(label)
    subjects = [subject._replace(views=replace(subject.views, subjects=()).select(label)) for subject in subjects]
    times = np.add(footage.times, footage.origin.start)
    doubts = find_doubts(footage, subjects)
    spells = _spells(doubts)
    frames = spread_frames(len(footage), _SPREAD_FRAMES)
    fitted = np.unique(np.concatenate([subject.frames for subject in subjects]))
    if len(fitted):
        frames = fitted[nearest_frames(fitted, frames)].tolist()
    frames += [spells[index][0].frame for index in spread_frames(len(spells), _DOUBTFUL_FRAMES)]
    write_sheet(folder / CHECK_FILE, footage, subjects, sorted(set(frames)), doubts)
    notes = _notes(spells, times, len(subjects))
    if notes and not footage.has_alpha:
        first = spells[0][0]
        x, y = first.pixel
        notes.append(
            "Mend a matte with --add X,Y@SECONDS or --remove X,Y@SECONDS, such as "
            f"--{'add' if first.is_missing else 'remove'} {x},{y}@{times[first.frame]:.2f}."
        )
    return [note for note in notes if note not in footage.origin.notes]


def _spells(doubts: Sequence[Doubt]) -> list[list[Doubt]]:
    """Runs of consecutive frames in which one subject has one fault, in order of time."""
    ordered = sorted(doubts, key=lambda doubt: (doubt.subject, doubt.fault, doubt.frame))
    runs = groupby(enumerate(ordered), lambda pair: (pair[1].subject, pair[1].fault, pair[1].frame - pair[0]))
    return sorted(([doubt for _, doubt in run] for _, run in runs), key=lambda spell: spell[0].frame)


def _notes(spells: Sequence[Sequence[Doubt]], times: np.ndarray, subject_count: int) -> list[str]:
    spans: dict[tuple[int, str], list[str]] = {}
    for first, *rest in spells:
        span = f"{times[first.frame]:.2f}" + (f" to {times[rest[-1].frame]:.2f}" if rest else "")
        spans.setdefault((first.subject, first.fault), []).append(f"{span} s")
    notes = []
    for (subject, fault), found in spans.items():
        whose = f" for subject {subject + 1}" if subject_count > 1 else ""
        more = f" and {len(found) - _NAMED_SPELLS} more" if len(found) > _NAMED_SPELLS else ""
        notes.append(f"Doubtful{whose} at {', '.join(found[:_NAMED_SPELLS])}{more}: {fault}. See {CHECK_FILE}.")
    return notes
