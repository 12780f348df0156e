"""How time and memory grow with length: play a video to and fro into longer clips, and lift each."""

import argparse
from pathlib import Path

from measure import FLEX4D, measure

from flex4d import open_views
from flex4d.media.encode import write_video

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("video", type=Path, help="a few seconds")
parser.add_argument("out", type=Path, help="a new folder")
parser.add_argument("--seconds", type=float, nargs="+", default=[6, 60])
parser.add_argument("--fps", type=float, default=15)
parser.add_argument("--quality", default="draft")
args = parser.parse_args()

args.out.mkdir(parents=True)
views = open_views(args.video, fps=args.fps)
pictures = [views.picture(views.labels[0], frame) for frame in range(len(views))]
pictures += pictures[-2:0:-1]
for length in args.seconds:
    clip = args.out / f"{length:g}.mp4"
    frames = round(length * args.fps)
    write_video(clip, (pictures[frame % len(pictures)] for frame in range(frames)), args.fps)
    seconds, memory = measure(*FLEX4D, "lift", clip, "--quality", args.quality, "--out", clip.with_suffix(""))
    print(f"{length:g} s, {frames} frames: {seconds:.1f} s, {memory:.2f} GB", flush=True)
