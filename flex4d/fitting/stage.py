"""The fit stage: views to an actor folder."""

from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field, replace
from importlib.metadata import version
from pathlib import Path
from time import perf_counter

import torch

from flex4d.errors import InputError
from flex4d.exporting.sequence import own_degree, write_sequence
from flex4d.fitting.data import load_frame
from flex4d.fitting.init.avatar import frame_pictures, tick_pictures
from flex4d.fitting.init.knots import TICKS
from flex4d.fitting.init.start import Start, prepare
from flex4d.fitting.plan import AVATAR_ALONE, FROM_AVATAR, Plan, following, pick_recipe, without_idle_harmonics
from flex4d.fitting.trainer import fit_window, warm_up
from flex4d.fitting.windows import OVERLAP, Window, schedule, split_clip
from flex4d.rendering.stage import write_preview
from flex4d.runtime import distributed
from flex4d.runtime.progress import Progress, for_subject
from flex4d.runtime.resources import Needs, check_memory, free_host_memory
from flex4d.runtime.threads import prefetched
from flex4d.settings import SEQUENCE_FORMATS, Quality
from flex4d.splats import columns
from flex4d.splats.actor import MODEL_FILE, Actor, Header, avatar_folder
from flex4d.splats.formats import FORMATS, sequence_bytes_per_splat
from flex4d.splats.model_writer import load_part, save_part, write_model, write_packed_model
from flex4d.storage.files import write_bytes, write_json
from flex4d.storage.keys import Key, code_digest, fingerprint
from flex4d.storage.outputs import Output
from flex4d.storage.records import ACTOR_MANIFEST, AVATAR_FOLDER, list_files
from flex4d.views import Views
from flex4d.views.bars import inside_bars
from flex4d.views.folder import subject_folder
from flex4d.views.occlusion import with_occlusion
from flex4d.views.provenance import keep_source

_PREVIEW = "preview.mp4"
_BASE_BYTES = 0.3e9  # of memory, whatever the plan
_WINDOW_BYTES = 1.2e9  # of pictures; large captures get shorter windows
_MEMORY_MARGIN = 1.2  # times the pictures' bytes, as measured on the middle frame
_DRAWN_BYTES = 2  # for each pixel of a camera whose picture is drawn: the subject's crop is about half of it
_SHORTEST_WINDOW = 4 * OVERLAP  # frames, so that a window's two neighbours never meet
_PREPARING = 0.2  # of a window's progress


