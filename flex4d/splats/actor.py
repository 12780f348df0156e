"""The Actor type, which reads its file, gaussians.safetensors, a few blocks at a time."""

import json
import math
from collections.abc import Iterator, Sequence
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field, field_validator
from safetensors import SafetensorError, safe_open

from flex4d.cameras.paths import steady_path
from flex4d.errors import InputError
from flex4d.media.soundtrack import Soundtrack
from flex4d.settings import MAX_FRAMES
from flex4d.splats.gaussians import Gaussians, concatenate, shapes
from flex4d.splats.packing import unpack_block
from flex4d.splats.splats import Splats
from flex4d.storage.files import validate
from flex4d.storage.records import AVATAR_FOLDER, VIEWS_MANIFEST
from flex4d.views import Origin, Views, open_views
from flex4d.views.folder import subject_folder
from flex4d.views.provenance import soundtrack_of
from flex4d.views.views import nearest_frames

VERSION, PACKED_VERSION = 1, 2
"""Of a model with a tensor for each field, and of a packed one."""
MODEL_FILE = "gaussians.safetensors"
_BLOCK = 1 << 15  # rows read together; rows are stored in order of time, so a moment needs few blocks
_MAX_PACKED_BLOCK = 1 << 16
KEPT_BLOCKS = 64
"""The most blocks that stay in memory."""
_FEWEST_KEPT_BLOCKS = 12
_SOLID_OPACITY = 0.2  # fainter splats do not count towards the subject's extent
_EXTENT_QUANTILES = 0.002, 0.998


class Packing(BaseModel):
    coefficients: Literal[1, 4, 9, 16]
    counts: list[Annotated[int, Field(ge=1, le=_MAX_PACKED_BLOCK)]] = Field(min_length=1)
    """Of each block's rows."""


class Header(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)

    format_version: int = VERSION
    fps: float = Field(ge=1e-3, le=1e5)
    times: list[float] = Field(min_length=1, max_length=MAX_FRAMES)
    origin: Origin = Origin()
    subjects: list[Origin] = Field(default_factory=list, exclude_if=lambda subjects: not subjects)
    packing: Packing | None = Field(default=None, exclude_if=lambda packing: not packing)

    @field_validator("format_version")
    @classmethod
    def _is_known(cls, version: int) -> int:
        if version > PACKED_VERSION:
            raise ValueError(f"a newer flex4d wrote this actor (format {version}), so flex4d needs upgrading")
        return version

    @field_validator("times")
    @classmethod
    def _rise(cls, times: list[float]) -> list[float]:
        if times[0] < 0 or times[-1] > 1e6 or (np.diff(times) <= 0).any():
            raise ValueError("times must rise from 0")
        return times


