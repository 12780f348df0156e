"""The proxy generator: draw a subject's avatar, or failing that its inflated silhouette, into the rig."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from flex4d.avatar.builder import build_avatar
from flex4d.avatar.model import Avatar
from flex4d.avatar.pose.grounding import depth_axis
from flex4d.avatar.pose.tracking import spread_over
from flex4d.avatar.surface.inflate import Inflated
from flex4d.cameras import convergence
from flex4d.generation.protocol import Job
from flex4d.generation.proxy.amodal import completed
from flex4d.runtime import distributed
from flex4d.runtime.progress import Progress, track
from flex4d.runtime.threads import prefetched, write_behind
from flex4d.splats.raster import draw
from flex4d.splats.raster.device import pick_raster_device
from flex4d.storage.records import AVATAR_FOLDER
from flex4d.views import Points, ViewsWriter
from flex4d.views.bars import inside_bars

_DETAIL = {"draft": 3, "standard": 4, "high": 7}  # colour samples along an edge of the surface
_POINTS = 20_000  # of each frame's surface, for the fit to start from
_DEPTH_FRAMES = 16  # over which the rig's depth is averaged
_REFERENCES = 8  # more add time and memory, and next to nothing else


@dataclass(frozen=True)
class ProxyGenerator:
    """Needs no checkpoint. It is not the paper's model: it invents nothing beyond a plain fill."""

    name = "proxy"
    keeps_background = False

    def check(self, references: int, targets: int, frames: int, device: torch.device) -> None:
        """A job of any size can run: frames are drawn one by one."""

    def generate(self, job: Job, out: ViewsWriter, progress: Progress) -> str:
        # Frames are shared among threads. BLAS's own would gain nothing on such small matrices, and spin while idle.
        with distributed.main_process_only() as is_main, threadpool_limits(1, "blas"):
            return self._generate(job, out, progress) if is_main else ""

    def _generate(self, job: Job, out: ViewsWriter, progress: Progress) -> str:
        labels = job.references.labels
        used = [labels[index] for index in spread_over(list(range(len(labels))), _REFERENCES)]
        job = replace(job, references=inside_bars(job.references.select(used)), centres=_subject_centres(job))
        device = pick_raster_device("auto" if job.device.type == "cuda" else "cpu", progress)
        avatar = build_avatar(
            job.references,
            job.centres,
            out.folder / AVATAR_FOLDER,
            job.scratch,
            job.quality,
            job.device,
            device,
            progress,
        )
        frames = [frame for frame in range(len(job.references)) if not self._is_whole(job, out, frame)]
        if avatar:
            if job.needs_pictures:
                self._draw_avatar(avatar, job, out, frames, device, progress)
            else:
                out.undrawn = set(job.targets)
            if avatar.left_out:
                out.notes.append(f"Never filmed, so left out with a soft edge: {', '.join(avatar.left_out)}.")
            return "fitted body"
        self._draw_inflated(job, out, frames, progress)
        return "inflated silhouette"

    def _is_whole(self, job: Job, out: ViewsWriter, frame: int) -> bool:
        """The pictures are written last."""
        return bool(job.targets) and all(out.has(label, frame) for label in job.targets)

    def _draw_avatar(
        self, avatar: Avatar, job: Job, out: ViewsWriter, frames: list[int], device: torch.device, progress: Progress
    ) -> None:
        with write_behind() as submit:
            for frame in track(frames, "Drawing the views", progress):
                splats = avatar.at(job.references.times[frame]).to(device)
                for label, cameras in job.targets.items():
                    submit(out.write, label, frame, draw(splats, cameras[frame]))

    def _draw_inflated(self, job: Job, out: ViewsWriter, frames: list[int], progress: Progress) -> None:
        if not frames:
            return
        views = completed(job.references, job.centres)
        subject = Inflated(views, job.centres, job.reach, _DETAIL[job.quality], progress)

        def make(frame: int) -> None:
            surface = subject.surface(frame)
            out.write_points(frame, surface.points(_POINTS) if surface else Points(*np.zeros((4, 0, 3))))
            for label, cameras in job.targets.items():
                camera = cameras[frame]
                blank = camera.height, camera.width, 4
                out.write(label, frame, surface.picture(camera) if surface else np.zeros(blank, np.uint8))

        with prefetched(make, frames, job.references.threads) as made:
            for _ in track(frames, "Drawing the views", progress):
                next(made)


def _subject_centres(job: Job) -> np.ndarray:
    """The subject's centres. One camera cannot give depth, so then they average the depth at which the rig looks."""
    if len(job.references.labels) > 1 or len(job.targets) < 2 or not job.is_alone:
        return job.centres
    (cameras,) = job.references.cameras.values()
    rays = []
    for frame in spread_over(list(range(len(cameras))), _DEPTH_FRAMES):
        aim = convergence([target[frame] for target in job.targets.values()])
        if aim is None:
            return job.centres
        rays.append(np.array([aim, job.centres[frame]]) - cameras[frame].position)
    wanted, found = np.mean(rays, 0) @ depth_axis(np.array(rays)[:, 1])
    if wanted > 0 and not job.references.origin.placed:
        eyes = np.array([camera.position for camera in cameras])
        return eyes + (job.centres - eyes) * wanted / found
    return job.centres