@dataclass(frozen=True)
class FitStage:
    plan: Plan
    quality: Quality
    device: torch.device
    seed: int
    recorded: Mapping[str, object] = field(default_factory=dict)
    """Settings of earlier stages, for actor.json."""
    formats: Sequence[str] = SEQUENCE_FORMATS
    """Of the sequences that are written beside the model. With none, the model is packed."""
    is_degree_chosen: bool = False
    """The user asked for the plan's SH degree."""

    name = "fit"
    kind = "actor"

    def key(self, views: Views) -> Key:
        return Key(
            fingerprint(self.name, self.plan, self.seed, self.formats, self.is_degree_chosen), code_digest(__name__)
        )

    def needs(self, views: Views) -> Needs:
        return sum(map(self._needs_of, views.subjects or [views]), Needs())

    def _needs_of(self, views: Views) -> Needs:
        # After earlier stages, the views may carry an avatar that these do not have yet.
        recipe = FROM_AVATAR if self.recorded and views.tracks else pick_recipe(views)
        plan = following(self.plan, recipe)
        degree = 0 if recipe in (FROM_AVATAR, AVATAR_ALONE) and not self.is_degree_chosen else plan.sh_degree
        gaussian_bytes = 4 * (columns.SH + 3 * (degree + 1) ** 2)
        splat_bytes = sum(sequence_bytes_per_splat(format, degree, own_degree(degree)) for format in self.formats)
        # The windows' own files stay until the model has been joined from them.
        disk = len(views) * plan.density * (2 * recipe.stored * gaussian_bytes + recipe.visible * splat_bytes)
        held = min(len(views), plan.window + 2 * OVERLAP) * plan.density * recipe.stored
        memory = _BASE_BYTES + held * recipe.copies * gaussian_bytes
        return Needs(disk, memory, len(views) * plan.steps * plan.density * recipe.step_seconds)

    def is_edit(self, path: Path) -> bool:
        return False

    def run(self, views: Views, output: Output, seconds: Mapping[str, float], progress: Progress) -> None:
        started = perf_counter()
        if views.times[0]:  # an actor's times count from 0
            views = views.select(frames=range(len(views)))
        is_fitted = distributed.broadcast((output.work / MODEL_FILE).exists())
        parts = None if is_fitted else self._fit(views, output.scratch, progress)
        with distributed.main_process_only() as is_main:
            if not is_main:
                return
            origin = keep_source(views, output.work)
            subjects = [subject.origin for subject in views.subjects]
            header = Header(fps=views.fps, times=list(views.times), origin=origin, subjects=subjects)
            if parts:
                (write_model if self.formats else write_packed_model)(output.work / MODEL_FILE, parts, header)
            for index, subject in enumerate(views.subjects or [views]):
                if subject.avatar_folder:
                    _copy_missing(subject.avatar_folder, avatar_folder(output.work, index))
            actor = Actor(output.work)
            fitted = perf_counter()
            for format in self.formats:
                write_sequence(actor, output.work / format, format, progress=progress)
            if not (output.work / _PREVIEW).exists():
                write_preview(actor, output.work / _PREVIEW, progress, self.device)
            self._write_manifest(actor, {**seconds, "fit": fitted - started, "export": perf_counter() - fitted})

    def _fit(self, views: Views, scratch: Path, progress: Progress) -> list[Path]:
        """Each subject is fitted alone, with the whole plan. Gives all their parts in order of time."""
        if views.tracks:
            warm_up(self.device, progress)
        subjects = with_occlusion(views.subjects) or [views]
        plan = self.plan if self.is_degree_chosen else without_idle_harmonics(self.plan, subjects)
        parts = []
        for index, subject in enumerate(subjects):
            folder = subject_folder(scratch, index)
            folder.mkdir(parents=True, exist_ok=True)
            report = for_subject(progress, index, len(subjects))
            own = fit_clip(inside_bars(subject), plan, folder, self.device, self.seed, report)
            if not own:
                raise InputError(
                    f"The cameras' silhouettes {f'of subject {index + 1} ' if views.subjects else ''}have nothing in "
                    "common. Check the alpha, and that the poses are camera-to-world with OpenGL axes."
                )
            parts += own
        return sorted(parts, key=lambda part: float(load_part(part).times.median())) if views.subjects else parts

    def _write_manifest(self, actor: Actor, seconds: Mapping[str, float]) -> None:
        settings = {"quality": self.quality, "seed": self.seed, **self.recorded, **vars(self.plan)}
        manifest: dict[str, object] = {
            "format_version": actor.format_version,
            "fps": actor.fps,
            "frame_count": len(actor.frame_times()),
            "gaussians": actor.count,
            "generator": actor.origin.generator,
            "method": actor.origin.method,
            "settings": settings | {"sh_degree": actor.sh_degree, "device": self.device.type},
            "versions": {name: version(name) for name in ("flex4d", "torch", "numba", "gsplat")},
            "seconds": {stage: round(value, 2) for stage, value in seconds.items()},
        }
        if actor.subjects:
            manifest["subjects"] = [{"kind": origin.subject, "method": origin.method} for origin in actor.subjects]
        write_json(actor.path.with_name(ACTOR_MANIFEST), manifest)


def is_derived(name: str) -> bool:
    """Whether a file of an actor folder can be made again without the generated views."""
    return name != MODEL_FILE and AVATAR_FOLDER not in Path(name).parts


