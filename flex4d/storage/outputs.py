"""Output folders that resume, never mix two runs, and never lose a file that the user wrote or changed.

A run builds its result in `.flex4d/work` inside the folder. Renaming that to `.flex4d/ready` is the commit point:
the old result is untouched until then, and from then on any later run can finish moving the new one into place.
"""

import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from flex4d.errors import InputError
from flex4d.runtime import distributed
from flex4d.storage.files import PARTIAL, write_json
from flex4d.storage.keys import Key, file_digest
from flex4d.storage.records import (
    ACTOR_MANIFEST,
    RECORD,
    STATE,
    VIEWS_MANIFEST,
    Status,
    folder_status,
    list_files,
    new_record,
    read_record,
    stamp,
    write_record,
)

_WORK = Path(STATE, "work")
_SCRATCH = Path(STATE, "scratch")
_EARLY = Path(STATE, "early")  # holds a twin of each file that was shown before its result was complete
_MANIFESTS = (ACTOR_MANIFEST, VIEWS_MANIFEST)
_NOUNS = {"actor": "a finished actor", "views": "views", "export": "an export", "frames": "rendered frames"}


@dataclass(frozen=True)
class Output:
    finished: bool
    """The folder already holds this very result, so there is nothing to write."""
    work: Path
    """Where to write the result, each file whole. Those that it already holds are good, and need not be made again."""
    scratch: Path
    """Like `work`, for files that are not part of the result."""
    is_repair: bool = False
    """The folder holds this result but for some files, and only those will be taken from `work`."""


@dataclass(frozen=True)
class _Claim:
    folder: Path
    kind: str
    key: Key
    overwrite: bool
    reuse: bool
    nested: Sequence[str]
    is_edit: Callable[[Path], bool] | None


@contextmanager
def output_folder(
    folder: Path,
    kind: str,
    key: Key,
    *,
    overwrite: bool = False,
    reuse: bool = False,
    nested: Sequence[str] = (),
    is_edit: Callable[[Path], bool] | None = None,
    reads: Sequence[Path] = (),
) -> Iterator[Output]:
    """Claim a folder for the result that `key` identifies, and publish `work` there if the block succeeds.

    If the folder holds that result, only missing files are made, unless `overwrite` asks for all. Another result is
    replaced, but an actor, another kind of result or a changed file only with `overwrite`, and never a file that
    flex4d did not write or that the run `reads`. A changed file that `is_edit` outlasts every run of the same job.
    With `reuse`, `overwrite` does not ask for a result again that has no other changes.

    The sub-folders in `nested` are output folders themselves, from which the rest is made. They carry over into `work`
    whatever this key is, and a change to them makes the rest stale. The main process claims for every rank.
    """
    resolved = folder.resolve()
    for parent in {path.parent for path in reads}:
        if parent.resolve().is_relative_to(resolved):
            raise InputError(
                f"The input in {parent} lies inside --out {folder}, which would be replaced. Choose another --out."
            )
    check_unowned(folder)
    claim = _Claim(folder, kind, key, overwrite, reuse, nested, is_edit)
    is_main_process = distributed.rank() == 0
    with _claimed(claim) if is_main_process else nullcontext((False, False)) as flags:
        finished, is_repair = map(distributed.broadcast, flags)
        yield Output(finished, folder / _WORK, folder / _SCRATCH, is_repair)
        distributed.barrier()
    distributed.barrier()


def publish_early(folder: Path, source: Path) -> Path:
    """Add a file to the top of the result that is being built in a claimed folder, and give a path to open it by now.

    That is its final path, unless the folder's old result, which stays whole, has a file there.
    """
    pending = folder / _WORK / source.name
    final = folder / source.name
    _link(source, pending)
    if final.exists():
        return final if _is_twin(final, source) else pending
    _link(source, folder / _EARLY / source.name)
    _link(source, final)
    return final


def _is_twin(path: Path, other: Path) -> bool:
    return path.is_file() and file_digest(path) == file_digest(other)


