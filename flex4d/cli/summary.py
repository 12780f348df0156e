"""What a run wrote, and what to do next."""

import json
import shlex
from pathlib import Path
from typing import TYPE_CHECKING

from flex4d.cli.display import say

if TYPE_CHECKING:
    from flex4d.splats.actor import Actor
    from flex4d.views import Origin, Views

_GENERATORS = {"proxy": "the proxy generator, not the paper's model", "diffusion": "the diffusion generator"}


def _about(origin: "Origin") -> list[str]:
    lines = [f"  Subject: {origin.subject}."] if origin.subject else []
    if origin.generator:
        lines.append(f"  Views: made by {_GENERATORS.get(origin.generator, origin.generator)} ({origin.method}).")
    return lines + [f"  {note}" for note in origin.notes]


def show_views(views: "Views", folder: Path) -> None:
    name = shlex.quote(str(folder))
    step = f"fit {name}" if views.origin.generator else f"lift {name}"
    size = f"{len(views)} frames at {views.fps:.5g} fps from {len(views.labels)} camera(s)"
    say(f"Wrote {folder}: {size}.", *_about(views.origin), f"Next: flex4d {step} --out actor")


def show_actor(actor: "Actor", folder: Path) -> None:
    manifest, name = json.loads((folder / "actor.json").read_bytes()), shlex.quote(str(folder))
    say(
        f"Wrote {folder}: {manifest['frame_count']} frames at {actor.fps:.5g} fps, {actor.count:,} Gaussians.",
        *_about(actor.origin),
        "  Time: " + ", ".join(f"{stage} {seconds:.0f} s" for stage, seconds in manifest["seconds"].items()) + ".",
        f"Next: flex4d view {name}",
        f"      or play {folder / 'preview.mp4'}, or drop {folder / 'ply'} on SuperSplat.",
    )
