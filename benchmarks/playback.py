"""Frames a second for rendering and exporting an actor. Usage: python benchmarks/playback.py ACTOR"""

import argparse
import resource
import tempfile
import time
from functools import partial
from pathlib import Path

from flex4d import export
from flex4d.media.encode import write_video
from flex4d.rendering.scene import Compositor
from flex4d.rendering.shots import Timing, orbit
from flex4d.rendering.stage import render
from flex4d.runtime.devices import pick_device
from flex4d.splats.actor import Actor
from flex4d.splats.formats import FORMATS
from flex4d.splats.raster import draw


def measure(name, job, out):
    job(out / f"warm-{name}", end=0.2, fps=5)  # loads the compiled kernels
    began = time.perf_counter()
    result = job(out / name)
    seconds = time.perf_counter() - began
    frames = result.frames * getattr(result, "cameras", 1)
    size = sum(path.stat().st_size for path in [out / name, *(out / name).rglob("*")] if path.is_file())
    print(f"{name:16} {frames / seconds:6.0f} frames/s {size / frames / 1e3:8.0f} kB a frame", end="")
    if name in FORMATS:
        contents = [path.read_bytes() for path in (out / name).glob("frame_*")]
        began = time.perf_counter()
        for index, content in enumerate(contents):
            (out / f"plain-{name}-{index}").write_bytes(content)
        print(f"; a plain write of the same bytes {frames / (time.perf_counter() - began):.0f} frames/s", end="")
    print(flush=True)


def measure_parts(actor, device, out):
    """The two things that an .mp4 cannot do without, each with the machine to itself."""
    shot = orbit(actor, Timing(), (512, 512))
    compositor = Compositor(actor, None, pick_device(device))
    frames = range(min(len(shot.times), 120))
    began = time.perf_counter()
    pictures = [draw(compositor.at(shot.times[frame]), shot.camera(frame)) for frame in frames]
    drawn = time.perf_counter()
    write_video(out / "alone.mp4", pictures, shot.fps)
    print(f"{'drawing alone':16} {len(frames) / (drawn - began):6.0f} frames/s")
    print(f"{'H.264 alone':16} {len(frames) / (time.perf_counter() - drawn):6.0f} frames/s")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("actor")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    actor = Actor(args.actor)
    film = partial(render, actor, device=args.device, mute=True)
    alive = len(actor.at(actor.times[len(actor.times) // 2]).means)
    print(f"{actor.count:,} Gaussians of degree {actor.sh_degree}, {alive:,} alive in the middle frame")
    with tempfile.TemporaryDirectory() as folder:
        for name in ("orbit.mp4", "orbit.webm", "orbit.mov", "orbit.gif", "frames"):
            measure(name, film, Path(folder))
        measure("ring8", partial(film, rig="ring8"), Path(folder))
        measure_parts(actor, args.device, Path(folder))
        for name in FORMATS:
            measure(name, partial(export, actor, format=name), Path(folder))
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB")


if __name__ == "__main__":
    main()
