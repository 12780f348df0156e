"""The eval stage."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any, Literal

import numpy as np

from flex4d.errors import InputError
from flex4d.evaluation.metrics import METRICS, Perceptual, score_picture
from flex4d.runtime.extras import require_extra
from flex4d.runtime.progress import Progress, silent, track
from flex4d.runtime.threads import write_behind
from flex4d.views import Source, Views, open_views
from flex4d.views.views import nearest_frames

Scores = dict[str, float | None]
"""The mean of each metric over pictures; None where it was not computed."""
LpipsChoice = Literal["auto", "all", "none"]

_PLOT_ENDINGS = (".png", ".svg", ".pdf")
_CPU_SAMPLE = 8  # pictures; LPIPS takes a CPU a hundred times as long as all else
_TIME_TOLERANCE = 2e-3  # seconds


@dataclass(frozen=True)
class Evaluation:
    mean: Scores
    views: dict[str, Scores]
    frames: list[Scores]
    pictures: int
    lpips_pictures: int
    notes: list[str]

    def as_json(self) -> dict[str, Any]:
        """The means at the top level, and the rest beside them."""
        return self.mean | {name: value for name, value in vars(self).items() if name != "mean"}


def evaluate(
    guess: Source,
    truth: Source,
    *,
    skip: Collection[str] = (),
    start: float | None = None,
    end: float | None = None,
    fps: float | None = None,
    lpips: LpipsChoice = "auto",
    plot: str | Path | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> Evaluation:
    """Score `guess` on the cameras of `truth` but those in `skip`, and on its frames from `start` to `end` at `fps`.

    References that were copied in beside generated cameras are left out too.
    With `lpips="auto"`, a GPU computes LPIPS on every picture and a CPU on a sample.
    """
    if plot:
        require_extra("plot")
    guess = open_views(guess)
    truth = open_views(truth, start=start, end=end, fps=fps)
    if lpips not in ("auto", "all", "none"):
        raise InputError(f"lpips must be auto, all or none, not {lpips!r}.")
    if plot:
        _check_plot(Path(plot), guess, truth)
    references = [label for label in _references(guess) if label in truth.tracks and label not in skip]
    labels = _labels(guess, truth, skip, references)
    frames, notes = _matching_frames(guess, truth)
    if references:
        notes.append(f"Left out the reference cameras, which were copied and not generated: {', '.join(references)}.")
    pairs = list(product(range(len(truth)), range(len(labels))))
    network, chosen = _perceptual(lpips, device, len(pairs), notes)
    table = np.full((len(truth), len(labels), len(METRICS)), np.nan)

    def score(frame: int, view: int, perceptual: Perceptual | None) -> None:
        label = labels[view]
        scores = score_picture(guess.picture(label, frames[frame]), truth.picture(label, frame), perceptual)
        table[frame, view] = [scores.get(name, np.nan) for name in METRICS]

    with write_behind(1 if _has_video(guess, truth) else None) as submit:
        for index, pair in enumerate(track(pairs, "Score", progress)):
            submit(score, *pair, network if index in chosen else None)
    pictures = _count_scored(table, "psnr")
    lpips_pictures = _count_scored(table, "lpips")
    if not pictures:
        raise InputError("The true views show no subject. Check their masks.")
    if pictures < len(pairs):
        notes.append(f"{len(pairs) - pictures} true pictures show no subject, and were left out.")
    mean = _means(table)
    if lpips_pictures < pictures:  # a sample says nothing about one view or frame
        table[..., [METRICS.index("lpips"), METRICS.index("lpips_fg")]] = np.nan
    views = {label: _means(table[:, view]) for view, label in enumerate(labels) if np.isfinite(table[:, view]).any()}
    if plot:
        from flex4d.evaluation.plot import write_plot

        write_plot(Path(plot), views)
    return Evaluation(mean, views, [_means(row) for row in table], pictures, lpips_pictures, notes)


def _has_video(*inputs: Views) -> bool:
    """Threads that overtake each other in one video would make it seek."""
    return any(len(camera.files) < len(views) for views in inputs for camera in views.tracks.values())


def _check_plot(path: Path, *inputs: Views) -> None:
    if path.suffix.lower() not in _PLOT_ENDINGS:
        raise InputError(f"Cannot draw a plot as {path}. End its name with {', '.join(_PLOT_ENDINGS)}.")
    files = (file for views in inputs for camera in views.tracks.values() for file in camera.files)
    if path.exists() and any(map(path.samefile, files)):
        raise InputError(f"{path} is one of the pictures being scored. Choose another --plot.")


def _references(guess: Views) -> list[str]:
    """The filmed cameras among generated ones. Where none is marked generated, as in a render, none is a copy."""
    filmed = [label for label, camera in guess.tracks.items() if camera.real]
    return filmed if len(filmed) < len(guess.tracks) else []


def _labels(guess: Views, truth: Views, skip: Collection[str], references: Collection[str]) -> list[str]:
    truth.select(list(skip))  # refuses a camera that is not there
    labels = [label for label in truth.labels if label not in skip]
    if not labels:
        raise InputError("--skip leaves no camera to score. Skip fewer.")
    labels = [label for label in labels if label not in references]
    if not labels:
        raise InputError("Only the guess's own references are left to score. Give a truth that has other cameras.")
    if missing := [label for label in labels if label not in guess.tracks]:
        raise InputError(f"The guess lacks camera {missing[0]}. Make it with `--rig TRUTH`, or --skip that camera.")
    if not any(truth.tracks[label].has_alpha for label in labels):
        raise InputError("The true views have no alpha or masks to crop by. Run `flex4d matte` on them first.")
    return labels


def _matching_frames(guess: Views, truth: Views) -> tuple[Sequence[int], list[str]]:
    """The guess's frame for each true frame: the one of the same time if all have one, or else of the same number."""
    guess_times, true_times = (np.add(views.times, views.origin.start) for views in (guess, truth))
    nearest = nearest_frames(guess_times, true_times)
    if np.abs(guess_times[nearest] - true_times).max() < _TIME_TOLERANCE:
        return nearest.tolist(), []
    if len(guess) < len(truth):
        raise InputError(
            f"The guess has {len(guess)} frames and the truth {len(truth)}. Choose the same ones from the truth with "
            "--start, --end and --fps."
        )
    return range(len(truth)), ["The two have different times, so frames were paired by their numbers."]


def _perceptual(
    choice: LpipsChoice, device: str | None, count: int, notes: list[str]
) -> tuple[Perceptual | None, Collection[int]]:
    """The LPIPS network, and which of the pictures it sees."""
    if choice == "none":
        return None, ()
    from flex4d.evaluation.perceptual import Lpips
    from flex4d.runtime.devices import pick_device

    lpips_device = pick_device(device)
    try:
        network = Lpips(lpips_device)
    except InputError as error:
        notes.append(f"LPIPS was not computed. {error}")
        return None, ()
    if choice == "all" or lpips_device.type == "cuda" or count <= _CPU_SAMPLE:
        return network, range(count)
    notes.append(f"LPIPS is an estimate from {_CPU_SAMPLE} of the {count} pictures. --lpips all scores each one.")
    return network, set(np.random.default_rng(0).choice(count, _CPU_SAMPLE, replace=False).tolist())


def _count_scored(table: np.ndarray, metric: str) -> int:
    return int(np.isfinite(table[..., METRICS.index(metric)]).sum())


def _means(table: np.ndarray) -> Scores:
    known = (column[np.isfinite(column)] for column in table.reshape(-1, len(METRICS)).T)
    return {name: float(values.mean()) if len(values) else None for name, values in zip(METRICS, known, strict=True)}
