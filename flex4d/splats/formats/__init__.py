"""Splat files. The functions here take and give the world's axes, where +Z is up."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from plyfile import PlyParseError

from flex4d.cameras.camera import WORLD_TO_SPLAT_FILE, WORLD_TO_Y_UP
from flex4d.errors import InputError
from flex4d.splats.formats import packed, ply, sog, splat, spz
from flex4d.splats.splats import Splats
from flex4d.storage.files import atomic

WORLD_TO_FILE = {"-y": WORLD_TO_SPLAT_FILE, "y": WORLD_TO_Y_UP, "z": np.eye(3), "-z": np.diag([1.0, -1, -1])}
"""By the axis that is up in the file."""


class Format(NamedTuple):
    ending: str
    up: str
    write: Callable[[Path, Splats], None]
    bytes: tuple[int, int]
    """For each splat, and for each of its higher harmonics."""
    padding_bytes: float | None = None
    """For each harmonic that is padded with zeros, if the format has readers that take degree 3 for granted."""


FORMATS = {
    "ply": Format(".ply", "-y", ply.write, (68, 12), 12),
    "splat": Format(".splat", "-y", splat.write, (32, 0)),
    "compressed-ply": Format(".compressed.ply", "-y", packed.write_compressed, (16, 3)),
    "spz": Format(".spz", "y", spz.write, (16, 2), 0.1),  # its specification has +Y up, and its readers turn it
    "sog": Format(".sog", "-y", sog.write, (17, 3)),
}
_MAX_COEFFICIENTS = 16


def _coefficients(format: str, held: int, max_degree: int | None) -> tuple[int, int]:
    """How many of the `held` coefficients of each colour a file keeps, and how many zeros follow them."""
    kept = held if max_degree is None else min(held, (max_degree + 1) ** 2)
    is_padded = FORMATS[format].padding_bytes is not None and max_degree != 0
    return kept, _MAX_COEFFICIENTS - kept if is_padded else 0


def sequence_bytes_per_splat(format: str, sh_degree: int, max_degree: int | None = None) -> float:
    """What a splat takes in one frame's file. `sh_degree` is the actor's, and `max_degree` as in `write_splats`."""
    kept, padding = _coefficients(format, (sh_degree + 1) ** 2, max_degree)
    plain, harmonic = FORMATS[format].bytes
    return plain + harmonic * (kept - 1) + (FORMATS[format].padding_bytes or 0) * padding


def write_splats(path: Path, splats: Splats, format: str, max_degree: int | None = None) -> None:
    """Harmonics above `max_degree` are dropped. Unless it is 0, PLY and SPZ are padded with zeros to degree 3."""
    if not len(splats.means):  # players stop at an empty file, so a frame without the subject has one unseen splat
        sh = torch.zeros(1, *splats.sh.shape[1:])
        splats = Splats(torch.zeros(1, 3), torch.eye(1, 4), torch.full((1, 3), 1e-3), torch.full((1,), 1e-3), sh)
    kept, padding = _coefficients(format, splats.sh.shape[1], max_degree)
    splats = splats._replace(sh=splats.sh[:, :kept]).transformed(WORLD_TO_FILE[FORMATS[format].up])
    if padding:
        splats = splats._replace(sh=torch.nn.functional.pad(splats.sh, (0, 0, 0, padding)))
    with atomic(path) as partial:
        FORMATS[format].write(partial, splats)


def splat_files(path: Path) -> list[Path]:
    """The file to read, then any that go with it. A folder stands for the loose SOG in it."""
    main = path / sog.META if path.is_dir() else path
    if main.suffix.lower() not in _READERS or not main.is_file():
        raise InputError(
            f"{path} is not a splat file. Give an existing .ply, .splat, .spz or .sog, or a SOG's {sog.META} or folder."
        )
    return [main, *sorted(main.parent.glob("*.webp"))] if main.suffix.lower() == ".json" else [main]


def read_splats(path: Path, up: str | None = None) -> Splats:
    """Any of the formats, by the file's ending. `up` names the file's upward axis if it is not the format's own."""
    main = splat_files(path)[0]
    read, usual_up = _READERS[main.suffix.lower()]
    if up not in (None, *WORLD_TO_FILE):
        raise InputError(f"{up!r} cannot be up. Choose one of {', '.join(WORLD_TO_FILE)}.")
    try:
        with np.errstate(all="ignore"):
            splats = read(main)
    except InputError:
        raise
    except (ValueError, LookupError, PlyParseError) as error:
        raise InputError(f"{path} is damaged, or not Gaussian splats ({error}). Export it again.") from error
    return splats.transformed(WORLD_TO_FILE[up or usual_up].T)


def _read_any_ply(path: Path) -> Splats:
    data = ply.parse(path)
    return packed.read_compressed(data) if "chunk" in data else ply.decode(data)


_READERS: dict[str, tuple[Callable[[Path], Splats], str]] = {
    ".ply": (_read_any_ply, FORMATS["ply"].up),
    ".splat": (splat.read, FORMATS["splat"].up),
    ".spz": (spz.read, FORMATS["spz"].up),
    ".sog": (sog.read, FORMATS["sog"].up),
    ".json": (sog.read, FORMATS["sog"].up),
}
"""By ending, with the axis that is usually up."""
