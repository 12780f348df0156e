"""Frames a second for rendering and exporting an actor. Usage: python benchmarks/playback.py ACTOR"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

from flex4d.splats.actor import Actor
from flex4d.splats.formats import FORMATS
from flex4d.splats.render import render
from flex4d.viewer import export


def measure(name, job, out):
    job(out / f"warm-{name}", end=0.2, fps=5)  # loads the compiled kernels
    began = time.perf_counter()
    result = job(out / name)
    seconds, frames = time.perf_counter() - began, result.frames * getattr(result, "cameras", 1)
    size = sum(path.stat().st_size for path in [out / name, *(out / name).rglob("*")] if path.is_file())
    print(f"{name:16} {frames / seconds:6.0f} frames/s {size / frames / 1e3:8.0f} kB a frame")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("actor")
    actor = Actor(parser.parse_args().actor)
    alive = len(actor.at(actor.times[len(actor.times) // 2]).means)
    print(f"{actor.count:,} Gaussians of degree {actor.sh_degree}, {alive:,} alive in the middle frame")
    with tempfile.TemporaryDirectory() as folder:
        for name in ("orbit.mp4", "orbit.webm", "orbit.mov", "orbit.gif", "frames"):
            measure(name, lambda out, **options: render(actor, out, mute=True, **options), Path(folder))
        measure("ring8", lambda out, **options: render(actor, out, rig="ring8", **options), Path(folder))
        for name in FORMATS:
            measure(name, lambda out, name=name, **options: export(actor, out, format=name, **options), Path(folder))
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB")


if __name__ == "__main__":
    main()
