"""Keeping an output away from the files that it is made from, and from those that flex4d did not write."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from flex4d.errors import InputError
from flex4d.media.soundtrack import SOUND_FILE
from flex4d.runtime.cache import cache_entry, cache_folder
from flex4d.splats.actor import MODEL_FILE, Actor
from flex4d.storage.files import write_bytes
from flex4d.storage.keys import file_digest
from flex4d.storage.outputs import check_unowned
from flex4d.storage.records import ACTOR_MANIFEST, AVATAR_FOLDER, CHECK_FILE, STATE, SUBJECTS_FOLDER

_ACTOR_PARTS = (
    MODEL_FILE,
    ACTOR_MANIFEST,
    SOUND_FILE,
    "preview.mp4",
    "ply",
    "splat",
    "input",
    "views",
    AVATAR_FOLDER,
    SUBJECTS_FOLDER,
    CHECK_FILE,
    STATE,
)


def check_target(out: Path, actor: Actor, *inputs: str | Path | None) -> None:
    """Refuse an `out` that is, lies in or holds a part of the actor or another input."""
    parts = [actor.path, *(actor.path.parent / name for name in _ACTOR_PARTS), *inputs]
    target = out.resolve()
    existing = [Path(part).resolve() for part in parts if part and Path(part).exists()]
    for path in existing:
        overlaps = target.is_relative_to(path) or path.is_relative_to(target)
        if overlaps or (target.exists() and target.samefile(path)):
            raise InputError(f"Writing {out} would change {path}, which is an input. Choose another --out.")


def check_apart(out: Path, depth: Path) -> None:
    """Each is replaced as a whole, so neither may hold the other."""
    if out.resolve().is_relative_to(depth.resolve()) or depth.resolve().is_relative_to(out.resolve()):
        raise InputError(f"--out {out} and --depth {depth} overlap. Put them side by side.")


@contextmanager
def output_file(out: Path, actors: Sequence[Actor], overwrite: bool) -> Iterator[None]:
    """Let the block write a video or a picture. Those that flex4d wrote are known by their digests, in its cache."""
    check_unowned(out)
    if out.exists():
        digest = file_digest(out)
        if any(digest == actor.origin.source_digest for actor in actors):
            raise InputError(f"{out} is the video that was lifted, which is an input. Choose another --out.")
        if not overwrite and not cache_entry(f"rendered/{digest}").exists():
            raise InputError(
                f"{out} exists, and is not as flex4d wrote it. Pass --overwrite to replace it, or choose another --out."
            )
    yield
    write_bytes(cache_folder() / "rendered" / file_digest(out), b"")
