"""Import an actor's GLB and BVH into Blender, and film the mesh through the exported camera.

Usage: python benchmarks/blender_check.py ACTOR [--bpy PYTHON] [--pictures DIR]
Prints the overlap of Blender's outline with the matte, and how far the two files' joints lie apart. It runs `blender`,
or with --bpy a Python that has Blender's module.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from flex4d import export
from flex4d.media.pictures import read_picture, spread_frames
from flex4d.splats.actor import Actor
from flex4d.views import open_views
from flex4d.views.views import nearest_frames

LEAST_IOU = 0.9
MOST_GAP = 0.001  # metres
FRAMES = 3


def check(actor, command, folder, pictures):
    export(actor, folder / "glb", format="glb")
    export(actor, folder / "bvh", format="bvh")
    views = open_views(actor.path.parent / "input")
    mattes = [views.subjects[index] for index in actor.avatar_folders()] if views.subjects else [views]
    label = views.labels[0]
    times = actor.frame_times()
    frames = spread_frames(len(times), FRAMES)
    job = {
        "glb": str(folder / "glb/actor.glb"),
        "bvh": str(folder / "bvh/motion.bvh"),
        "fps": actor.fps,
        "camera": f"camera_{label}",
        "size": [views.camera(label, 0).width, views.camera(label, 0).height],
        "frames": frames,
        "pictures": str(pictures or folder),
        "around": bool(pictures),
        "report": str(folder / "report.json"),
    }
    script = Path(__file__).with_name("blender_scene.py")
    subprocess.run([*command, script, "--", json.dumps(job)], check=True, stdout=subprocess.DEVNULL)
    report = json.loads(Path(job["report"]).read_text())

    ious = []
    for frame in frames:
        filmed = nearest_frames(views.times, [times[frame] + actor.origin.start - views.origin.start])[0]
        matte = np.max([subject.picture(label, filmed)[..., 3] for subject in mattes], 0) > 127
        drawn = read_picture(Path(job["pictures"], f"frame_{frame}.png"))[..., 3] > 127
        ious.append((matte & drawn).sum() / (matte | drawn).sum())
    size = Path(job["glb"]).stat().st_size / 1e6
    print(f"Blender {report['version']}, {size:.1f} MB, iou {np.round(ious, 3)} in frames {frames}")
    if "error" in report:
        print(f"It cannot import the BVH:\n{report['error']}")
        return False
    print(f"The BVH's joints lie within {1e3 * report['gap']:.2f} mm of the GLB's")
    return min(ious) >= LEAST_IOU and report["gap"] < MOST_GAP


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("actor", type=Actor)
    parser.add_argument("--bpy", metavar="PYTHON")
    parser.add_argument("--pictures", type=Path, help="Keep the renders here, with the front, side, back and T-pose.")
    args = parser.parse_args()
    command = [args.bpy] if args.bpy else ["blender", "-b", "--factory-startup", "--python-exit-code", "1", "-P"]
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(not check(args.actor, command, Path(folder), args.pictures and args.pictures.resolve()))


if __name__ == "__main__":
    main()
