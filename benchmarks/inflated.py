"""Score the inflated shape on toys that turn before one camera, from five cameras that it is not given.

python benchmarks/inflated.py [--tuning] [--sheet toys.png]
"""

import argparse
import time
from pathlib import Path

import numpy as np
from toys import CENTRE, HELD_OUT, TUNING

from flex4d.avatar.surface.inflate import Inflated
from flex4d.cameras import orbit_camera
from flex4d.media.pictures import premultiplied, write_picture
from flex4d.views import Track, Views

FRAMES, FPS = 24, 10
SCORED = (1, 8, 13, 20)
NOISE = 2  # levels
FILMED, *UNSEEN = (
    orbit_camera(azimuth, pitch, 2.6, width=256)
    for azimuth, pitch in ((0, 10), (45, 10), (90, 10), (180, 10), (250, 10), (20, 70))
)


def scores(ours, true):
    """IoU, and PSNR over the pixels that either covers."""
    masks = ours[..., 3] > 127, true[..., 3] > 127
    either = np.any(masks, 0)
    error = np.square(premultiplied(ours)[either, :3].astype(float) - premultiplied(true)[either, :3]).mean()
    return np.all(masks, 0).sum() / either.sum(), 10 * np.log10(255**2 / error)


def filmed(toy, turn):
    pictures = np.array([toy.picture(FILMED, turn * frame / FRAMES, frame / FPS) for frame in range(FRAMES)])
    pictures[..., :3] = np.random.default_rng(0).normal(pictures[..., :3], NOISE).round().clip(0, 255)
    return Views({"0": Track([FILMED] * FRAMES, pictures.__getitem__, True)}, np.arange(FRAMES) / FPS, FPS)


def inflated(views):
    return Inflated(views, np.tile(CENTRE, (len(views), 1)), 0.9, 4)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tuning", action="store_true", help="use the toys on which the settings were chosen")
    parser.add_argument("--sheet", type=Path, help="write each clip's views of one frame to this PNG")
    arguments = parser.parse_args()
    rows = []
    for name, make in (TUNING if arguments.tuning else HELD_OUT).items():
        toy = make()
        for turn in (0, 90, 360):
            views = filmed(toy, turn)
            start = time.process_time()
            subject = inflated(views)
            middle = time.process_time()
            surfaces = [subject.surface(frame) for frame in SCORED]
            seconds = (middle - start) / FRAMES + (time.process_time() - middle) / len(SCORED)
            results = []
            for frame, surface in zip(SCORED, surfaces, strict=True):
                alone = inflated(views.select(frames=[frame])).surface(0)
                for camera in UNSEEN:
                    true = toy.picture(camera, turn * frame / FRAMES, frame / FPS)
                    results.append([scores(each.picture(camera), true) for each in (alone, surface)])
            before, after = (f"iou {iou:.3f}, psnr {psnr:.1f}" for iou, psnr in np.mean(results, 0))
            print(f"{name}, {turn}°: each frame alone {before}; the clip {after}, {seconds:.2f} CPU-s a frame")
            rows.append(np.hstack([surfaces[0].picture(camera) for camera in (FILMED, *UNSEEN)]))
    if arguments.sheet:
        write_picture(arguments.sheet, np.vstack(rows))


if __name__ == "__main__":
    main()
