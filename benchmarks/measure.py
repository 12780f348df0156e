"""What the benchmarks share: timing a process, and a picture of an actor to look at."""

import os
import subprocess
import sys
import time

import numpy as np
from PIL import Image

from flex4d.cameras import orbit_camera
from flex4d.splats.raster import draw
from flex4d.views.encode import over

FLEX4D = (sys.executable, "-m", "flex4d")


def measure(*command):
    """Seconds, and peak resident memory in GB."""
    start = time.perf_counter()
    process = subprocess.Popen([*map(str, command)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024)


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
