"""JSON headers and tables of quantised columns, in a gzip stream: the container of actor.f4d and of packed data."""

import json
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

_GZIP = 31  # zlib's wbits
_MAX_PLANES = 5  # bytes of one value
_MAX_HEADER_BYTES = 1 << 16


class Column(NamedTuple):
    integers: np.ndarray
    step: float
    is_delta: bool
    """Stored as differences from the row before."""


def quantise(values: np.ndarray, step: float, is_delta: bool = False) -> list[Column]:
    """A column for each of the values (N, ...) in a row."""
    integers = np.rint(values / step).clip(-(2**30), 2**30 - 1).astype(np.int64)
    return [
        Column(column, step, is_delta)
        for column in integers.reshape(len(values), np.prod(values.shape[1:], dtype=int)).T
    ]


def quantise_colours(colours: np.ndarray, step: float, is_delta: bool = False) -> list[Column]:
    """Likewise for RGB (N, ..., 3), as red − green, green and blue − green."""
    rounded = np.rint(colours / step) * step
    rounded[..., ::2] -= rounded[..., 1:2]
    return quantise(rounded, step, is_delta)


def restored_colours(values: np.ndarray) -> np.ndarray:
    """RGB (..., 3) from those three."""
    colours = values.copy()
    colours[..., ::2] += colours[..., 1:2]
    return colours


def dequantise(columns: Sequence[Column]) -> np.ndarray:
    """(N, columns), as the player reads them."""
    return np.stack([column.integers * column.step for column in columns], 1).astype(np.float32)


def header(**fields: object) -> bytes:
    text = json.dumps(fields, separators=(",", ":")).encode()
    return len(text).to_bytes(4, "little") + text


def table(columns: Sequence[Column]) -> list[bytes]:
    """A header, then each column's byte planes."""
    entries = []
    planes = []
    for integers, step, is_delta in columns:
        stored = np.diff(integers, prepend=0) if is_delta else integers
        offset, highest = (int(stored.min()), int(stored.max())) if len(stored) else (0, 0)
        if highest - offset > 255:  # keep the common values within one low byte, so that the others are constant
            offset -= (offset - int(np.median(stored)) + 128) % 256
        size = ((highest - offset).bit_length() + 7) // 8
        entries.append({"step": step, "offset": offset, "bytes": size, "delta": is_delta})
        planes += [((stored - offset) >> 8 * plane).astype(np.uint8).tobytes() for plane in range(size)]
    return [header(count=len(columns[0].integers), columns=entries), *planes]


def deflated(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Each chunk gets a Huffman code of its own. Only runs are matched: in noise, other matches cost more bits."""
    stream = zlib.compressobj(wbits=_GZIP, strategy=zlib.Z_RLE)
    for chunk in chunks:
        yield stream.compress(chunk) + stream.flush(zlib.Z_BLOCK)
    yield stream.flush()


def deflated_size(chunks: Iterable[bytes]) -> int:
    return sum(map(len, deflated(chunks)))


def packed_table(columns: Sequence[Column]) -> bytes:
    """One table as a gzip stream of its own."""
    return b"".join(deflated(table(columns)))


def unpacked_table(data: bytes, rows: int, columns: int) -> np.ndarray:
    """float32 (rows, columns) from `packed_table`. Raises ValueError if the data hold anything else."""
    values = np.empty((columns, rows), np.float32)
    stream = zlib.decompressobj(_GZIP)
    try:
        content = stream.decompress(data, _MAX_HEADER_BYTES + _MAX_PLANES * values.size)
        start = 4 + int.from_bytes(content[:4], "little")
        layout = json.loads(content[4:start])
        if not stream.eof or layout["count"] != rows:
            raise ValueError("a table is cut short, or of another size")
        for column, entry in zip(values, layout["columns"], strict=True):
            integers = np.full(rows, entry["offset"], np.int64)
            for plane in range(min(entry["bytes"], _MAX_PLANES)):
                integers += np.frombuffer(content, np.uint8, rows, start).astype(np.int64) << 8 * plane
                start += rows
            column[:] = (integers.cumsum() if entry["delta"] else integers) * float(entry["step"])
    except (zlib.error, KeyError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(f"a table cannot be read: {error}") from error
    return values.T
