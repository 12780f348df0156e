"""TensorBoard curves and sample grids."""

from pathlib import Path
from typing import Self

import torch

from flex4d.generation.diffusion.codecs import Codec
from flex4d.generation.diffusion.sampling import Network, Sampling, denoise
from flex4d.generation.diffusion.spec import Spec
from flex4d.settings import DiffusionSettings
from flex4d.training.clips import Batch

_GRID_PICTURES = 16  # in a row


class Monitor:
    """Only the process that is given a folder writes, but all must sample, as a sharded network needs them all."""

    def __init__(self, folder: Path | None, steps_done: int) -> None:
        from torch.utils.tensorboard import SummaryWriter  # from the `train` extra

        self.writer = SummaryWriter(str(folder), purge_step=steps_done + 1, flush_secs=30) if folder else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self.writer:
            self.writer.close()

    def scalars(self, step: int, values: dict[str, float]) -> None:
        if self.writer:
            for name, value in values.items():
                self.writer.add_scalar(name, value, step)

    def sample(self, step: int, network: Network, codec: Codec, batch: Batch, spec: Spec) -> None:
        """One clip's pictures in a row, above what the model makes of them. The known ones appear in both rows."""
        truth = batch.pictures[0].flatten(0, 1)
        known = batch.known[0]
        clean = codec.encode(truth).unflatten(0, known.shape)
        sampling = Sampling.of(DiffusionSettings(), spec)
        with torch.compiler.set_stance("force_eager"):
            generated = denoise(network, clean, known, batch.poses[0], batch.text[0], sampling, seed=0)
        if self.writer:
            rows = torch.stack([truth, codec.decode(generated.flatten(0, 1))])[:, :_GRID_PICTURES]
            on_white = (rows[..., :3].int() + 255 - rows[..., 3:]).clamp(0, 255).byte()
            grid = on_white.transpose(1, 2).flatten(2, 3).flatten(0, 1)
            self.writer.add_image("truth above, generated below", grid, step, dataformats="HWC")
