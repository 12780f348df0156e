"""The cameras whose pictures a lift's fit draws for itself. As JSON, a minute of them would take 0.6 GB to read."""

import json
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from flex4d.cameras import Camera
from flex4d.storage.files import write_bytes
from flex4d.views.views import Track, not_stored

_FILE = "undrawn.safetensors"


def save_undrawn(folder: Path, cameras: Mapping[str, Sequence[Camera]], undrawn: Collection[str]) -> None:
    """Of all the views' `cameras`, those with some labels."""
    numbers = {
        str(index): np.array([camera.numbers for camera in own])
        for index, (label, own) in enumerate(cameras.items())
        if label in undrawn
    }
    write_bytes(folder / _FILE, save(numbers, {"labels": json.dumps(list(cameras))}))


def with_undrawn(stored: Mapping[str, Track], folder: Path) -> Mapping[str, Track]:
    """A folder's tracks in their order, from those that have pictures."""
    if not (folder / _FILE).exists():
        return stored
    with safe_open(folder / _FILE, "np") as file:

        def undrawn(index: int) -> Track:
            cameras = list(map(Camera.from_numbers, file.get_tensor(str(index))))
            return Track(cameras, not_stored, has_alpha=True, real=False)

        labels = json.loads(file.metadata()["labels"])
        return {label: stored.get(label) or undrawn(index) for index, label in enumerate(labels)}
