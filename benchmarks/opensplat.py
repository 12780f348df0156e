"""Time to the same held-out psnr on one frame of a capture: flex4d beside OpenSplat, both on the CPU.

Both fit CAPTURE/rig, draw the cameras of CAPTURE/test with their own rasterisers, and are scored alike. OpenSplat's
results are kept in OUT and used again; delete OUT/opensplat to repeat them. Other options go to OpenSplat.

OpenSplat is given, untimed, what flex4d works out for itself: pictures cropped to the subject, and coloured points on
the visual hull. It reads no alpha, so its pictures, and all that are scored, lie on the colour behind its splats.
"""

import argparse
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import numpy as np
from measure import FLEX4D, measure
from PIL import Image
from plyfile import PlyData, PlyElement

import flex4d
from flex4d.cameras.records import camera_fields
from flex4d.fitting.data import load_frame
from flex4d.fitting.init.hull import hull_points
from flex4d.media.encode import over
from flex4d.media.pictures import alpha_box, crop, grown, read_picture
from flex4d.splats.raster import draw

BACKDROP = (156, 2, 101)  # as its --val-render shows
# Its defaults suit 30,000 steps: 3,000 at a quarter of the size, and splits that cost a short run more than they give.
SCHEDULE = "--num-downscales 1 --resolution-schedule 300 --warmup-length 30000 --sh-degree 1 --sh-degree-interval 200"
POINTS = 20_000
SNAPSHOT_STEPS = 100


def centred_box(views, label):
    """A box around the subject with the principal point in its middle, which is where OpenSplat draws that."""
    camera = views.camera(label, 0)
    box = np.array(alpha_box(views.picture(label, 0), 0))
    middle = np.rint([camera.cx, camera.cy]).astype(int)
    wanted = np.maximum(middle - box[:2], box[:2] + box[2:] - middle) + 12
    half = np.min([wanted, middle, (camera.width, camera.height) - middle], 0)
    return (*(middle - half).tolist(), *(2 * half).tolist())


class OpenSplat:
    def __init__(self, binary, options, views, folder):
        self.binary = binary
        self.options = options
        self.folder = folder
        self.project = folder / "project"
        self.project.mkdir(parents=True)
        self.frames = [self.add_picture(views, label, f"{label}.png") for label in views.labels]
        points = hull_points({0: load_frame(views, 0, 4096)}, 0, [0], POINTS)
        colours = np.rint(255 * points.colours.clip(0, 1)).astype(np.uint8)
        vertices = np.rec.fromarrays([*np.float32(points.positions).T, *colours.T], names="x,y,z,red,green,blue")
        PlyData([PlyElement.describe(vertices, "vertex")], byte_order="<").write(self.project / "points.ply")

    def add_picture(self, views, label, name):
        box = centred_box(views, label)
        Image.fromarray(over(crop(views.picture(label, 0), box), BACKDROP)[..., :3]).save(self.project / name)
        return {"file_path": name} | camera_fields(views.camera(label, 0).cropped(*box))

    def run(self, *more, frames=()):
        """The clock at its start and at its end."""
        project = {"camera_model": "OPENCV", "ply_file_path": "points.ply", "frames": [*self.frames, *frames]}
        (self.project / "transforms.json").write_text(json.dumps(project))
        command = [self.binary, self.project, "--cpu", "--keep-crs", "-o", self.folder / "splat.ply"]
        command += [*SCHEDULE.split(), *self.options, *more]
        environment = {name: value for name, value in os.environ.items() if name != "GOMP_SPINCOUNT"}  # flex4d's own
        began = time.time()
        with (self.folder / "log.txt").open("a") as log:
            subprocess.run([*map(str, command)], stdout=log, stderr=log, env=environment, check=True)
        return began, time.time()

    def train(self, steps):
        """For each snapshot, its step and its seconds with and without start-up, which is a run of one step."""
        start_up = min(ended - began for began, ended in (self.run("-n", 1) for _ in range(2)))
        began, _ = self.run("-n", steps, "--save-every", SNAPSHOT_STEPS)
        for step in range(SNAPSHOT_STEPS, steps + 1, SNAPSHOT_STEPS):
            seconds = (self.folder / f"splat_{step}.ply").stat().st_mtime - began
            yield step, seconds, seconds - start_up

    def draw(self, step, truth, label):
        """It draws only a withheld camera, at every tenth step, so the snapshot resumes one step short of that."""
        stored = (self.folder / f"splat_{step}.ply").read_bytes()
        resumed = self.folder / "resumed.ply"
        resumed.write_bytes(stored.replace(b"iteration %d" % step, b"iteration %d" % (step + 9), 1))
        options = ("--val", "--val-image", "withheld.png", "--val-render", self.folder, "--num-downscales", 0)
        self.run(
            "--resume", resumed, "-n", step + 10, *options, frames=[self.add_picture(truth, label, "withheld.png")]
        )
        picture = np.full_like(truth.picture(label, 0), (*BACKDROP, 255))
        crop(picture, centred_box(truth, label))[:] = read_picture(self.folder / f"{step + 10}.png")
        return picture


