"""Writing gaussians.safetensors from a fit's parts, without holding a long clip in memory."""

import json
import math
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import torch
from safetensors import safe_open
from safetensors.torch import save

from flex4d.splats.actor import PACKED_VERSION, Header, Packing, block_name
from flex4d.splats.gaussians import Gaussians, shapes
from flex4d.splats.packing import pack_block
from flex4d.storage.files import atomic, write_bytes

_DTYPES = dict.fromkeys(Gaussians._fields, torch.float16) | dict.fromkeys(("means", "times"), torch.float32)
_PACKED_BLOCK = 1 << 15  # rows


def save_part(path: Path, gaussians: Gaussians) -> None:
    """Store some of an actor's Gaussians, for `write_model`."""
    ordered = gaussians.select(gaussians.times.argsort(stable=True)).to("cpu")
    stored = {name: tensor.to(_DTYPES[name]).contiguous() for name, tensor in ordered._asdict().items()}
    write_bytes(path, save(stored))


def load_part(path: Path) -> Gaussians:
    with safe_open(path, "pt") as file:
        return Gaussians(*(file.get_tensor(name).to(torch.float32, copy=True) for name in Gaussians._fields))


def write_model(path: Path, parts: Sequence[Path], header: Header) -> None:
    """Join parts, given in order of time, into one safetensors file, holding one tensor of one part at a time."""

    def pieces(name: str) -> Iterator[torch.Tensor]:
        for part in parts:
            with safe_open(part, "pt") as file:
                yield file.get_tensor(name)

    sizes = [piece.shape for piece in pieces("sh")]
    whole = shapes(sum(size[0] for size in sizes), sizes[0][1])
    data = (piece.numpy().tobytes() for name in whole for piece in pieces(name))
    _write_tensors(path, header, {name: (_DTYPES[name], shape) for name, shape in whole.items()}, data)


def write_packed_model(path: Path, parts: Sequence[Path], header: Header) -> None:
    """Likewise, in about a third of the bytes."""
    counts: list[int] = []
    tensors = {}
    with tempfile.TemporaryFile(dir=path.parent) as spool:  # the file's index needs every block's size
        for part in map(load_part, parts):
            for first in range(0, len(part.means), _PACKED_BLOCK):
                block = part.select(slice(first, first + _PACKED_BLOCK))
                tensors[block_name(len(counts))] = torch.uint8, (spool.write(pack_block(block)),)
                counts.append(len(block.means))
        packing = Packing.model_validate({"coefficients": part.sh.shape[1], "counts": counts})
        header = header.model_copy(update={"format_version": PACKED_VERSION, "packing": packing})
        spool.seek(0)
        _write_tensors(path, header, tensors, (spool.read(size) for _, (size,) in tensors.values()))


def _write_tensors(
    path: Path, header: Header, tensors: Mapping[str, tuple[torch.dtype, tuple[int, ...]]], data: Iterable[bytes]
) -> None:
    """A safetensors file from each tensor's type and shape, and all their bytes in that order."""
    index: dict[str, object] = {"__metadata__": {"flex4d": header.model_dump_json()}}
    offset = 0
    for name, (dtype, shape) in tensors.items():
        end = offset + dtype.itemsize * math.prod(shape)
        kind = f"{'F' if dtype.is_floating_point else 'U'}{8 * dtype.itemsize}"
        index[name] = {"dtype": kind, "shape": shape, "data_offsets": (offset, end)}
        offset = end
    text = json.dumps(index).encode()
    text += b" " * (-len(text) % 8)
    with atomic(path) as partial, partial.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        file.writelines(data)
