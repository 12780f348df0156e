"""Drawing the training batch of each step. Pictures are framed, and views ordered, exactly as when generating."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from flex4d.calibration.placement import Extent, locate_subject
from flex4d.cameras import convergence
from flex4d.errors import InputError
from flex4d.generation.diffusion.framing import frame
from flex4d.generation.diffusion.schedule import ordered
from flex4d.training.curriculum import Config, CurriculumStage
from flex4d.training.embeddings import Embeddings
from flex4d.training.sequences import Sequences
from flex4d.training.subjects import Subject
from flex4d.views import Views

_MIRROR = np.diag([-1.0, 1, 1, 1])
_REACH_JITTER = (1.0, 1.3)  # a whole performance reaches farther than a short clip of it


class Batch(NamedTuple):
    pictures: Tensor
    """uint8 (clips, views, frames, size, size, 4), premultiplied."""
    known: Tensor
    """bool (clips, views, frames): references and history."""
    poses: np.ndarray
    """World-to-camera, (clips, views, frames, 4, 4)."""
    text: Tensor
    seed: int
    """For the noise."""


class Clips(Dataset):
    """Item n is the batch of step n on one process: a function of the seed, the step and the rank alone."""

    def __init__(self, subjects: Sequence[Subject], config: Config, embeddings: Embeddings, rank: int) -> None:
        self.subjects = subjects
        self.config = config
        self.embeddings = embeddings
        self.rank = rank
        self._sequences = Sequences(subjects, config)
        self._eligible: dict[tuple[int, int], list[int]] = {}
        self._fixed_extents: dict[tuple[int, range], Extent] = {}

    def __getitem__(self, step: int) -> Batch:
        stage = self.config.stage_at(step)
        # All processes draw the same layout, so that none waits for another's longer attention.
        layout = stage.layouts[np.random.default_rng([self.config.seed, step]).integers(len(stage.layouts))]
        rng = np.random.default_rng([self.config.seed, step, self.rank + 1])
        return self._batch(stage, layout, stage.clips(layout), rng)

    def sample(self, step: int) -> Batch:
        """A clip to watch during training: the same one throughout a stage, with as few references as it allows."""
        stage = self.config.stage_at(step)
        stage = stage.model_copy(update={"references": stage.references[:1] * 2, "background_drop": 1})
        return self._batch(stage, stage.layouts[0], 1, np.random.default_rng(self.config.seed))

    def _batch(self, stage: CurriculumStage, layout: tuple[int, int], count: int, rng: np.random.Generator) -> Batch:
        pictures, known, poses, text = zip(*(self._clip(stage, *layout, rng) for _ in range(count)), strict=True)
        return Batch(
            torch.from_numpy(np.stack(pictures)),
            torch.from_numpy(np.stack(known)),
            np.stack(poses),
            torch.stack(text),
            int(rng.integers(2**63)),
        )

    def _clip(
        self, stage: CurriculumStage, views: int, frames: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray, Tensor]:
        if (views, frames) not in self._eligible:
            self._eligible[views, frames] = [i for i, s in enumerate(self.subjects) if s.holds(views, frames)]
        eligible = self._eligible[views, frames]
        index = eligible[rng.integers(len(eligible))]
        source = self._sequences[index]
        labels = [source.labels[i] for i in rng.permutation(len(source.tracks))[:views]]
        start = int(rng.integers(len(source) - frames + 1))
        if self.config.cache_latents:
            start -= start % frames  # clips that overlapped would frame the same picture differently
        span = range(start, start + frames)

        counts = np.arange(stage.references[0], min(stage.references[1], views - 1) + 1)
        weights = counts ** -float(stage.reference_bias)
        references = int(rng.choice(counts, p=weights / weights.sum()))
        known = np.zeros((views, frames), bool)
        known[:references] = True
        if frames > 1 and rng.random() < stage.history:
            known[:, : rng.integers(1, frames // 2 + 1)] = True

        if self.config.cache_latents:
            centres, reach = self._fixed_extent(index, source, span)
        else:
            centres, reach = self._extent(index, source, labels[:references], span)
            reach *= rng.uniform(*_REACH_JITTER)
        spec = self.config.spec.but(size=stage.size)
        whole_scene = rng.random() >= stage.background_drop
        framings = [
            [frame(source.camera(label, i), centres[i - start], reach, spec, whole_scene) for i in span]
            for label in labels
        ]
        poses = np.array([[framing.pose for framing in view] for view in framings])
        pictures = np.array(
            [[framings[v][i - start].to_canvas(source.picture(labels[v], i)) for i in span] for v in range(views)]
        )
        if self.config.mirror and rng.random() < 0.5:
            pictures = pictures[:, :, :, ::-1]
            poses = _MIRROR @ poses @ _MIRROR
        order = ordered(poses[:, 0], range(references), range(references, views)).views
        text = "" if rng.random() < self.config.text_dropout else self.subjects[index].caption_at(start)
        return pictures[order], known, poses[order], self.embeddings.get(text)

    def _fixed_extent(self, index: int, source: Views, span: range) -> Extent:
        """The same whichever cameras a clip draws, so that its pictures recur and their latents are found again."""
        if (index, span) not in self._fixed_extents:
            centres, reach = self._extent(index, source, list(source.labels), span)
            jitter = np.random.default_rng([self.config.seed, index, span.start, span.stop]).uniform(*_REACH_JITTER)
            self._fixed_extents[index, span] = Extent(centres, reach * jitter)
        return self._fixed_extents[index, span]

    def _extent(self, index: int, source: Views, references: list[str], span: range) -> Extent:
        """From the references alone, as when generating, so that the model learns the depth that they leave open."""
        rig = [cameras[span.start] for cameras in source.cameras.values()]
        try:
            return locate_subject(source.select(references, span), convergence(rig))
        except InputError:  # the subject is out of these views just now
            pass
        try:
            centres, reach = locate_subject(source)
        except InputError as error:
            raise InputError(f"In {self.subjects[index].folder}: {error}") from error
        return Extent(centres[span.start : span.stop], reach)


def load_batches(clips: Clips, steps: range, workers: int) -> Iterator[Batch]:
    """A batch depends on its step alone, so resuming needs no state from the loader."""
    loader = DataLoader(
        _ErrorsAsValues(clips), batch_size=None, sampler=steps, num_workers=workers, collate_fn=_identity
    )
    for batch in loader:
        if isinstance(batch, InputError):
            raise batch
        yield batch


class _ErrorsAsValues(Dataset):
    """Returns an `InputError`, since PyTorch replaces the message of one raised in a worker with its traceback."""

    def __init__(self, clips: Clips) -> None:
        self.clips = clips

    def __getitem__(self, step: int) -> Batch | InputError:
        try:
            return self.clips[step]
        except InputError as error:
            return error


def _identity(batch: object) -> object:
    return batch