def _withdraw_early(folder: Path) -> None:
    """Take away what an interrupted run published early, so that it is not mistaken for the user's."""
    for twin in (folder / _EARLY).glob("*"):
        record = read_record(folder)
        if not (record and twin.name in record.files) and _is_twin(folder / twin.name, twin):
            (folder / twin.name).unlink()
    _remove(folder / _EARLY)


def check_unowned(path: Path) -> None:
    """Refuse a path that is, or lies in, a part of another output folder, such as an actor's views."""
    target = path.resolve()
    if STATE in target.parts:
        return
    for parent in target.parents:
        top = target.relative_to(parent).parts[0]
        record = read_record(parent)
        if record and any(name.partition("/")[0] == top for name in record.files):
            raise InputError(f"Writing {path} would change {parent}, which it is a part of. Choose another --out.")


@contextmanager
def _claimed(claim: _Claim) -> Iterator[tuple[bool, bool]]:
    """Yields whether the result is finished, and whether the run is a repair."""
    folder = claim.folder
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder as --out.")
    state = folder / STATE
    is_new = not folder.exists()
    if not state.exists():
        _check_replaceable(claim, folder_status(folder))
    state.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(state / "lock").acquire(blocking=False)
    except Timeout:
        raise InputError(f"Another run is writing to {folder}. Wait for it, or choose another --out.") from None
    try:
        with lock:
            _publish(folder)
            _withdraw_early(folder)
            status = folder_status(folder)
            if status and _is_current(claim, status):
                if status.missing:
                    _prepare(claim, "repair", [name for name in status.record.files if name not in status.missing])
                yield not status.missing, bool(status.missing)
                if status.missing:
                    _restore(folder, status)
            else:
                _check_replaceable(claim, status)
                yield from _rebuild(claim, status)
    except InputError:
        if is_new and not read_record(folder) and not any(_is_content(path) for path in folder.rglob("*")):
            shutil.rmtree(folder)
        raise


def _is_content(path: Path) -> bool:
    return path.is_file() and path.parent.name != STATE


def _is_nested(claim: _Claim, name: str) -> bool:
    return name.partition("/")[0] in claim.nested


def _is_current(claim: _Claim, status: Status) -> bool:
    if (status.record.key, status.record.method) != claim.key:
        return False
    if claim.overwrite:
        return claim.reuse and status.changed == _edits(claim, status)
    return not any(_is_nested(claim, name) for name in status.changed)


def _edits(claim: _Claim, status: Status | None) -> list[str]:
    if not status or not claim.is_edit or status.record.key != claim.key.job:
        return []
    return [name for name in status.changed if claim.is_edit(claim.folder / name)]


def _check_replaceable(claim: _Claim, status: Status | None) -> None:
    folder = claim.folder
    advice = "Pass --overwrite to replace it, or choose another --out."
    foreign = status.foreign if status else list_files(folder)
    if foreign:
        raise InputError(
            f"{folder} holds {foreign[0]}, which this command did not write. Move it, or choose another --out."
        )
    if not status:
        return
    record = status.record
    noun = _NOUNS.get(record.kind, "another result")
    if record.kind == "actor" and claim.kind != "actor":
        raise InputError(f"{folder} holds {noun}. Choose another --out.")
    if claim.overwrite:
        return
    if record.kind != claim.kind or not record.key:
        raise InputError(f"{folder} holds {noun}. {advice}")
    if record.kind == "actor" and (record.key, record.method) != claim.key:
        raise InputError(f"{folder} holds {noun}, from other input, settings or version of flex4d. {advice}")
    kept = _edits(claim, status)
    if lost := [name for name in status.changed if name not in kept and not _is_nested(claim, name)]:
        raise InputError(f"{folder / lost[0]} has changed since flex4d wrote it, and would be made again. {advice}")


def _rebuild(claim: _Claim, status: Status | None) -> Iterator[tuple[bool, bool]]:
    folder = claim.folder
    work = folder / _WORK
    edits = _edits(claim, status)
    changed = status.changed if status else []
    nested_changes = [name for name in changed if _is_nested(claim, name)]
    _prepare(claim, "rebuild", [], nested_changes)
    yield False, False
    for partial in work.rglob(f"{PARTIAL}*"):
        partial.unlink()
    write_record(work, new_record(work, claim.kind, claim.key))
    for name in edits:  # after the record, so that they are still known for edits
        _link(folder / name, work / name)
    if status and not status.record.key:  # the old files must still be known once their manifest has gone
        write_record(folder, status.record)
    work.rename(folder / STATE / "ready")
    _publish(folder)


