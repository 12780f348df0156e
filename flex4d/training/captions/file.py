"""captions.json, which lies in a capture's folder."""

from collections.abc import Iterable
from itertools import pairwise
from pathlib import Path
from typing import Self

from pydantic import BaseModel, Field, model_validator

from flex4d.storage.files import read_json, write_json

VERSION = 1
CAPTIONS_FILE = "captions.json"


class CaptionWindow(BaseModel):
    start: int = Field(ge=0)
    end: int
    """One past the last frame."""
    text: str
    model: str | None = None
    """The vision model that wrote the text, if one did."""


class _Captions(BaseModel):
    version: int = VERSION
    windows: list[CaptionWindow]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.version > VERSION:
            raise ValueError(f"a newer flex4d wrote these captions (format {self.version}), so flex4d needs upgrading")
        edges = [edge for w in sorted(self.windows, key=lambda w: w.start) for edge in (w.start, w.end - 0.5)]
        if any(before > after for before, after in pairwise(edges)):
            raise ValueError("each window must end after it starts, and none may overlap another")
        return self


def read_captions(folder: Path) -> list[CaptionWindow]:
    path = folder / CAPTIONS_FILE
    return read_json(path, _Captions).windows if path.exists() else []


def write_captions(folder: Path, windows: Iterable[CaptionWindow]) -> None:
    captions = _Captions(windows=sorted(windows, key=lambda window: window.start))
    write_json(folder / CAPTIONS_FILE, captions.model_dump(exclude_none=True))


def caption_at(folder: Path, frame: int) -> str:
    """The caption of the window that holds a frame, or "" if there is none."""
    return next((window.text for window in read_captions(folder) if window.start <= frame < window.end), "")
