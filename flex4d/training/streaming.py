"""Training a small network on synthetic examples while other processes are still drawing them."""

import math
import multiprocessing
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from safetensors.numpy import load_file, save
from threadpoolctl import threadpool_limits
from torch import Tensor, nn

from flex4d.runtime.progress import Progress
from flex4d.storage.files import atomic, write_bytes

Batch = dict[str, Tensor]
Shard = dict[str, dict[str, np.ndarray]]
"""For each kind of example, its fields. Every shard has the same shapes."""

_DRAWING_SHARE = 0.7  # of the steps, over which the shards come in
_WARMUP_SHARE = 0.02
_COOLDOWN_SHARE = 0.5
_CLIP_NORM = 2
_SAVE_SECONDS = 60


class OutOfTime(Exception):
    """The sitting is over, and its state is saved."""


@dataclass(frozen=True)
class Schedule:
    steps: int
    learning_rate: float
    minutes: float | None = None
    """Stop after this long, for another call to go on."""
    finish_in: float | None = None
    """Minutes in which to finish, with fewer steps and examples if need be. The result then depends on the machine."""


class Replay:
    """The examples that have been drawn so far, on the training device."""

    def __init__(self, futures: deque, device: torch.device) -> None:
        self._futures = futures
        self._device = device
        self._store: dict[str, Batch] = {}
        self.total = len(futures)
        self.loaded = 0

    def load(self, count: int, *, wait: bool) -> None:
        """Take in shards until there are `count`. Without `wait`, only the first is waited for."""
        while self.loaded < count and (wait or not self.loaded or self._futures[0].done()):
            for kind, fields in self._futures.popleft().result().items():
                store = self._store.setdefault(kind, {})
                for name, array in fields.items():
                    values = torch.from_numpy(array)
                    if name not in store:
                        store[name] = values.new_empty((self.total, *values.shape), device=self._device)
                    store[name][self.loaded].copy_(values, non_blocking=True)
            self.loaded += 1

    def all(self, kind: str) -> Batch:
        return {name: values[: self.loaded].flatten(0, 1) for name, values in self._store[kind].items()}

    def sample(self, kind: str, size: int) -> Batch:
        """Examples chosen by torch's generator. Later ones are likelier, as they have been seen less."""
        fields = self.all(kind)
        count = len(next(iter(fields.values())))
        rows = (count * torch.rand(size, device=self._device) ** 0.6).long().clamp(max=count - 1)
        return {name: values[rows] for name, values in fields.items()}


@contextmanager
def drawing(draw: Callable[[int], Shard], shards: int, workers: int, device: torch.device) -> Iterator[Replay]:
    """Draw shards 0 to `shards` in `workers` new processes, to which `draw` is pickled; or with none, in a thread."""
    spawn = multiprocessing.get_context("spawn")
    pool = ProcessPoolExecutor(workers, spawn, _start_worker, (draw,)) if workers else ThreadPoolExecutor(1)
    try:
        yield Replay(deque(pool.submit(_draw_in_worker if workers else draw, i) for i in range(shards)), device)
    finally:
        pool.shutdown(cancel_futures=True)


_worker_draw: list[Callable[[int], Shard]] = []


def _start_worker(draw: Callable[[int], Shard]) -> None:
    _worker_draw.append(draw)
    threadpool_limits(1)
    torch.set_num_threads(1)
    cv2.setNumThreads(1)


def _draw_in_worker(index: int) -> Shard:
    return _worker_draw[0](index)


def stored(draw: Callable[[int], Shard], folder: Path, index: int) -> Shard:
    """A shard that is slow to draw, kept in a folder for later sittings."""
    path = folder / f"{index:06d}.safetensors"
    if not path.exists():
        write_bytes(path, save({f"{kind}.{name}": v for kind, own in draw(index).items() for name, v in own.items()}))
    shard: Shard = defaultdict(dict)
    for key, array in load_file(path).items():
        kind, name = key.split(".")
        shard[kind][name] = array
    return shard


def fit(
    model: nn.Module,
    optimisers: Sequence[torch.optim.Optimizer],
    loss: Callable[[Replay], Tensor],
    replay: Replay,
    schedule: Schedule,
    state: Path,
    progress: Progress,
) -> None:
    """Descend on `loss`, which samples its own batch. It goes on from the file `state`, and gives the same weights."""
    start, done = 0, 0.0
    if state.exists():
        start, done, weights, *saved = torch.load(state, "cpu", weights_only=True)
        model.load_state_dict(weights)
        for optimiser, values in zip(optimisers, saved, strict=True):
            optimiser.load_state_dict(values)
    is_timed = schedule.finish_in is not None

    def load(step: int) -> None:
        due = math.ceil(replay.total * min((step + 1) / schedule.steps / _DRAWING_SHARE, 1))
        replay.load(replay.total if is_timed else due, wait=not is_timed)

    load(start)
    seed = torch.initial_seed()
    began = saved_at = time.monotonic()
    done_before = done
    for step in range(start, schedule.steps):
        now = time.monotonic()
        minutes = (now - began) / 60
        done = max(step / schedule.steps, done_before + minutes / schedule.finish_in if schedule.finish_in else 0)
        if done >= 1:
            break
        is_late = step > start and schedule.minutes is not None and minutes >= schedule.minutes
        if is_late or now - saved_at > _SAVE_SECONDS:
            with atomic(state) as partial:
                torch.save([step, done, model.state_dict(), *(o.state_dict() for o in optimisers)], partial)
            saved_at = now
            if is_late:
                raise OutOfTime
        load(step)
        torch.manual_seed(int(np.random.SeedSequence([seed, step]).generate_state(1)[0]))
        model.zero_grad()
        loss(replay).backward()
        nn.utils.clip_grad_norm_(model.parameters(), _CLIP_NORM)
        share = min((done + 1 / schedule.steps) / _WARMUP_SHARE, 1, (1 - done) / _COOLDOWN_SHARE)
        for optimiser in optimisers:
            for group in optimiser.param_groups:
                group["lr"] = schedule.learning_rate * share
            optimiser.step()
        progress("Training", max(step + 1, int(done * schedule.steps)), schedule.steps)
    model.eval()
