"""Fit CAPTURE/rig, and score the actor and its PLY files at the cameras of CAPTURE/test. Other options go to `fit`."""

import argparse
import json
from pathlib import Path

import numpy as np
from measure import FLEX4D, contact_sheet, measure

import flex4d
from flex4d.splats.formats import read_splats
from flex4d.splats.raster import draw

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("capture", type=Path)
parser.add_argument("out", type=Path, help="a new folder")
args, options = parser.parse_known_args()

args.out.mkdir(parents=True)
seconds, memory = measure(*FLEX4D, "fit", args.capture / "rig", "--out", args.out / "actor", *options)
actor = flex4d.Actor(args.out / "actor")
truth = flex4d.open_views(args.capture / "test")
flex4d.render(actor, args.out / "test", rig=truth)
scores = flex4d.evaluate(args.out / "test", truth, lpips="none").mean
differences = []
for frame, time in enumerate(actor.frame_times()):
    stored = read_splats(args.out / f"actor/ply/frame_{frame:06d}.ply")
    camera = truth.camera(truth.labels[frame % len(truth.labels)], 0)
    ours, theirs = (draw(splats, camera).astype(float) for splats in (actor.at(time), stored))
    differences.append(np.abs(ours[..., :3] * ours[..., 3:] - theirs[..., :3] * theirs[..., 3:]).mean() / 255)
contact_sheet(actor, args.out / "sheet.png")
print(
    f"{seconds:.1f} s, {memory:.2f} GB, psnr {scores['psnr']:.2f}, iou {scores['iou']:.3f}, {actor.count:,} Gaussians"
)
print(f"stages {json.loads((args.out / 'actor/actor.json').read_text())['seconds']}")
print(f"PLY against the model: at most {max(differences):.5f} levels of 255 apart on average")