class Actor:
    """A fitted 4D model, read from an actor folder or its gaussians.safetensors as it is needed."""

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path) / MODEL_FILE if Path(path).is_dir() else Path(path)
        if not self.path.is_file():
            raise InputError(
                f"{path} is not an actor: it has no {MODEL_FILE}. Make one with `flex4d lift` or `flex4d fit`."
            )
        try:
            with safe_open(self.path, "pt") as file:
                header = validate(json.loads((file.metadata() or {})["flex4d"]), Header, self.path)
                self._packing = header.packing
                self.count, coefficients = _size_of(file, header.packing)
        except InputError:
            raise
        except (SafetensorError, KeyError, ValueError) as error:
            raise self._damaged(error) from error
        self.sh_degree = math.isqrt(coefficients) - 1
        self.fps = header.fps
        self.origin = header.origin
        self.subjects: Sequence[Origin] = header.subjects
        """If there are several, the origin of each."""
        self.times: Sequence[float] = header.times
        """The moments that were filmed, in seconds."""
        self.format_version = header.format_version
        blocks = len(header.packing.counts) if header.packing else math.ceil(self.count / _BLOCK)
        spans = (self._read_block(index)[1:] for index in range(blocks))
        self._firsts, self._lasts = np.array([(np.fmin.reduce(born), np.fmax.reduce(dead)) for born, dead in spans]).T
        busiest = max(len(self.blocks_at(time)) for time in self.times[:: len(self.times) // 100 + 1])
        self._block = lru_cache(min(max(busiest + 2, _FEWEST_KEPT_BLOCKS), KEPT_BLOCKS))(self._read_block)

    def at(self, time: float) -> Splats:
        """The splats that are visible at a time in seconds."""
        blocks = [self._block(index) for index in self.blocks_at(time)]
        moment = np.float32(time)
        chosen = [np.flatnonzero((births <= moment) & (moment <= deaths)) for _, births, deaths in blocks]
        ends = np.cumsum([len(rows) for rows in chosen])
        visible = Gaussians(*(field.new_empty(ends[-1], *field.shape[1:]) for field in blocks[0][0]))
        for (block, _, _), rows, end in zip(blocks, chosen, ends, strict=True):
            for field, whole in zip(block, visible, strict=True):
                field.numpy().take(rows, 0, whole.numpy()[end - len(rows) : end], "clip")  # "raise" would buffer
        return visible.pose(time)

    def input_views(self) -> Views | None:
        """The matted footage with its real cameras, which only a lifted actor has."""
        folder = self.path.with_name("input")
        return open_views(folder) if (folder / VIEWS_MANIFEST).is_file() else None

    def soundtrack(self) -> Soundtrack | None:
        """The clip's sound. For an actor of version 0.1.0 it is found through the matted input."""
        if self.origin.source_digest is None and (views := self.input_views()):
            return soundtrack_of(views)
        return Soundtrack.kept_in(self.path.parent, self.origin.start)

    def avatar_folders(self) -> dict[int, Path]:
        """Those of the subjects that have an avatar, by each one's index."""
        folders = (avatar_folder(self.path.parent, index) for index in range(len(self.subjects) or 1))
        return {index: folder for index, folder in enumerate(folders) if folder.is_dir()}

    def blocks_at(self, time: float) -> tuple[int, ...]:
        """The numbers of one or more blocks that hold all that is visible at a time."""
        moment = np.float32(time)
        return tuple(np.flatnonzero((self._firsts <= moment) & (moment <= self._lasts)).tolist()) or (0,)

    def block(self, index: int) -> Gaussians:
        return self._block(index)[0]

    def blocks(self) -> Iterator[Gaussians]:
        """The whole model a piece at a time, in order of time."""
        return (self._read_block(index)[0] for index in range(len(self._firsts)))

    def gaussians(self) -> Gaussians:
        """The whole model, in memory."""
        return concatenate(list(self.blocks()))

    def frame_times(self, fps: float | None = None) -> list[float]:
        """The moments of a sequence that plays at an even rate.

        At the actor's own rate, a filmed moment stands in for a tick less than half a frame from it.
        """
        rate = fps or self.fps
        filmed = np.array(self.times)
        count = round((filmed[-1] - filmed[0]) * self.fps + 1) * rate / self.fps
        if not 0 < count <= 20 * MAX_FRAMES:
            raise InputError(f"{rate:g} frames a second would make {count:,.0f} frames. Choose another --fps.")
        ticks = np.minimum(filmed[0] + np.arange(max(round(count), 1)) / rate, filmed[-1])
        nearest = filmed[nearest_frames(filmed, ticks)]
        return np.where((rate == self.fps) & (np.abs(nearest - ticks) < 0.5 / rate), nearest, ticks).tolist()

    def extent(self, times: Sequence[float]) -> tuple[np.ndarray, float]:
        """A smooth path of the subject's middle [len(times), 3], and the distance from it within which it stays."""
        filmed, centres, radius = self._extent
        return np.stack([np.interp(times, filmed, axis) for axis in centres.T], 1), radius

    @cached_property
    def _extent(self) -> tuple[Sequence[float], np.ndarray, float]:
        centres = np.full((len(self.times), 3), np.nan)
        radii = np.zeros(len(self.times))
        for frame, time in enumerate(self.times):
            splats = self.at(time)
            solid = np.flatnonzero(splats.opacities.numpy() > _SOLID_OPACITY)
            points = splats.means.numpy().take(solid[::3], 0)
            if len(points):
                centres[frame] = np.quantile(points, _EXTENT_QUANTILES, axis=0).mean(0)
                radii[frame] = np.quantile(np.linalg.norm(points - centres[frame], axis=1), _EXTENT_QUANTILES[1])
        return self.times, *steady_path(self.times, centres, radii)

    def _damaged(self, cause: object) -> InputError:
        return InputError(
            f"{self.path} is damaged or not a flex4d actor ({cause}). Copy it again, or run the fit again."
        )

    def _read_block(self, index: int) -> tuple[Gaussians, np.ndarray, np.ndarray]:
        with safe_open(self.path, "pt") as file:  # opened anew, so that its mapped pages are given back
            if self._packing:
                try:
                    data = file.get_tensor(block_name(index)).numpy().tobytes()
                    block = unpack_block(data, self._packing.counts[index], self._packing.coefficients)
                except (SafetensorError, TypeError, ValueError) as error:
                    raise self._damaged(error) from error
            else:
                rows = slice(index * _BLOCK, min((index + 1) * _BLOCK, self.count))
                fields = (file.get_slice(name)[rows] for name in Gaussians._fields)
                block = Gaussians(*(field.to(torch.float32, copy=True) for field in fields))
        if not all(tensor.sum().isfinite() for tensor in block):
            raise self._damaged("it holds numbers that are not finite")
        births, deaths = block.lifetimes()
        return block, births.numpy(), deaths.numpy()


def _size_of(file: safe_open, packing: Packing | None) -> tuple[int, int]:
    """A model's count of Gaussians, and of each colour's coefficients."""
    if packing:
        return sum(packing.counts), packing.coefficients
    found = {name: tuple(file.get_slice(name).get_shape()) for name in Gaussians._fields}
    count, coefficients, _ = found["sh"]
    if coefficients not in (1, 4, 9, 16) or found != shapes(count, coefficients) or not count:
        raise ValueError("its tensors do not fit together")
    return count, coefficients


def block_name(index: int) -> str:
    return f"block_{index:06d}"


def avatar_folder(folder: Path, index: int) -> Path:
    """Where an actor folder keeps a subject's avatar. The main subject's is at the top, as a lone one's is."""
    return (subject_folder(folder, index) if index else folder) / AVATAR_FOLDER


ActorSource = str | Path | Actor


def open_actor(source: ActorSource) -> Actor:
    return source if isinstance(source, Actor) else Actor(source)
