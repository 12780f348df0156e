"""Splat files. The functions here take and give the world's axes, where +Z is up."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from plyfile import PlyParseError

from flex4d.cameras.camera import WORLD_TO_SPLAT_FILE, WORLD_TO_Y_UP
from flex4d.errors import InputError
from flex4d.files import atomic
from flex4d.splats.formats import packed, ply, splat
from flex4d.splats.splats import Splats

WORLD_TO_FILE = {"-y": WORLD_TO_SPLAT_FILE, "y": WORLD_TO_Y_UP, "z": np.eye(3), "-z": np.diag([1.0, -1, -1])}
"""By the axis that is up in the file."""


class Format(NamedTuple):
    ending: str
    up: str
    write: Callable[[Path, Splats], None]
    bytes: tuple[int, int]
    """For each splat, and for each of its higher harmonics."""


FORMATS = {
    "ply": Format(".ply", "-y", ply.write, (56, 12)),
    "splat": Format(".splat", "-y", splat.write, (32, 0)),
    "compressed-ply": Format(".compressed.ply", "-y", packed.write_compressed, (16, 3)),
    "spz": Format(".spz", "y", packed.write_spz, (16, 2)),  # its specification has +Y up, and its readers turn it
}


def write_splats(path: Path, splats: Splats, format: str) -> None:
    if not len(splats.means):  # players stop at an empty file, so a frame without the subject has one unseen splat
        sh = torch.zeros(1, *splats.sh.shape[1:])
        splats = Splats(torch.zeros(1, 3), torch.eye(1, 4), torch.full((1, 3), 1e-3), torch.full((1,), 1e-3), sh)
    with atomic(path) as partial:
        FORMATS[format].write(partial, splats.transformed(WORLD_TO_FILE[FORMATS[format].up]))


def read_splats(path: Path, up: str | None = None) -> Splats:
    """Any of the formats, by the file's ending. `up` names the file's upward axis if it is not the format's own."""
    if (format := path.suffix.lower()[1:]) not in _READERS or not path.is_file():
        raise InputError(f"{path} is not a splat file. Give an existing .ply, .splat or .spz.")
    if up not in (None, *WORLD_TO_FILE):
        raise InputError(f"{up!r} cannot be up. Choose one of {', '.join(WORLD_TO_FILE)}.")
    try:
        with np.errstate(all="ignore"):
            splats = _READERS[format](path)
    except InputError:
        raise
    except (ValueError, LookupError, PlyParseError) as error:
        raise InputError(f"{path} is damaged, or not Gaussian splats ({error}). Export it again.") from error
    return splats.transformed(WORLD_TO_FILE[up or FORMATS[format].up].T)


def _read_any_ply(path: Path) -> Splats:
    data = ply.parse(path)
    return packed.read_compressed(path, data) if "chunk" in data else ply.decode(data)


_READERS = {"ply": _read_any_ply, "splat": splat.read, "spz": packed.read_spz}
