"""The folder of a training run. It is a checkpoint, with the trainer's own files under `training`."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from pickle import UnpicklingError
from typing import Literal

from accelerate import Accelerator
from accelerate.utils import broadcast_object_list
from filelock import FileLock, Timeout
from pydantic import BaseModel

from flex4d.errors import InputError
from flex4d.storage.files import read_json, write_json
from flex4d.training.curriculum import Config
from flex4d.training.state import State


class Record(BaseModel):
    version: Literal[1] = 1
    step: int = 0
    config: Config
    start: str | None
    """The digest of the checkpoint that was fine-tuned."""
    data: str
    processes: int


class RunFolder:
    def __init__(self, folder: Path, accelerator: Accelerator) -> None:
        self.folder, self.accelerator = folder, accelerator
        self.own = folder / "training"
        self.logs, self.embeddings, self._record = self.own / "logs", self.own / "embeddings", self.own / "run.json"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Lock the folder for the main process. A refusal reaches every process."""
        lock, refusal = FileLock(self.own / "lock"), None
        if self.accelerator.is_main_process:
            is_ours = (self.own / "lock").exists() or self._record.exists() or self.embeddings.is_dir()
            if self.folder.exists() and not is_ours and (self.folder.is_file() or any(self.folder.iterdir())):
                refusal = f"{self.folder} holds something other than a training run. Choose another --out."
            else:
                self.embeddings.mkdir(parents=True, exist_ok=True)
                try:
                    lock.acquire(blocking=False)
                except Timeout:
                    refusal = f"Another run is training in {self.folder}. Wait for it, or choose another --out."
        if refusal := broadcast_object_list([refusal])[0]:
            raise InputError(refusal)
        try:
            yield
        finally:
            lock.release()

    def steps_done(self, record: Record) -> int:
        """How far an earlier run got. It must be one that this run would have repeated exactly."""
        if not self._record.exists():
            return 0
        old = read_json(self._record, Record)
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
        return self.own / f"state-{step:07d}"

    def load(self, state: State, step: int) -> None:
        try:
            state.load(self._state(step))
        except (OSError, ValueError, RuntimeError, EOFError, UnpicklingError) as error:
            raise InputError(
                f"Cannot resume from {self._state(step)} ({error}). Launch it as before, with or without FSDP, or "
                f"fine-tune into another --out with --checkpoint {self.folder}."
            ) from error

    def save(self, state: State, record: Record) -> None:
        """The record is written after the state and before the old state goes, so an interruption loses neither."""
        state.save(self._state(record.step))
        self.accelerator.wait_for_everyone()
        if self.accelerator.is_main_process:
            write_json(self._record, record.model_dump())
            for old in set(self.own.glob("state-*")) - {self._state(record.step)}:
                shutil.rmtree(old)
