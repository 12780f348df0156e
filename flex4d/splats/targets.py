"""Keeping an output away from the files that it is made from."""

from pathlib import Path

from flex4d.errors import InputError
from flex4d.outputs import STATE
from flex4d.splats.actor import MODEL_FILE, Actor

_ACTOR_PARTS = (MODEL_FILE, "actor.json", "preview.mp4", "ply", "splat", "input", "views", STATE)


def check_target(out: Path, actor: Actor, *inputs: str | Path | None) -> None:
    """Refuse an `out` that is, lies in or holds a part of the actor, its source or another input."""
    parts = [actor.path, *(actor.path.parent / name for name in _ACTOR_PARTS), actor.origin.source, *inputs]
    target = out.resolve()
    for path in (Path(part).resolve() for part in parts if part and Path(part).exists()):
        overlaps = target.is_relative_to(path) or path.is_relative_to(target)
        if overlaps or (target.exists() and target.samefile(path)):
            raise InputError(f"Writing {out} would change {path}, which is an input. Choose another --out.")
