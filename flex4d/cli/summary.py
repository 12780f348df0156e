"""What a run wrote, and what to do next."""

import json
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from flex4d.cli.display import notices, progress_bars, say
from flex4d.runtime import distributed
from flex4d.runtime.progress import Progress, silent

if TYPE_CHECKING:
    from flex4d.splats.actor import Actor
    from flex4d.views import Origin, Views

_GENERATORS = {"proxy": "the proxy generator, not the paper's model", "diffusion": "the diffusion generator"}


class Report:
    """Made before a run, so that it can tell what the run did to its output."""

    def __init__(self, out: Path) -> None:
        from flex4d.storage.records import folder_status

        self._out = out
        self._before = folder_status(out)
        self._is_new = True

    def show(self, contents: str, *lines: str) -> None:
        say(*self._headline(contents), *lines)

    def show_views(self, views: Views) -> None:
        name = shlex.quote(str(self._out))
        step = f"fit {name}" if views.origin.generator else f"lift {name}"
        contents = f"{len(views)} frames at {views.fps:.5g} fps from {len(views.labels)} camera(s)"
        lines = _origin_lines(views.origin, [subject.origin for subject in views.subjects]) + self._check_lines()
        self.show(contents, *lines, f"Next: flex4d {step} --out actor")

    def show_actor(self, actor: Actor) -> None:
        folder = self._out
        say(*self._headline(f"{len(actor.frame_times())} frames at {actor.fps:.5g} fps, {actor.count:,} Gaussians"))
        lines = _origin_lines(actor.origin, actor.subjects) + self._check_lines()
        changed = self._before.changed if self._before and actor.subjects else []
        if any(name.startswith("input/images/") for name in changed):
            lines.append("  Your changes in input/images/ were not used. Mend each subject in input/subjects/.")
        if self._is_new:
            seconds = json.loads((folder / "actor.json").read_bytes())["seconds"]
            lines.append("  Time: " + ", ".join(f"{stage} {time:.0f} s" for stage, time in seconds.items()) + ".")
        sequence = f", or drop {folder / 'ply'} on SuperSplat" if (folder / "ply").is_dir() else ""
        say(
            *lines,
            f"Next: flex4d view {shlex.quote(str(folder))}",
            f"      or play {folder / 'preview.mp4'}{sequence}.",
        )

    def _check_lines(self) -> list[str]:
        from flex4d.storage.records import CHECK_FILE

        path = self._out / CHECK_FILE
        return [f"  Check the matte in {path}."] if path.exists() else []

    def _headline(self, contents: str) -> list[str]:
        from flex4d.storage.records import folder_status

        before = self._before
        after = folder_status(self._out)
        self._is_new = not (before and after and before.record.written == after.record.written)
        if self._is_new or not before or not after:
            return [f"Wrote {self._out}: {contents}."]
        if before.missing:
            lines = [f"Made {_first_and_count(before.missing)} again in {self._out}: {contents}."]
        else:
            lines = [f"Nothing ran: {self._out} already holds {contents}. --overwrite makes it again."]
        if after.changed:
            lines.append(f"  Kept as you changed it: {_first_and_count(after.changed)}.")
        return lines


@contextmanager
def reporting(out: Path) -> Iterator[tuple[Report | None, Progress]]:
    """Join the launcher's process group, if any. Only the main process gets a report and shows progress."""
    distributed.initialise()
    if distributed.rank() > 0:
        yield None, silent
        return
    report = Report(out)
    with notices(), progress_bars() as progress:
        yield report, progress


def _first_and_count(names: list[str]) -> str:
    return names[0] + (f" and {len(names) - 1:,} more" if len(names) > 1 else "")


def _origin_lines(origin: Origin, subjects: Sequence[Origin]) -> list[str]:
    lines = [f"Subject: {origin.subject}."] if origin.subject and not subjects else []
    for number, subject in enumerate(subjects, 1):
        lines.append(f"Subject {number}: {subject.subject or 'of no known kind'}{_method_of(subject)}.")
        lines += [f"  {note}" for note in subject.notes if note not in origin.notes]
    if origin.generator:
        generator = _GENERATORS.get(origin.generator, origin.generator)
        lines.append(f"Views: made by {generator}{'' if subjects else _method_of(origin)}.")
    return [f"  {line}" for line in (*lines, *origin.notes)]


def _method_of(origin: Origin) -> str:
    return f" ({origin.method})" if origin.method else ""
