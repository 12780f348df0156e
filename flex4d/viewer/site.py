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
from flex4d.viewer.libraries import copy_libraries, import_map

_PLAYER = Path(__file__).parent / "player"
_DISTANCE_FACTOR = 1.15  # so that the controls do not cover the feet
_BACKDROP = "#30343c"


@dataclass(frozen=True)
class Site:
    actor: Actor
    timing: Timing
    scene: Scene | None = None
    background: str | None = None
    offline: bool = False
    sh_degree: int | None = None

    def write(self, folder: Path, progress: Progress) -> None:
        actor = self.actor
        backdrop = parse_colour(self.background or _BACKDROP)
        times = self.timing.within(actor, actor.times)
        centres, radius = actor.extent(times)
        target, path_radius = enclosing_sphere(centres, radius)
        if self.offline:
            copy_libraries(folder)
        scene_file = self.scene and f"scene{FORMATS['compressed-ply'].ending}"
        if self.scene and scene_file:  # rewritten in its place, so that the player needs only one format
            write_splats(folder / scene_file, self.scene.splats(), "compressed-ply", self.sh_degree)
        write_compact(folder / "actor.f4d", actor, (times[0], times[-1]), radius, progress, self.sh_degree)
        camera = orbit_camera(0, PITCH, _DISTANCE_FACTOR * orbit_distance(path_radius), target)
        settings = {
            "start": times[0],
            "end": times[-1],
            "fps": actor.fps,
            "target": target.tolist(),
            "eye": camera.position.tolist(),
            "fov": np.degrees(2 * np.arctan(0.5 / FOCAL)),
            "background": f"#{bytes(backdrop).hex()}",
            "scene": scene_file,
        }
        write_json(folder / "player.json", settings)
        imports = import_map(self.offline).encode()
        for path in _PLAYER.iterdir():
            write_bytes(folder / path.name, path.read_bytes().replace(b"{IMPORTS}", imports))
