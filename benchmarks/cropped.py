"""How far cropping a clip moves the person's head, which should stay where the whole clip has it.

    python benchmarks/cropped.py CLIP... [--keep 0.5 0.25] [--frames 8]

Each CLIP shows a whole person and has alpha, as `flex4d matte` writes it. Its cameras are ignored. `--keep` is the
share of the person's height that each crop leaves: 0.5 ends at the waist, and 0.25 at the shoulders.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import flex4d
from flex4d.bodies.human.skeleton import JOINT
from flex4d.media.pictures import alpha_box, spread_frames, write_picture


def plain_video(views: flex4d.Views, keep: float | None, folder: Path) -> flex4d.Views:
    """The pictures alone, as a user would have them after cropping."""
    pictures = [views.picture(views.labels[0], frame) for frame in range(len(views))]
    bottom = None
    if keep:
        boxes = [box for box in map(alpha_box, pictures) if box]
        bottom = round(np.median([top + keep * height for _, top, _, height in boxes]))
    for frame, picture in enumerate(pictures):
        write_picture(folder / f"{frame}.png", picture[:bottom].copy())
    return replace(flex4d.open_views(folder), times=views.times, fps=views.fps)


def head_path(views: flex4d.Views, keep: float | None) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        video = plain_video(views, keep, Path(folder, "pictures"))
        rig = flex4d.Rig(size=32, rings=[{"count": 1}])
        matting = flex4d.MatteSettings(subject="person")
        out = flex4d.generate(video, Path(folder, "views"), rig=rig, matting=matting, quality="draft")
        if out.avatar_folder is None:
            return np.full((len(views), 3), np.nan)
        avatar = flex4d.Avatar.open(out.avatar_folder)
        return np.array([avatar.bones(time).joints[JOINT["head"]] for time in avatar.times])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("clips", type=Path, nargs="+")
    parser.add_argument("--keep", type=float, nargs="+", default=[0.5])
    parser.add_argument("--frames", type=int, default=8)
    arguments = parser.parse_args()
    print("clip | kept | head joint's height, whole (m) | median miss in height, in all (cm)")
    for clip in arguments.clips:
        views = flex4d.open_views(clip)
        views = views.select(frames=spread_frames(len(views), arguments.frames))
        whole = head_path(views, None)
        for keep in arguments.keep:
            misses = 100 * (head_path(views, keep) - whole)
            height, distance = np.median(misses[:, 2]), np.median(np.linalg.norm(misses, axis=1))
            print(f"{clip.name} | {keep:g} | {np.median(whole[:, 2]):.2f} | {height:+.0f}, {distance:.0f}", flush=True)
