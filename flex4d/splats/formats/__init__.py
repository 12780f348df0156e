"""Splat files. These two functions take and give the world's axes; in the files −Y is up."""

from pathlib import Path

import torch

from flex4d.cameras.camera import WORLD_TO_SPLAT_FILE
from flex4d.files import write_bytes
from flex4d.splats.formats import ply, splat
from flex4d.splats.splats import Splats

ENDINGS = {"ply": ".ply", "splat": ".splat"}
_ENCODERS = {"ply": ply.encode, "splat": splat.encode}


def write_splats(path: Path, splats: Splats, format: str) -> None:
    if not len(splats.means):  # players stop at an empty file, so a frame without the subject has one unseen splat
        sh = torch.zeros(1, *splats.sh.shape[1:])
        splats = Splats(torch.zeros(1, 3), torch.eye(1, 4), torch.full((1, 3), 1e-3), torch.zeros(1), sh)
    write_bytes(path, _ENCODERS[format](splats.transformed(WORLD_TO_SPLAT_FILE)))
