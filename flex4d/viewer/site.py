"""The player as a static site."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from flex4d.cameras import orbit_camera
from flex4d.media.encode import parse_colour
from flex4d.rendering.scene import Scene
from flex4d.rendering.shots import FOCAL, PITCH, Timing, enclosing_sphere, orbit_distance
from flex4d.runtime.progress import Progress
from flex4d.splats.actor import Actor
from flex4d.splats.formats import FORMATS, write_splats
from flex4d.storage.files import write_bytes, write_json
from flex4d.viewer.compact import write_compact
from flex4d.viewer.libraries import copy_libraries, import_map, script_urls

_PLAYER = Path(__file__).parent / "player"
_FOLLOW_ABOVE = 1.3  # the camera follows an actor whose whole path needs this many times the room of its body
_BACKDROP = "#30343c"


@dataclass(frozen=True)
class Site:
    actor: Actor
    timing: Timing
    scene: Scene | None = None
    background: str | None = None
    offline: bool = False
    sh_degree: int | None = None
    is_local: bool = False

    def write(self, folder: Path, progress: Progress) -> None:
        actor = self.actor
        backdrop = parse_colour(self.background or _BACKDROP)
        times = self.timing.within(actor, actor.times)
        centres, radius = actor.extent(times)
        if self.offline:
            copy_libraries(folder)
        scene_file = self.scene and f"scene{FORMATS['compressed-ply'].ending}"
        if self.scene and scene_file:  # rewritten in its place, so that the player needs only one format
            write_splats(folder / scene_file, self.scene.splats(), "compressed-ply", self.sh_degree)
        span = times[0], times[-1]
        write_compact(folder / "actor.f4d", actor, span, radius, progress, self.sh_degree, is_local=self.is_local)
        settings = {
            "bytes": (folder / "actor.f4d").stat().st_size,
            "fps": actor.fps,
            "times": times,
            **_framing(centres, radius),
            "background": f"#{bytes(backdrop).hex()}",
            "scene": scene_file,
        }
        write_json(folder / "player.json", settings, indent=None)
        _write_page(folder, self.offline)


def _framing(centres: np.ndarray, radius: float) -> dict[str, object]:
    """A view of the whole path [frames, 3] and, if the actor travels, a close one to move along it."""
    centre, path_radius = enclosing_sphere(centres, radius)
    following = {**_view(centres[0], radius), "path": centres.round(4).tolist()}
    return {
        **_view(centre, path_radius),
        "fov": np.degrees(2 * np.arctan(0.5 / FOCAL)),
        "following": following if path_radius > _FOLLOW_ABOVE * radius else None,
    }


def _view(centre: np.ndarray, radius: float) -> dict[str, list[float]]:
    camera = orbit_camera(0, PITCH, orbit_distance(radius), centre)
    return {"eye": camera.position.tolist(), "target": centre.tolist()}


def _write_page(folder: Path, offline: bool) -> None:
    """The page lists every script, so that they load together, and so that it can find the one that fails."""
    for path in _PLAYER.iterdir():
        write_bytes(folder / path.name, path.read_bytes())
    scripts = [*sorted(path.name for path in _PLAYER.glob("*.js")), *script_urls(offline)]
    preloads = "\n    ".join(f'<link rel="modulepreload" href="{url}" />' for url in scripts)
    page = (_PLAYER / "index.html").read_text("utf-8")
    page = page.replace("{IMPORTS}", import_map(offline)).replace("{PRELOADS}", preloads)
    write_bytes(folder / "index.html", page.encode())
