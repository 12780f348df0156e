"""What the benchmarks share: timing a process, and a picture of an actor to look at."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
from PIL import Image

from flex4d.cameras import orbit_camera
from flex4d.media.encode import over
from flex4d.splats.raster import draw

FLEX4D = (sys.executable, "-m", "flex4d")
# A process inherits its parent's peak memory, so a small one starts the command and reports on it.
_WATCH = """
import resource, subprocess, sys, time
start = time.perf_counter()
subprocess.run(sys.argv[1:], stdout=sys.stderr, check=True)
print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
_CALL = """
import json, pathlib, sys, time, flex4d
function, began = getattr(flex4d, sys.argv[1]), time.perf_counter()
function(sys.argv[2], sys.argv[3], **json.loads(sys.argv[4]))
pathlib.Path(sys.argv[3] + ".seconds").write_text(str(time.perf_counter() - began))
"""


def measure(*command):
    """Seconds, and peak resident memory in GB."""
    done = subprocess.run([sys.executable, "-c", _WATCH, *map(str, command)], stdout=subprocess.PIPE)
    if done.returncode:
        sys.exit(f"{command} failed")
    seconds, memory = map(float, done.stdout.split())
    return seconds, memory / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


def run(way, stage, source, out, options):
    """Likewise, of a stage as a "command", which is the whole process, or a "function", which is the call alone."""
    if way == "command":
        return measure(*FLEX4D, stage, source, "--out", out, *(f"--{name}={value}" for name, value in options.items()))
    _, memory = measure(sys.executable, "-c", _CALL, stage, source, out, json.dumps(options, default=str))
    return float(Path(f"{out}.seconds").read_text()), memory


def contact_sheet(actor, path):
    """The first, middle and last frames from the front, side and back."""
    times = [actor.times[index] for index in (0, len(actor.times) // 2, -1)]
    centres, reach = actor.extent(times)
    tiles = [
        over(
            draw(actor.at(time), orbit_camera(azimuth, 5, 2.7 * reach, centre, width=300, height=400)), (150, 160, 170)
        )
        for time, centre in zip(times, centres, strict=True)
        for azimuth in (0, 90, 180)
    ]
    Image.fromarray(np.hstack(tiles)).save(path)
