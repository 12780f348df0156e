"""Load a views folder with the real nerfstudio package, and compare its cameras with ours.

Usage: python benchmarks/nerfstudio_check.py VIEWS OTHER_ENVIRONMENT/bin/python
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from flex4d.views import open_views

PIXELS = [(0, 0), (17, 5)]
DATAPARSER = f"""
import json, sys, torch
from importlib.metadata import version
from pathlib import Path
from nerfstudio.data.dataparsers.nerfstudio_dataparser import NerfstudioDataParserConfig

keep_world = dict(orientation_method="none", center_method="none", auto_scale_poses=False, downscale_factor=1)
config = NerfstudioDataParserConfig(data=Path(sys.argv[1]), eval_mode="all", **keep_world)
outputs = config.setup().get_dataparser_outputs()
found = {{}}
for index, path in enumerate(outputs.image_filenames):
    camera = outputs.cameras[index : index + 1]
    rays = camera.generate_rays(0, coords=torch.tensor({PIXELS}).flip(1) + 0.5)
    size = [int(camera.width), int(camera.height)]
    found[str(path.resolve())] = [size, rays.origins.tolist(), rays.directions.tolist()]
print(json.dumps([version("nerfstudio"), found]))
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("views", type=Path)
    parser.add_argument("python")
    arguments = parser.parse_args()
    command = [arguments.python, "-c", DATAPARSER, arguments.views]
    version, found = json.loads(subprocess.run(command, check=True, stdout=subprocess.PIPE).stdout.splitlines()[-1])
    views = open_views(arguments.views)
    errors = []
    for entry in json.loads((arguments.views / "transforms.json").read_text())["frames"]:
        camera = views.camera(entry["camera_label"], entry["frame"])
        size, origins, directions = found[str((arguments.views / entry["file_path"]).resolve())]
        seen = camera.project(np.add(origins, np.multiply(directions, 3)))
        assert size == [camera.width, camera.height] and (seen[:, 2] > 0).all()
        errors.append([np.abs(origins - camera.position).max(), np.abs(seen[:, :2] - 0.5 - PIXELS).max()])
    metres, pixels = np.max(errors, 0)
    print(f"nerfstudio {version}: {len(errors)} cameras agree to {metres:.1g} m, and their rays to {pixels:.1g} pixels")
    sys.exit(int(metres > 1e-4 or pixels > 0.01))


if __name__ == "__main__":
    main()
