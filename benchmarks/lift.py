"""Lift a video, and report each stage's time, the peak memory and how well the actor matches the input."""

import argparse
import json
import sys
from pathlib import Path

from measure import FLEX4D, contact_sheet, measure

import flex4d

API = """
import json, sys, flex4d
clip, options = json.loads(sys.argv[3])
flex4d.lift(flex4d.open_views(sys.argv[1], **clip), sys.argv[2], **options)
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("video", type=Path)
parser.add_argument("out", type=Path, help="a new folder")
for name in ("start", "end", "fps"):
    parser.add_argument(f"--{name}", type=float)
parser.add_argument("--rig", nargs="+", default=["ring48"])
parser.add_argument("--quality", nargs="+", default=["standard"])
parser.add_argument("--through", nargs="+", choices=["cli", "api"], default=["cli"])
args = parser.parse_args()

args.out.mkdir(parents=True)
clip = {name: value for name in ("start", "end", "fps") if (value := getattr(args, name)) is not None}
for rig, quality, way in ((r, q, w) for r in args.rig for q in args.quality for w in args.through):
    options = {"rig": rig, "quality": quality}
    out = args.out / f"{Path(rig).stem}-{quality}-{way}"
    if way == "cli":
        flags = [f"--{name}={value}" for name, value in (clip | options).items()]
        seconds, memory = measure(*FLEX4D, "lift", args.video, "--out", out, *flags)
    else:
        seconds, memory = measure(sys.executable, "-c", API, args.video, out, json.dumps([clip, options]))
    actor = flex4d.Actor(out)
    manifest = json.loads((out / "actor.json").read_text())
    flex4d.render(actor, f"{out}-input", rig=out / "input")
    truth = flex4d.open_views(out / "input")
    scores = flex4d.evaluate(f"{out}-input", truth, lpips="none").mean
    contact_sheet(actor, f"{out}.png")
    print(
        f"{out.name}: {len(truth)} frames, {seconds:.1f} s ({seconds / len(truth):.2f} s a frame), {memory:.2f} GB, "
        f"stages {manifest['seconds']}, psnr from the input camera {scores['psnr']:.2f}"
    )
