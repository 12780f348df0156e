"""What flex4d wrote in an output folder, and what has become of those files since."""

import os
import re
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel

from flex4d.storage.files import read_json, write_json
from flex4d.storage.keys import CLOCK_TICK, Key, file_digest

STATE = ".flex4d"
RECORD = Path(STATE, "output.json")
ACTOR_MANIFEST = "actor.json"
VIEWS_MANIFEST = "transforms.json"
AVATAR_FOLDER = "avatar"
SUBJECTS_FOLDER = "subjects"
CHECK_FILE = "check.jpg"

_FILE_MANAGER_FILES = re.compile(r"\.DS_Store|Thumbs\.db|desktop\.ini|\._.*")
_ANY_SUBJECT = rf"({SUBJECTS_FOLDER}/\d+/)?"
_AVATAR_FILES = rf"{_ANY_SUBJECT}avatar/(avatar|residuals/\d+)\.safetensors"
_VIEWS_FILES = (
    rf"{_AVATAR_FILES}|{_ANY_SUBJECT}"
    r"(transforms\.json|check\.jpg|sound\.flac|images/[^/]+/\d+\.png|points/\d+\.safetensors|meshes/frame_\d+\.glb)"
)
_ACTOR_FILES = (
    r"actor\.json|gaussians\.safetensors|preview\.mp4|sound\.flac|ply/frame_\d+\.ply|splat/frame_\d+\.splat"
    rf"|check\.jpg|{_AVATAR_FILES}|(input|views)/({_VIEWS_FILES})"
)
# For each kind of folder: its manifest, a key that only flex4d writes there, and the names of its files.
_LAYOUTS = {
    "actor": (ACTOR_MANIFEST, b'"flex4d"', re.compile(_ACTOR_FILES)),
    "views": (VIEWS_MANIFEST, b'"flex4d_version"', re.compile(_VIEWS_FILES)),
}


class Stamp(NamedTuple):
    size: int
    modified: int
    """Nanoseconds."""
    digest: str


class Record(BaseModel):
    kind: str
    key: str = ""
    """The job's digest. It is empty for a folder that has lost its record."""
    method: str = ""
    files: list[str]
    stamps: dict[str, Stamp] = {}
    """Version 0.1.0 kept none."""
    written: float = 0
    """When, in seconds since 1970."""


@dataclass(frozen=True)
class Status:
    record: Record
    missing: list[str]
    changed: list[str]
    foreign: list[str]
    """Files that are not in the record."""


def list_files(folder: Path) -> list[str]:
    """Relative names of the files and links in a folder, without our state and what file managers leave."""
    found = []
    for root, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != STATE]
        links = [name for name in folders if Path(root, name).is_symlink()]
        prefix = Path(root).relative_to(folder)
        found += [(prefix / name).as_posix() for name in files + links if not _FILE_MANAGER_FILES.fullmatch(name)]
    return sorted(found)


def read_record(folder: Path) -> Record | None:
    """A folder that was copied without its hidden state is known by its manifest."""
    if (folder / RECORD).exists():
        return read_json(folder / RECORD, Record)
    for kind, (manifest, marker, names) in _LAYOUTS.items():
        if (folder / manifest).is_file() and marker in (folder / manifest).read_bytes():
            return Record(kind=kind, files=list(filter(names.fullmatch, list_files(folder))))
    return None


def stamp(path: Path) -> Stamp:
    status = path.stat()
    return Stamp(status.st_size, status.st_mtime_ns, file_digest(path)[:16])


def write_record(folder: Path, record: Record) -> None:
    write_json(folder / RECORD, record.model_dump(), indent=None)


def new_record(folder: Path, kind: str, key: Key) -> Record:
    """Of every file that the folder holds now."""
    stamps = {name: stamp(folder / name) for name in list_files(folder)}
    return Record(kind=kind, key=key.job, method=key.method, files=list(stamps), stamps=stamps, written=time.time())


def folder_status(folder: Path) -> Status | None:
    """None if flex4d has finished nothing there."""
    record = read_record(folder)
    if not record:
        return None
    present = set(list_files(folder))
    recorded = set(record.files)
    changed = [name for name in record.files if name in present and _is_changed(folder, name, record)]
    return Status(record, sorted(recorded - present), changed, sorted(present - recorded))


def _is_changed(folder: Path, name: str, record: Record) -> bool:
    if not (folder / name).is_file():  # a link to a folder, or to nothing
        return True
    status = (folder / name).stat()
    known = record.stamps.get(name)
    if known is None:
        return not record.key or status.st_mtime > (folder / RECORD).stat().st_mtime + CLOCK_TICK
    if status.st_size != known.size:
        return True
    # A file that was new when it was recorded could have changed again within the same tick of the clock.
    if status.st_mtime_ns == known.modified and status.st_mtime < record.written - CLOCK_TICK:
        return False
    return not file_digest(folder / name).startswith(known.digest)
