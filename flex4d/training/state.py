"""Saving and loading the weights and the optimisers' states, for resuming.

Under FSDP, Accelerate's `save_state` pairs optimiser i with model i, so it fails for our several optimisers of one
model, and its sharded format is read by unrestricted unpickling. There, each process keeps its own shards in a file.
"""

from collections.abc import Sequence
from pathlib import Path

import torch
from accelerate import Accelerator
from torch import nn
from torch.optim import Optimizer


class State:
    def __init__(self, accelerator: Accelerator, network: nn.Module, optimisers: Sequence[Optimizer]) -> None:
        self.accelerator = accelerator
        self.parts: list[nn.Module | Optimizer] = [network, *optimisers]

    def save(self, folder: Path) -> None:
        if self.accelerator.is_fsdp2:
            folder.mkdir(exist_ok=True)
            torch.save([part.state_dict() for part in self.parts], self._shards(folder))
        else:
            self.accelerator.save_state(str(folder))

    def load(self, folder: Path) -> None:
        if self.accelerator.is_fsdp2:
            for part, saved in zip(self.parts, torch.load(self._shards(folder), weights_only=True), strict=True):
                part.load_state_dict(saved)
        else:
            self.accelerator.load_state(str(folder), load_kwargs={"weights_only": True})

    def _shards(self, folder: Path) -> Path:
        return folder / f"fsdp-rank-{self.accelerator.process_index}.pt"
