"""The proxy generator: build a surface for each frame, and draw it into the rig."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from threadpoolctl import threadpool_limits

from flex4d.avatar.pose.tracking import spread_over
from flex4d.avatar.surface.dressed_body import DressedBody
from flex4d.avatar.surface.inflate import Inflated
from flex4d.cameras import convergence
from flex4d.generation.protocol import Job
from flex4d.runtime import distributed
from flex4d.runtime.progress import Progress, track
from flex4d.runtime.threads import prefetched
from flex4d.views import Points, ViewsWriter

_DETAIL = {"draft": 3, "standard": 4, "high": 7}  # colour samples along an edge of the surface
_POINTS = 20_000  # of each frame's surface, for the fit to start from
_DEPTH_FRAMES = 16  # over which the rig's depth is averaged
_REFERENCES = 8  # more add time and memory, and next to nothing else


@dataclass(frozen=True)
class ProxyGenerator:
    """Needs no checkpoint. It is not the paper's model: it draws a surface, and invents nothing beyond a plain fill."""

    meshes: bool = False
    """Also write each frame's surface to meshes/frame_000000.glb."""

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
        detail = _DETAIL[job.quality]
        used = [labels[index] for index in spread_over(list(range(len(labels))), _REFERENCES)]
        job = replace(job, references=job.references.select(used), centres=_subject_centres(job))
        person = DressedBody.fitted(job.references, job.centres, job.scratch, job.device, job.quality, detail, progress)
        subject = person or Inflated(job.references, job.centres, job.reach, detail)

        def make(frame: int) -> None:
            # The pictures are written last, so a frame that has them all is whole.
            if job.targets and all(out.has(label, frame) for label in job.targets):
                return
            surface = subject.surface(frame)
            out.write_points(frame, surface.points(_POINTS) if surface else Points(*np.zeros((4, 0, 3))))
            if surface and self.meshes:
                surface.write_glb(out.folder / "meshes" / f"frame_{frame:06d}.glb")
            for label, cameras in job.targets.items():
                camera = cameras[frame]
                blank = camera.height, camera.width, 4
                out.write(label, frame, surface.picture(camera) if surface else np.zeros(blank, np.uint8))

        frames = range(len(job.references))
        with prefetched(make, frames, job.references.threads) as made:
            for _ in track(frames, "Drawing the views", progress):
                next(made)
        return "fitted body" if person else "inflated silhouette"


def _subject_centres(job: Job) -> np.ndarray:
    """The subject's centres. One camera cannot give depth, so then they average the depth at which the rig looks."""
    if len(job.references.labels) > 1 or len(job.targets) < 2:
        return job.centres
    (cameras,) = job.references.cameras.values()
    depths = []
    for frame in spread_over(list(range(len(cameras))), _DEPTH_FRAMES):
        aim = convergence([target[frame] for target in job.targets.values()])
        if aim is None:
            return job.centres
        depths.append(cameras[frame].project(np.array([aim, job.centres[frame]]))[:, 2])
    wanted, found = np.mean(depths, 0)
    if wanted > 0 and not job.references.origin.placed:
        eyes = np.array([camera.position for camera in cameras])
        return eyes + (job.centres - eyes) * wanted / found
    return job.centres
