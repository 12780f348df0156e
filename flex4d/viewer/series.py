"""Values that change with each frame, stored as weighted sums of sparse components. player/series.js reads them."""

from typing import NamedTuple

import numpy as np

from flex4d.storage.tables import Column, deflated_size, dequantise, quantise, table

_WEIGHT_STEP = 1 / 1024
_BYTES_PER_ENTRY = 0.8  # a first guess
_SHRINK = 0.98  # beyond what the last try missed by
_ROUNDING = 0.38  # less than a half, as a zero costs far less than a one


class Block(NamedTuple):
    """Some consecutive frames."""

    weights: np.ndarray  # (frames, rank)
    indices: np.ndarray  # rising, into the flattened components (rank, width)
    integers: np.ndarray
    step: float
    width: int

    def frame(self, index: int) -> np.ndarray:
        """(width,)"""
        components, places = np.divmod(self.indices, self.width)
        values = self.weights[index, components] * self.integers * self.step
        return np.bincount(places, values, self.width).astype(np.float32)

    def chunks(self) -> list[bytes]:
        entries = Column(self.indices, 1, True), Column(self.integers, self.step, False)
        return table(quantise(self.weights.ravel(), _WEIGHT_STEP)) + table(entries)


def low_rank(frames: np.ndarray, finest_step: float, budget: float) -> Block:
    """The principal components of frames (T, width), with the finest step that fits in about `budget` bytes."""
    basis = np.linalg.eigh(frames @ frames.T)[1][:, ::-1]
    components = (basis.T @ frames).ravel()
    sizes = np.abs(components)
    most = min(int(budget / _BYTES_PER_ENTRY), len(sizes) - 1)
    step = max(finest_step, float(np.partition(sizes, -most - 1)[-most - 1]) / (1 - _ROUNDING))
    integers = np.sign(components) * np.floor(sizes / step + _ROUNDING)
    weights = dequantise(quantise(basis, _WEIGHT_STEP))
    return _within(Block(weights, *_entries(integers), step, frames.shape[1]), sizes, budget)


def sparse_frame(integers: np.ndarray, gains: np.ndarray, budget: float) -> Block:
    """One frame (width,), with as many of its entries as fit in `budget` bytes, by their gains (width,)."""
    return _within(Block(np.ones((1, 1)), *_entries(integers), 1, len(integers)), gains, budget)


def _entries(integers: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    indices = np.flatnonzero(integers)
    return indices, integers[indices].astype(np.int32)


def _within(block: Block, gains: np.ndarray, budget: float) -> Block:
    while len(block.indices) and (size := deflated_size(block.chunks())) > budget:
        count = int(_SHRINK * len(block.indices) * budget / size)
        kept = np.sort(np.argpartition(-gains[block.indices], count)[:count])
        block = block._replace(indices=block.indices[kept], integers=block.integers[kept])
    return block
