"""Calibrated captures in each tool's layout. A reader is a module with `matches(folder)` and `read(folder, fps)`."""

import os
from pathlib import Path

from flex4d.views.layouts import actorshq, dfa, easyvolcap, fourdanyone, nerfstudio
from flex4d.views.views import Views

CAMERA_FILES = ("transforms.json", "cameras.json", "calibration.csv", "intri.yml", "extri.yml", "CamPose.inf")
_READERS = (nerfstudio, actorshq, easyvolcap, dfa, fourdanyone)


def read_capture(folder: Path, fps: float | None = None) -> Views | None:
    """The folder's views, or None if it is in no known layout. `fps` is the rate of a layout that has none."""
    return next((reader.read(folder, fps) for reader in _READERS if reader.matches(folder)), None)


def find_captures(root: Path) -> list[Path]:
    """Every capture at or under a folder, in order of their names."""
    found = []
    seen = set()
    for name, folders, _ in os.walk(root, followlinks=True):
        folder = Path(name)
        is_new = folder.resolve() not in seen
        seen.add(folder.resolve())
        is_capture = is_new and not dfa.is_animal(folder) and any(reader.matches(folder) for reader in _READERS)
        if is_capture:
            found.append(folder)
        folders[:] = sorted(child for child in folders if child[0] != ".") if is_new and not is_capture else []
    return found