def checked_formats(formats: Sequence[str]) -> tuple[str, ...]:
    names = [formats] if isinstance(formats, str) else formats
    if unknown := [name for name in names if name not in FORMATS]:
        raise InputError(f'--formats has no {unknown[0]!r}. Choose from {", ".join(FORMATS)}, or give "" for none.')
    return tuple(name for name in FORMATS if name in names)


def _copy_missing(source: Path, target: Path) -> None:
    for name in list_files(source):
        if not (target / name).exists():
            write_bytes(target / name, (source / name).read_bytes())


def fit_clip(
    views: Views, plan: Plan, scratch: Path, device: torch.device, seed: int, progress: Progress
) -> list[Path]:
    """Fit the clip window by window, shared among the ranks, and give the files of those that show something.

    An empty file in `scratch` stands for a window that shows nothing.
    """
    plan, window_bytes = _adapt_plan(views, plan)
    check_memory(window_bytes)
    windows = split_clip(len(views), plan.window)
    prefetches = _can_prefetch(device, window_bytes)
    paths = [scratch / f"window-{window.index}.safetensors" for window in windows]
    steps = {window: max(plan.steps, 1) * len(window.fitted) for window in windows}
    done = {window: float(paths[window.index].exists() * steps[window]) for window in windows}
    passes = [[window for window in own if not done[window]] for own in schedule(windows)]

    def report(window: Window, share: float) -> None:
        done[window] = share * steps[window]
        progress("Fitting", round(sum(done.values())), sum(steps.values()))

    def begin(window: Window) -> Start | None:
        def report_preparing(share: float) -> None:
            if not prefetches:  # progress is only ever reported from the caller's thread
                report(window, _PREPARING * share)

        return prepare(views, window, plan, seed, report_preparing)

    def finish(window: Window, start: Start | None) -> None:
        def report_training(share: float) -> None:
            report(window, _PREPARING + (1 - _PREPARING) * share)

        adjacent = paths[window.index - 1 : window.index + 2 : 2] if window.is_bridge else []
        neighbours = [load_part(path) for path in adjacent if path.stat().st_size]
        gaussians = fit_window(views, window, start, plan, neighbours, device, seed, report_training) if start else None
        if gaussians:
            save_part(paths[window.index], gaussians)
        else:
            paths[window.index].touch()

    due = [*passes[0], *passes[1]]
    with prefetched(begin, due, threads=1) if prefetches else nullcontext(map(begin, due)) as starts:
        for own in passes:
            for window in own:
                report(window, 0)
                finish(window, next(starts))
                report(window, 1)
            distributed.barrier()
    for window in windows:
        report(window, 1)
    return [path for path in paths if path.stat().st_size]


def _adapt_plan(views: Views, plan: Plan) -> tuple[Plan, float]:
    """The plan for these views, and the bytes that one window's pictures take."""
    plan = following(plan, pick_recipe(views))
    if not plan.steps:
        return plan, 0
    tracks = list(views.tracks.values())
    loaded = [index for index, track in enumerate(tracks) if track.real or not views.avatar_folder]
    frame_bytes = sum(target.pixels.nbytes for target in load_frame(views, len(views) // 2, plan.side, loaded))
    if views.avatar_folder:
        sides = [track.cameras[0].height for track in tracks if not track.real] or [plan.side]
        drawn = frame_pictures(plan) + (TICKS - 1) * tick_pictures(plan)
        frame_bytes += drawn * _DRAWN_BYTES * min(max(sides), plan.side) ** 2
    longest = max(int(_WINDOW_BYTES / frame_bytes), _SHORTEST_WINDOW)
    plan = replace(plan, window=min(plan.window, longest))
    return plan, _MEMORY_MARGIN * frame_bytes * min(len(views), plan.window + 2 * OVERLAP)


def _can_prefetch(device: torch.device, window_bytes: float) -> bool:
    """Whether the CPU prepares the next window while this one is fitted: if it is otherwise idle, and has room."""
    return device.type == "cuda" and free_host_memory() > 3 * distributed.world_size() * window_bytes