def psnr(pictures, truth, sheet):
    """The mean over cameras, in the box that `flex4d eval` scores. Also writes the pictures side by side."""
    pictures = [over(picture, BACKDROP) for picture in pictures]
    errors = []
    for picture, label in zip(pictures, truth.labels, strict=True):
        true = truth.picture(label, 0)
        box = grown(alpha_box(true), 8, *true.shape[1::-1])
        errors.append(np.square(crop(picture / 255 - over(true, BACKDROP) / 255, box)[..., :3]).mean())
    Image.fromarray(np.hstack(pictures)).save(sheet)
    return float(-10 * np.log10(errors).mean())


def opensplat_rows(args, options, views, truth, folder):
    record = folder / "results.json"
    if not record.exists():
        shutil.rmtree(folder, ignore_errors=True)
        peer = OpenSplat(args.binary, options, views, folder)
        rows = []
        for step, *seconds in list(peer.train(args.steps)):
            pictures = [peer.draw(step, truth, label) for label in truth.labels]
            rows.append((f"{step} steps", *seconds, psnr(pictures, truth, folder / f"held-out-{step}.png")))
        record.write_text(json.dumps(rows))
    return json.loads(record.read_text())


def flex4d_rows(qualities, views, truth, folder):
    shutil.rmtree(folder, ignore_errors=True)
    writer = flex4d.ViewsWriter(folder / "views", views.cameras, [0], views.fps)
    for label in views.labels:
        writer.write(label, 0, views.picture(label, 0))
    writer.finish()
    fit = (*FLEX4D, "fit", folder / "views", "--device", "cpu", "--out")
    measure(*fit, folder / "first", "--quality", "draft")  # compiles the kernels, if this is their first use
    for quality in qualities:
        seconds = measure(*fit, folder / quality, "--quality", quality)[0]
        fitting = json.loads((folder / quality / "actor.json").read_text())["seconds"]["fit"]
        splats = flex4d.Actor(folder / quality).at(0)
        pictures = [draw(splats, truth.camera(label, 0)) for label in truth.labels]
        yield quality, seconds, fitting, psnr(pictures, truth, folder / f"held-out-{quality}.png")


def compare(ours, theirs):
    for name, rows in (("OpenSplat", theirs), ("flex4d", ours)):
        print(f"\n{name:>10}  whole process, s  fit alone, s   psnr")
        print(*("{:>10} {:17.1f} {:13.1f} {:6.2f}".format(*row) for row in rows), sep="\n")
    times = np.array([row[1:3] for row in theirs])
    best = np.maximum.accumulate([row[3] for row in theirs])
    for quality, whole, fitting, score in ours:
        needed = [np.interp(score, best, column) for column in times.T]
        bound = "more than " if score > best[-1] else "at most " if score < best[0] else ""
        print(
            f"To psnr {score:.2f} ({quality}), OpenSplat takes {bound}{needed[0]:.0f} s: flex4d is {bound}"
            f"{needed[0] / whole:.1f} times sooner, or {needed[1] / fitting:.1f} for the fit alone"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary", type=Path, help="OpenSplat's program")
    parser.add_argument("capture", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--steps", type=int, default=700, help=f"OpenSplat's, in whole {SNAPSHOT_STEPS}s")
    parser.add_argument("--qualities", nargs="*", default=["draft", "standard"], help="flex4d's")
    args, options = parser.parse_known_args()
    views, truth = (flex4d.open_views(args.capture / name).select(frames=[0]) for name in ("rig", "test"))
    theirs = opensplat_rows(args, options, views, truth, args.out / "opensplat")
    compare(list(flex4d_rows(args.qualities, views, truth, args.out / "flex4d")), theirs)


if __name__ == "__main__":
    main()
