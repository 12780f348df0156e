"""Examples in files, drawn by a pool of processes while training reads the ones that are ready."""

import itertools
import multiprocessing
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import numba
import numpy as np
import torch
from safetensors.numpy import save_file
from safetensors.torch import load_file
from torch import Tensor

from flex4d.devices import free_memory
from flex4d.files import atomic
from flex4d.resources import check_memory
from flex4d.training.surface.examples import examples
from flex4d.training.synth.bvh import Capture

SHARD = 96
EXAMPLE_BYTES = 182_000
_THREAD_COUNTS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS", "OPENCV_FOR_THREADS_NUM"
Batch = dict[str, Tensor]


class Shards:
    """Some of a folder's shards, gathered in order on the device, or in the host's memory if they would crowd it."""

    def __init__(self, paths: Sequence[Path], drawing: dict[Path, Future], device: torch.device) -> None:
        self._paths, self._drawing, self._device = paths, drawing, device
        self.count, self.loaded = SHARD * len(paths), 0
        self._home = device if self.count * EXAMPLE_BYTES < free_memory(device) / 2 else torch.device("cpu")
        if self._home.type == "cpu":
            check_memory(self.count * EXAMPLE_BYTES)
        self._rows: Batch = {}

    def load_next(self) -> bool:
        """Waits for it to be drawn. Returns whether it is new, rather than left by an earlier run."""
        path = self._paths[self.loaded // SHARD]
        if path in self._drawing:
            self._drawing[path].result()
        for name, values in load_file(path).items():
            if name not in self._rows:
                self._rows[name] = values.new_empty(self.count, *values.shape[1:], device=self._home)
            self._rows[name][self.loaded : self.loaded + SHARD] = values
        self.loaded += SHARD
        return path in self._drawing

    def __getitem__(self, rows: Tensor) -> Batch:
        rows = rows.to(self._home)
        return {name: values[rows].to(self._device) for name, values in self._rows.items()}


@contextmanager
def drawing(paths: Sequence[Path], captures: Sequence[Capture], seed: int) -> Iterator[dict[Path, Future]]:
    """Draw the missing shards in order, on all cores but one. A shard depends only on the seed and its name."""
    missing = [path for path in paths if not path.exists()]
    workers = min(numba.config.NUMBA_NUM_THREADS - 1, len(missing) // 2)
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("spawn")) if workers > 1 else ThreadPoolExecutor(1)
    try:
        # The processes start during `submit`, and their libraries read these as they load.
        with patch.dict(os.environ, dict.fromkeys(_THREAD_COUNTS if workers > 1 else (), "1")):
            futures = {path: pool.submit(_draw, path, SHARD, captures, seed) for path in missing}
        yield futures
    finally:
        pool.shutdown(cancel_futures=True)


def _draw(path: Path, count: int, captures: Sequence[Capture], seed: int) -> None:
    rows = list(itertools.islice(examples(np.random.default_rng([seed, int(path.stem)]), captures), count))
    with atomic(path) as partial:
        save_file({name: np.stack([row[name] for row in rows]) for name in rows[0]}, partial)