def _prepare(claim: _Claim, purpose: str, kept: Sequence[str], nested_changes: Sequence[str] = ()) -> None:
    """Make `work` ready. It keeps what an interrupted run wrote, if that was the same job."""
    folder = claim.folder
    work = folder / _WORK
    scratch = folder / _SCRATCH
    job_file = folder / STATE / "key"
    changes = {name: file_digest(folder / name) for name in nested_changes if (folder / name).is_file()}
    job = {"purpose": purpose, "key": list(claim.key), "changes": changes}
    if not job_file.exists() or json.loads(job_file.read_bytes()) != job:
        job_file.unlink(missing_ok=True)
        for path in (scratch, *work.glob("*")):
            if path.name not in claim.nested or changes or purpose == "repair":
                _remove(path)
        write_json(job_file, job)
    work.mkdir(exist_ok=True)
    scratch.mkdir(exist_ok=True)
    for name in claim.nested:
        if (folder / name / RECORD).exists() and not (work / name).exists():
            _remove(scratch / name)
            shutil.copytree(folder / name, scratch / name, copy_function=_link)
            (scratch / name).rename(work / name)
    for name in kept:
        if not _is_nested(claim, name) and (folder / name).is_file():
            _link(folder / name, work / name)


def _link(source: str | Path, target: str | Path) -> None:
    Path(target).parent.mkdir(parents=True, exist_ok=True)
    Path(target).unlink(missing_ok=True)
    try:
        os.link(source, target)
    except OSError:  # exFAT drives and some network shares have no hard links
        shutil.copy2(source, target)


def _restore(folder: Path, status: Status) -> None:
    """Take from `work` the files that the folder lacks, and nothing else."""
    record = status.record
    state = folder / STATE
    work = folder / _WORK
    made = [name for name in status.missing if (work / name).exists()]
    lost = set(status.missing).difference(made)
    stamps = record.stamps | {name: stamp(work / name) for name in made}
    files = [name for name in record.files if name not in lost]
    write_record(folder, record.model_copy(update={"files": files, "stamps": stamps}))
    for path in work.glob(f"*/{RECORD.as_posix()}"):
        if not (folder / path.relative_to(work)).exists():
            _link(path, folder / path.relative_to(work))
    for name in sorted(made, key=lambda name: Path(name).name in _MANIFESTS):
        if not (folder / name).exists():
            _link(work / name, folder / name)
    for path in (state / "key", work, folder / _SCRATCH):
        _remove(path)


def _publish(folder: Path) -> None:
    """Move a committed result into place. Every step can be repeated, and the manifest is absent while files move."""
    state = folder / STATE
    ready = state / "ready"
    if (ready / RECORD).exists():
        old = read_record(folder) if (folder / RECORD).exists() else None
        if old:
            recorded = set(old.files)
            for name in sorted(recorded.intersection(list_files(folder)), key=lambda name: name not in _MANIFESTS):
                (folder / name).unlink()
            top_level = {name.partition("/")[0] for name in recorded} - {STATE}
            for path in folder.iterdir():
                if path.name in top_level and not list_files(path):
                    _remove(path)
            (folder / RECORD).unlink()
        for path in sorted(ready.iterdir(), key=lambda path: path.name in _MANIFESTS):
            if path.name != STATE:
                _move_in(path, folder / path.name)
        (state / "key").unlink(missing_ok=True)
        _remove(folder / _SCRATCH)
        _remove(folder / _EARLY)
        (ready / RECORD).replace(folder / RECORD)
    _remove(ready)


def _move_in(source: Path, target: Path) -> None:
    if source.is_dir() and target.is_dir():  # somebody saved a file there during the run
        for child in source.iterdir():
            _move_in(child, target / child.name)
    else:
        source.replace(target)


def _remove(path: Path) -> None:
    with suppress(FileNotFoundError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink()
