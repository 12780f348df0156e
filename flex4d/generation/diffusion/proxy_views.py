"""The proxy's views as the start of sampling, as in SDEdit (arXiv 2108.01073)."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from flex4d.generation.diffusion.codecs import Codec
from flex4d.generation.diffusion.framing import frame
from flex4d.generation.diffusion.rollout import from_all_ranks
from flex4d.generation.diffusion.spec import Spec
from flex4d.generation.protocol import Job
from flex4d.media.pictures import premultiplied, resize
from flex4d.runtime import distributed
from flex4d.runtime.progress import Progress
from flex4d.runtime.resources import check_disk, picture_bytes
from flex4d.storage.files import read_json, write_json
from flex4d.views import Origin, ViewsWriter

PROXY_FOLDER = "proxy"
_LEAST_SIDE = 192  # pixels; a smaller model's pictures are reduced from this, as the proxy does not antialias


class ProxyViews:
    """Drawn through the model's own cameras. Every rank calls each method, and only rank 0 touches the files.

    They stay in the job's scratch folder with their avatar, so that no fit takes it for the source of the result.
    """

    def __init__(self, job: Job, spec: Spec) -> None:
        side = max(spec.size, _LEAST_SIDE)
        canvases = {
            label: [
                frame(camera, centre, job.reach, spec).canvas.resized(side, side)
                for camera, centre in zip(cameras, job.centres, strict=True)
            ]
            for label, cameras in job.targets.items()
        }
        folder = job.scratch / PROXY_FOLDER
        self._size = spec.size
        self._job = replace(job, targets=canvases, scratch=folder / "scratch", needs_pictures=True)
        self._views = ViewsWriter(folder, canvases, job.references.times, job.references.fps)

    def draw(self, progress: Progress) -> Origin:
        """Make whatever an interrupted run did not. Returns the proxy's method and notes."""
        from flex4d.generation.proxy import ProxyGenerator

        record = self._views.folder / "origin.json"
        with distributed.main_process_only() as is_main:
            if is_main and not record.exists():
                self._job.scratch.mkdir(parents=True, exist_ok=True)
                check_disk(self._views.folder, picture_bytes(self._job.targets), self._views.folder)
                method = ProxyGenerator().generate(self._job, self._views, progress)
                write_json(record, Origin(method=method).but(*self._views.notes).model_dump())
        return from_all_ranks(read_json(record, Origin) if is_main else Origin())[0]

    def latents(self, labels: Sequence[str], frames: range, codec: Codec) -> Tensor:
        """(labels, frames, 16, side, side), on the CPU."""

        def encode(label: str) -> Tensor:
            pictures = [premultiplied(self._views.read(label, index)) for index in frames]
            canvases = np.stack([resize(picture, self._size, self._size) for picture in pictures])
            return codec.encode(torch.from_numpy(canvases)).cpu()

        is_main = distributed.rank() == 0
        return from_all_ranks(torch.stack(list(map(encode, labels))) if is_main else torch.empty(0))[0]
