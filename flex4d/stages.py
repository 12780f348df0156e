"""The interface that the stages share, and running a chain of them into one output folder."""

from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from time import perf_counter
from typing import Protocol

from flex4d.runtime.distributed import main_process_only
from flex4d.runtime.progress import Progress, notify
from flex4d.runtime.resources import Needs, check_disk, check_memory
from flex4d.storage.keys import Key, fingerprint
from flex4d.storage.outputs import Output, output_folder, publish_early
from flex4d.storage.records import CHECK_FILE, folder_status
from flex4d.views import Views, open_views
from flex4d.views.picture_cache import caching_pictures

_LONG_RUN_SECONDS = 30  # from here on, a run says what it will take


class Stage(Protocol):
    """A step from views to a folder. It holds its settings, and is given its input."""

    @property
    def name(self) -> str: ...

    @property
    def kind(self) -> str:
        """What it writes: "views" or "actor"."""

    def key(self, views: Views) -> Key:
        """Digests of the settings and the code that its result depends on."""

    def needs(self, views: Views) -> Needs:
        """An estimate, from views with the frames and cameras of the chain's input. It may refuse the job."""

    def is_edit(self, path: Path) -> bool:
        """Whether a file of its result that has changed is the user's work, to keep and to use."""

    def run(self, views: Views, output: Output, seconds: Mapping[str, float], progress: Progress) -> None:
        """Fill `output.work`. `seconds` is what the chain's earlier stages took."""


@caching_pictures()
def run_stages(
    views: Views,
    earlier: Mapping[str, Stage],
    last: Stage,
    out: Path,
    *,
    keep: Collection[str] = (),
    is_derived: Callable[[str], bool] = lambda name: False,
    reads: Sequence[Path] = (),
    overwrite: bool,
    progress: Progress,
) -> None:
    """Pass the views through the `earlier` stages and then the `last`, redoing only what a change calls for.

    The earlier results in `keep` stay in the sub-folders of `out` that they are listed under. The others are not made
    again for lost files that are `is_derived`. `reads` are the job's files beside those of the views.
    """
    stages = [*earlier.values(), last]
    key = _key(views, stages)
    nested = list(keep)
    with output_folder(
        out, last.kind, key, overwrite=overwrite, nested=nested, is_edit=last.is_edit, reads=[*views.files, *reads]
    ) as output:
        if output.finished:
            return
        if not output.is_repair:
            _check_needs(stages, views, out, output.work)
        status = folder_status(out) if output.is_repair else None
        if status and all(map(is_derived, status.missing)):
            earlier = {name: stage for name, stage in earlier.items() if name in keep}
        seconds = {}
        for name, stage in earlier.items():
            started = perf_counter()
            folder = (output.work if name in keep else output.scratch) / name
            expected_subjects = len(views.subjects)
            views = _run_nested(stage, views, folder, overwrite, progress)
            seconds[stage.name] = perf_counter() - started
            with main_process_only() as is_main:
                if is_main and (folder / CHECK_FILE).exists():
                    notify(f"Check the matte in {publish_early(out, folder / CHECK_FILE)} while the rest runs.")
            if len(views.subjects) > expected_subjects and not output.is_repair:
                _check_needs(stages, views, out, output.work)
        last.run(views, output, seconds, progress)


def _run_nested(stage: Stage, views: Views, folder: Path, overwrite: bool, progress: Progress) -> Views:
    key = _key(views, [stage])
    with output_folder(folder, stage.kind, key, overwrite=overwrite, reuse=True, is_edit=stage.is_edit) as output:
        if not output.finished:
            stage.run(views, output, {}, progress)
    return open_views(folder)


def _key(views: Views, stages: Sequence[Stage]) -> Key:
    jobs, methods = zip(*(stage.key(views) for stage in stages), strict=True)
    return Key(fingerprint(views.fingerprint(), *jobs), fingerprint(*methods))


def _check_needs(stages: Sequence[Stage], views: Views, out: Path, work: Path) -> None:
    needs = sum((stage.needs(views) for stage in stages), Needs())
    check_disk(out, needs.disk, work)
    check_memory(needs.memory)
    if needs.seconds >= _LONG_RUN_SECONDS:
        notify(f"This will take {needs}.")
