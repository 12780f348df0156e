"""Fitting a whole clip window by window, on one process or shared among several."""

from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import torch

from flex4d.fitting.data import load_frame
from flex4d.fitting.init.start import Start, prepare
from flex4d.fitting.plan import OVERLAP, Plan, Window, windows
from flex4d.fitting.window import fit_window
from flex4d.runtime import distributed
from flex4d.runtime.progress import Progress
from flex4d.runtime.resources import check_memory, free_host_memory
from flex4d.runtime.threads import prefetched
from flex4d.splats.actor import load_part, save_part
from flex4d.views import Views

_WINDOW_BYTES = 1.2e9  # of pictures; large captures get shorter windows
_SHORTEST_WINDOW = 4 * OVERLAP  # so that a window's two neighbours never meet
_PREPARING = 0.2  # of a window's progress


def fit_clip(
    views: Views, plan: Plan, scratch: Path, device: torch.device, seed: int, progress: Progress
) -> list[Path]:
    """The files of every window that shows something. An empty file stands for one that does not."""
    if views.times[0]:
        views = views.select(frames=range(len(views)))
    if not views.point_files:
        plan = replace(plan, steps=3 * plan.steps)
    frame_bytes = sum(target.pixels.nbytes for target in load_frame(views, len(views) // 2, plan.side))
    plan = replace(plan, window=min(plan.window, max(int(_WINDOW_BYTES / frame_bytes), _SHORTEST_WINDOW)))
    check_memory(window_bytes := 1.2 * frame_bytes * min(len(views), plan.window + 2 * OVERLAP))
    spans, overlaps = windows(len(views), plan.window), _prepares_ahead(device, window_bytes)
    paths = [scratch / f"window-{window.index}.safetensors" for window in spans]
    done = {window: float(paths[window.index].exists() * plan.steps * len(window.fitted)) for window in spans}
    passes = [
        [window for window in distributed.shard(group) if not done[window]] for group in (spans[::2], spans[1::2])
    ]

    def report(window: Window, share: float) -> None:
        done[window] = share * plan.steps * len(window.fitted)
        progress("Fitting", round(sum(done.values())), plan.steps * sum(len(span.fitted) for span in spans))

    def begin(window: Window) -> Start | None:
        """Progress is only ever reported from the caller's thread."""
        return prepare(
            views, window, plan, seed, lambda share: None if overlaps else report(window, _PREPARING * share)
        )

    def finish(window: Window, start: Start | None) -> None:
        beside = paths[window.index - 1 : window.index + 2 : 2] if window.is_bridge else []
        neighbours = [load_part(path) for path in beside if path.stat().st_size]

        def descending(share: float) -> None:
            report(window, _PREPARING + (1 - _PREPARING) * share)

        gaussians = fit_window(views, window, start, plan, neighbours, device, seed, descending) if start else None
        save_part(paths[window.index], gaussians) if gaussians else paths[window.index].touch()

    due = [*passes[0], *passes[1]]
    with prefetched(begin, due, threads=1) if overlaps else nullcontext(map(begin, due)) as starts:
        for own in passes:
            for window in own:
                report(window, 0)
                finish(window, next(starts))
                report(window, 1)
            distributed.barrier()
    for window in spans:
        report(window, 1)
    return [path for path in paths if path.stat().st_size]


def _prepares_ahead(device: torch.device, window_bytes: float) -> bool:
    """Whether the CPU prepares the next window while this one is fitted: if it is otherwise idle, and has room."""
    return device.type == "cuda" and free_host_memory() > 3 * distributed.world_size() * window_bytes
