"""The diffusion generator."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import count, product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from flex4d.errors import InputError
from flex4d.generation.diffusion.checkpoint import CONFIG_FILE, open_checkpoint
from flex4d.generation.diffusion.codecs import Codec, load_codec
from flex4d.generation.diffusion.compiling import compile_blocks
from flex4d.generation.diffusion.framing import Framing, frame
from flex4d.generation.diffusion.memory import JobSize
from flex4d.generation.diffusion.network import LATENT_CHANNELS
from flex4d.generation.diffusion.proxy_views import ProxyViews
from flex4d.generation.diffusion.rollout import Rollout, from_all_ranks
from flex4d.generation.diffusion.sampling import LEAST_NOISE_LEVEL, Network, Sampling
from flex4d.generation.diffusion.schedule import chunks, view_groups
from flex4d.generation.diffusion.text import embed_texts, padded
from flex4d.generation.protocol import Job
from flex4d.runtime import distributed
from flex4d.runtime.devices import free_memory, inference_dtype
from flex4d.runtime.hub import model_revision
from flex4d.runtime.progress import Progress
from flex4d.settings import DiffusionSettings
from flex4d.storage.files import atomic
from flex4d.storage.keys import file_digest
from flex4d.views import Origin, ViewsWriter

MAX_REFERENCES = 15
_COMPILE_FROM_STEPS = 200  # compiling takes about as long as a few dozen steps of the full-size model


class _RolloutState(NamedTuple):
    """Where a rollout stands. Group size is part of it, as free memory may differ when a run is resumed."""

    chunks_done: int
    group_views: int | None
    history: Tensor

    def save(self, path: Path) -> None:
        numbers = torch.tensor([self.chunks_done, self.group_views or 0])
        with atomic(path) as partial:
            save_file({"numbers": numbers, "history": self.history.contiguous()}, partial)

    @classmethod
    def load(cls, path: Path) -> _RolloutState:
        stored = load_file(path)
        chunks_done, group_views = stored["numbers"].tolist()
        return cls(chunks_done, group_views or None, stored["history"])


class DiffusionGenerator:
    """Every rank must call `generate`; only rank 0 touches `out` and the scratch folder."""

    name = "diffusion"

    def __init__(self, settings: DiffusionSettings) -> None:
        self.settings = settings
        self.checkpoint = open_checkpoint(settings.checkpoint)
        self.spec = self.checkpoint.spec
        if not self.spec.trained_steps:
            raise InputError(
                f"The checkpoint {settings.checkpoint} has not been trained for multi-view generation, so it would "
                "draw noise. Train it with `flex4d train --checkpoint`."
            )
        self.sampling = Sampling.of(settings, self.spec)

    @property
    def keeps_background(self) -> bool:
        return self.settings.keep_background

    def __repr__(self) -> str:
        """The cache key: the settings, the checkpoint's contents, and the other models that this job reads."""
        settings = replace(self.settings, checkpoint=self.checkpoint.digest())
        architecture = file_digest(self.checkpoint.folder / CONFIG_FILE)
        models = [self.spec.autoencoder, self.spec.text_encoder if self.settings.prompt.strip() else None]
        revisions = [model_revision(name) for name in models if name]
        return f"DiffusionGenerator({settings}, {architecture}, {revisions})"

    def check(self, references: int, targets: int, frames: int, device: torch.device) -> int | None:
        """Refuse a job that cannot run. Returns the views in a group, or None if all are denoised jointly."""
        if references > MAX_REFERENCES:
            raise InputError(
                f"The diffusion model takes at most {MAX_REFERENCES} reference cameras, not {references}. "
                "Choose some with --refs."
            )
        job_size = JobSize(self.checkpoint.outline, self.spec, inference_dtype(device), references, targets, frames)
        return job_size.group_views(self.sampling, min(from_all_ranks(free_memory(device))))

    def generate(self, job: Job, out: ViewsWriter, progress: Progress) -> str:
        references = sorted(job.references.labels)
        targets = sorted(job.targets)
        spans = chunks(len(job.references), self.sampling.chunk, self.sampling.overlap)
        state_file = job.scratch / "rollout.safetensors"
        is_main = distributed.rank() == 0
        side = self.spec.size // self.spec.stride
        state = _RolloutState(
            0,
            self.check(len(references), len(targets), len(job.references), job.device),
            torch.empty(len(targets), 0, LATENT_CHANNELS, side, side),
        )
        state = from_all_ranks(_RolloutState.load(state_file) if is_main and state_file.exists() else state)[0]
        proxy = ProxyViews(job, self.spec) if targets and self.sampling.noise_level < 1 else None
        proxy_origin = proxy.draw(progress) if proxy else Origin()
        out.notes += [f"The proxy's views: {note}" for note in proxy_origin.notes]
        if targets and state.chunks_done < len(spans):
            progress("Loading the model", 0, 1)
            text = self._text(job.device)
            network = self._network(job.device, len(spans) * len(targets))
            codec = load_codec(self.spec, job.device)
            progress("Loading the model", 1, 1)
            first_poses = _poses(self._framings(job, references, targets, range(1)))[:, 0]
            groups = view_groups(first_poses, len(references), state.group_views)
            rollout = Rollout(network, text, self.sampling, groups, job.seed)
            steps = len(rollout.own_groups()) * self.sampling.steps
            done = count(state.chunks_done * steps + 1)
            for span in spans[state.chunks_done :]:
                framings = self._framings(job, references, targets, span)
                new_frames = range(state.history.shape[1], len(span))
                latents = rollout.chunk(
                    span.start,
                    _encode(job, references, span, framings, codec),
                    state.history.to(job.device),
                    _poses(framings),
                    lambda: progress("Generating", next(done), steps * len(spans)),
                    proxy.latents(targets, span[new_frames.start :], codec) if proxy else None,
                )
                history = latents[:, max(len(span) - self.sampling.overlap, 0) :].cpu()
                state = _RolloutState(state.chunks_done + 1, state.group_views, history)
                if is_main:
                    _write(out, targets, span, new_frames, framings[len(references) :], latents, codec)
                    state.save(state_file)
        return self._method(proxy_origin.method)

    def _method(self, proxy_method: str | None) -> str:
        sampler = f"{self.settings.sampler} sampler, {self.sampling.steps} steps"
        model = f"{self.spec.name} at {self.spec.size} px, {sampler}"
        level = self.sampling.noise_level
        if proxy_method is None:
            return model
        if level < LEAST_NOISE_LEVEL:
            return f"only the proxy's views of its {proxy_method}, at {self.spec.size} px: the model took no step"
        return f"begun as the proxy's views of its {proxy_method}, then from noise level {level:g} by {model}"

    def _text(self, device: torch.device) -> Tensor:
        text_dim = self.checkpoint.outline.config.text_dim
        if not self.settings.prompt.strip():
            return torch.zeros(self.spec.text_length, text_dim)
        [embedding] = embed_texts([self.settings.prompt], self.spec, text_dim, device)
        return padded(embedding, self.spec.text_length)

    def _network(self, device: torch.device, view_chunks: int) -> Network:
        network = self.checkpoint.load(inference_dtype(device)).to(device).eval()
        if device.type == "cuda" and self.spec.autoencoder and view_chunks * self.sampling.steps > _COMPILE_FROM_STEPS:
            compile_blocks(network.transformer, any_shape=True)
        return network

    def _framings(self, job: Job, references: list[str], targets: list[str], span: range) -> list[list[Framing]]:
        tracks = [job.references.cameras[label] for label in references] + [job.targets[label] for label in targets]
        whole_scene = self.settings.keep_background
        return [
            [frame(cameras[i], job.centres[i], job.reach, self.spec, whole_scene) for i in span] for cameras in tracks
        ]


def _poses(framings: Sequence[Sequence[Framing]]) -> np.ndarray:
    return np.array([[framing.pose for framing in view] for view in framings])


def _encode(job: Job, labels: list[str], span: range, framings: Sequence[Sequence[Framing]], codec: Codec) -> Tensor:
    canvases = [
        framings[view][i].to_canvas(job.references.picture(label, span[i]))
        for (view, label), i in product(enumerate(labels), range(len(span)))
    ]
    return codec.encode(torch.from_numpy(np.stack(canvases))).unflatten(0, (len(labels), len(span)))


def _write(
    out: ViewsWriter,
    labels: list[str],
    span: range,
    new_frames: range,
    framings: Sequence[Sequence[Framing]],
    latents: Tensor,
    codec: Codec,
) -> None:
    def write(view: int, i: int, canvas: np.ndarray) -> None:
        out.write(labels[view], span[i], framings[view][i].from_canvas(canvas, codec.has_alpha))

    with ThreadPoolExecutor() as pool:
        writes = [
            pool.submit(write, view, i, canvas)
            for view in range(len(labels))
            for i, canvas in zip(new_frames, codec.decode(latents[view, new_frames.start :]).numpy(), strict=True)
        ]
    for finished in writes:
        finished.result()
