"""How time and memory grow with length: play a video to and fro into 1080p clips, and lift each at draft quality."""

import argparse
from pathlib import Path

import cv2
from measure import FLEX4D, measure

from flex4d import open_views
from flex4d.media.encode import write_video
from flex4d.media.pictures import resize

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("video", type=Path, help="a few seconds, no wider than 16:9")
parser.add_argument("out", type=Path, help="a new folder")
parser.add_argument("--seconds", type=float, nargs="+", default=[6, 60])
parser.add_argument("--fps", type=float, default=15)
args = parser.parse_args()

args.out.mkdir(parents=True)
views = open_views(args.video, fps=args.fps)
pictures = []
for frame in range(len(views)):
    picture = views.picture(views.labels[0], frame)
    margin = (1920 - round(1080 * picture.shape[1] / len(picture))) // 2
    picture = resize(picture, 1920 - 2 * margin, 1080)
    pictures.append(cv2.copyMakeBorder(picture, 0, 0, margin, margin, cv2.BORDER_REPLICATE))
pictures += pictures[-2:0:-1]
for length in args.seconds:
    clip = args.out / f"{length:g}.mp4"
    frames = round(length * args.fps)
    write_video(clip, (pictures[frame % len(pictures)] for frame in range(frames)), args.fps)
    seconds, memory = measure(*FLEX4D, "lift", clip, "--quality=draft", "--out", args.out / f"actor-{length:g}")
    print(f"{length:g} s, {frames} frames: {seconds:.1f} s, {memory:.2f} GB")
