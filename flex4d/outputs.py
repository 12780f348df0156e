"""Output folders that resume, never mix two runs, and never overwrite what flex4d did not write.

A run builds its result in `.flex4d/work` inside the folder. Renaming that to `.flex4d/ready` is the commit point:
the old result is untouched until then, and from then on any later run can finish moving the new one into place.
"""

import hashlib
import json
import os
import shutil
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import lru_cache
from importlib.metadata import version
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel

from flex4d import team
from flex4d.errors import InputError
from flex4d.files import PARTIAL, read_json, write_json
from flex4d.settings import MAX_FRAMES

STATE = ".flex4d"
_RECORD = Path(STATE, "output.json")
_MANIFESTS = ("actor.json", "transforms.json")
_LITTER = (".DS_Store", "Thumbs.db", "desktop.ini")
_CLOCK_TICK = 3  # seconds; FAT keeps times to two


class _Record(BaseModel):
    kind: str
    key: str
    files: list[str]


@dataclass(frozen=True)
class Output:
    finished: bool
    """The folder already holds this very result, so there is nothing to write."""
    work: Path
    """Where to write the result. It keeps what an interrupted run with the same key wrote."""
    scratch: Path
    """Like `work`, for files that are not part of the result."""


def fingerprint(*parts: object) -> str:
    """A key for a result: the release, and the repr of everything that the result depends on."""
    return hashlib.sha256(repr((version("flex4d"), parts)).encode()).hexdigest()


def file_digest(path: Path) -> str:
    """Each stage of a lift asks, so the answer is kept, unless the file is so new that a change might not show."""
    status = path.stat()
    if time.time() - max(status.st_mtime, status.st_ctime) < _CLOCK_TICK:
        return _digest.__wrapped__(path)
    return _digest(path, status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


@lru_cache(MAX_FRAMES)
def _digest(path: Path, *identity: int) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@contextmanager
def output_folder(
    folder: Path,
    kind: str,
    key: str,
    *,
    overwrite: bool = False,
    keep: tuple[str, ...] = (),
    reads: Sequence[Path] = (),
) -> Iterator[Output]:
    """Claim a folder for the result that `key` identifies, and publish `work` there if the block succeeds.

    Our own earlier output is replaced, but a finished actor only with `overwrite`, and never a file that the run
    `reads`. The sub-folders named in `keep` are output folders with keys of their own, so they carry over into
    `work` whatever this key is. In a team, the leader claims the folder for everybody.
    """
    home = folder.resolve()
    if inside := next((path for path in {path.parent for path in reads} if path.resolve().is_relative_to(home)), None):
        raise InputError(
            f"The input in {inside} lies inside --out {folder}, which would be replaced. Choose another --out."
        )
    with _claimed(folder, kind, key, overwrite, keep) if team.place()[0] == 0 else nullcontext(False) as finished:
        yield Output(team.from_leader(finished), folder / STATE / "work", folder / STATE / "scratch")
        team.wait()
    team.wait()


@contextmanager
def _claimed(folder: Path, kind: str, key: str, overwrite: bool, keep: tuple[str, ...]) -> Iterator[bool]:
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder as --out.")
    state, is_new = folder / STATE, not folder.exists()
    if not state.exists():
        _check_ours(folder, None)
    state.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(state / "lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another run is writing to {folder}. Wait for it, or choose another --out.") from None
    work = state / "work"
    try:
        with lock:
            _publish(folder)
            record = _record(folder)
            is_whole = record is not None and all((folder / name).exists() for name in record.files)
            if record and is_whole and record.key == key:
                yield True
                return
            _check_ours(folder, record)
            if record and record.kind == "actor" and record.key != key and not overwrite:
                raise InputError(
                    f"{folder} holds a finished actor. Pass --overwrite to replace it, or choose another --out."
                )
            _prepare(folder, key, keep)
            yield False
            for partial in work.rglob(f"{PARTIAL}*"):
                partial.unlink()
            write_json(work / _RECORD, {"kind": kind, "key": key, "files": _files(work)}, indent=None)
            work.rename(state / "ready")
            _publish(folder)
    except InputError:
        if is_new and not _record(folder) and not any(_is_content(path) for path in folder.rglob("*")):
            shutil.rmtree(folder)
        raise


def _is_content(path: Path) -> bool:
    return path.is_file() and path.parent.name != STATE


def _record(folder: Path) -> _Record | None:
    return read_json(folder / _RECORD, _Record) if (folder / _RECORD).exists() else None


def _files(folder: Path) -> list[str]:
    """Relative names of the files and links in a folder, without our state and what file managers leave."""
    found = []
    for root, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if name != STATE]
        links = [name for name in folders if Path(root, name).is_symlink()]
        prefix = Path(root).relative_to(folder)
        found += [(prefix / name).as_posix() for name in files + links if name not in _LITTER]
    return sorted(found)


def _check_ours(folder: Path, record: _Record | None) -> None:
    if foreign := sorted(set(_files(folder)).difference(record.files if record else ())):
        raise InputError(
            f"{folder} holds {foreign[0]}, which this command did not write. Move it, or choose another --out."
        )


def _prepare(folder: Path, key: str, keep: tuple[str, ...]) -> None:
    state = folder / STATE
    work, stamp = state / "work", state / "key"
    if not stamp.exists() or stamp.read_text() != json.dumps(key) + "\n":
        stamp.unlink(missing_ok=True)
        for path in (state / "scratch", *work.glob("*")):
            if path.name not in keep:
                _remove(path)
        write_json(stamp, key)
    work.mkdir(exist_ok=True)
    (state / "scratch").mkdir(exist_ok=True)
    for name in keep:
        if (folder / name).is_dir() and not (work / name).exists():
            copy = state / "scratch" / name
            _remove(copy)
            shutil.copytree(folder / name, copy, copy_function=_link_or_copy)
            copy.rename(work / name)


def _link_or_copy(source: str, target: str) -> None:
    try:
        os.link(source, target)
    except OSError:  # exFAT drives and some network shares have no hard links
        shutil.copy2(source, target)


def _publish(folder: Path) -> None:
    """Move a committed result into place. Every step can be repeated, and the manifest is absent while files move."""
    state = folder / STATE
    ready = state / "ready"
    if _record(ready):
        if old := _record(folder):
            ours = set(old.files)
            for name in sorted(ours.intersection(_files(folder)), key=lambda name: name not in _MANIFESTS):
                (folder / name).unlink()
            tops = {name.split("/")[0] for name in ours} - {STATE}
            for path in folder.iterdir():
                if path.name in tops and not _files(path):
                    _remove(path)
            (folder / _RECORD).unlink()
        for path in sorted(ready.iterdir(), key=lambda path: path.name in _MANIFESTS):
            if path.name != STATE:
                _move_in(path, folder / path.name)
        (state / "key").unlink(missing_ok=True)
        _remove(state / "scratch")
        (ready / _RECORD).replace(folder / _RECORD)
    _remove(ready)


def _move_in(source: Path, target: Path) -> None:
    if source.is_dir() and target.is_dir():  # somebody saved a file there during the run
        for child in source.iterdir():
            _move_in(child, target / child.name)
    else:
        source.replace(target)


def _remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
