"""The folder of a training run. It is a checkpoint, with the trainer's own files under `training`."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import Literal

import torch
from accelerate import Accelerator
from accelerate.utils import broadcast_object_list
from filelock import FileLock, Timeout
from pydantic import BaseModel
from torch import nn
from torch.optim import Optimizer

from flex4d.errors import InputError
from flex4d.storage.files import read_json, write_json
from flex4d.training.curriculum import Config
from flex4d.training.optimisers import trainable

_ADAPTERS_FILE = "adapters.pt"


class RunRecord(BaseModel):
    version: Literal[1] = 1
    step: int = 0
    config: Config
    start: str | None
    """The digest of the checkpoint that was fine-tuned, or of the Wan that adapters were added to."""
    data: str
    processes: int


class TrainingState:
    """The weights and the optimisers' states, for resuming.

    Under FSDP, Accelerate's `save_state` pairs optimiser i with model i, so it fails for our several optimisers of one
    model, and its sharded format is read by unrestricted unpickling. There, each rank keeps its own shards in a file.
    It would also save frozen weights, so a network with adapters gets a file that holds only what trains.
    """

    def __init__(self, accelerator: Accelerator, network: nn.Module, optimisers: Sequence[Optimizer]) -> None:
        self.accelerator = accelerator
        self.has_frozen_weights = not all(parameter.requires_grad for parameter in network.parameters())
        weights = nn.ParameterList(trainable(network)) if self.has_frozen_weights else network
        self.parts: list[nn.Module | Optimizer] = [weights, *optimisers]

    def save(self, folder: Path) -> None:
        if self.accelerator.is_fsdp2:
            self._save_parts(self._shards(folder))
        elif not self.has_frozen_weights:
            self.accelerator.save_state(str(folder))
        elif self.accelerator.is_main_process:
            self._save_parts(folder / _ADAPTERS_FILE)

    def load(self, folder: Path) -> None:
        if self.accelerator.is_fsdp2:
            self._load_parts(torch.load(self._shards(folder), weights_only=True))
        elif self.has_frozen_weights:
            self._load_parts(torch.load(folder / _ADAPTERS_FILE, "cpu", weights_only=True))
        else:
            self.accelerator.load_state(str(folder), load_kwargs={"weights_only": True})

    def _save_parts(self, path: Path) -> None:
        path.parent.mkdir(exist_ok=True)
        torch.save([part.state_dict() for part in self.parts], path)

    def _load_parts(self, states: list[dict]) -> None:
        for part, state in zip(self.parts, states, strict=True):
            part.load_state_dict(state)

    def _shards(self, folder: Path) -> Path:
        return folder / f"fsdp-rank-{self.accelerator.process_index}.pt"


class RunFolder:
    def __init__(self, folder: Path, accelerator: Accelerator) -> None:
        self.folder = folder
        self.accelerator = accelerator
        self.training_dir = folder / "training"
        self.logs = self.training_dir / "logs"
        self.embeddings = self.training_dir / "embeddings"
        self.latents = self.training_dir / "latents"
        self._record = self.training_dir / "run.json"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Lock the folder for the main process. A refusal reaches every process."""
        lock = FileLock(self.training_dir / "lock")
        refusal = None
        if self.accelerator.is_main_process:
            is_ours = (self.training_dir / "lock").exists() or self._record.exists() or self.embeddings.is_dir()
            if self.folder.exists() and not is_ours and (self.folder.is_file() or any(self.folder.iterdir())):
                refusal = f"{self.folder} holds something other than a training run. Choose another --out."
            else:
                self.embeddings.mkdir(parents=True, exist_ok=True)
                try:
                    lock.acquire(blocking=False)
                except Timeout:
                    refusal = f"Another run is training in {self.folder}. Wait for it, or choose another --out."
        [refusal] = broadcast_object_list([refusal])
        if refusal:
            raise InputError(refusal)
        try:
            yield
        finally:
            lock.release()

    def steps_done(self, record: RunRecord) -> int:
        """How far an earlier run got. It must be one that this run would have repeated exactly."""
        if not self._record.exists():
            return 0
        old = read_json(self._record, RunRecord)
        for differs, what in (
            (old.config.past(old.step) != record.config.past(old.step), "settings"),
            (old.start != record.start, "starting checkpoint"),
            (old.data != record.data, "data"),
            (old.processes != record.processes, "number of processes"),
        ):
            if differs:
                raise InputError(
                    f"{self.folder} holds {old.step} steps of a run that differs in its {what} (see {self._record}). "
                    f"Repeat its command to resume, or fine-tune into another --out with --checkpoint {self.folder}."
                )
        return old.step

    def _state(self, step: int) -> Path:
        return self.training_dir / f"state-{step:07d}"

    def load(self, state: TrainingState, step: int) -> None:
        try:
            state.load(self._state(step))
        except (OSError, ValueError, RuntimeError, EOFError, UnpicklingError) as error:
            raise InputError(
                f"Cannot resume from {self._state(step)} ({error}). Launch it as before, with or without FSDP, or "
                f"fine-tune into another --out with --checkpoint {self.folder}."
            ) from error

    def save(self, state: TrainingState, record: RunRecord) -> None:
        """The record is written after the state and before the old state goes, so an interruption loses neither."""
        state.save(self._state(record.step))
        self.accelerator.wait_for_everyone()
        if self.accelerator.is_main_process:
            write_json(self._record, record.model_dump())
            for old in set(self.training_dir.glob("state-*")) - {self._state(record.step)}:
                shutil.rmtree(old)
