"""The size of an actor's web export, and its quality as headless Chromium draws it.

Usage: python benchmarks/web_export.py ACTOR TRUE_VIEWS [--screenshots DIR]
The true cameras must be upright, with their principal points in the middle, as the player's camera is.
"""

import argparse
import io
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

from flex4d import export
from flex4d.evaluation import score_picture
from flex4d.media.encode import WHITE, over
from flex4d.splats.actor import Actor
from flex4d.splats.raster import draw
from flex4d.viewer.server import serve
from flex4d.views import open_views

FLAGS = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-background-networking", "--disable-quic"]
SHOWN = "time => Math.abs(document.querySelector('canvas').dataset.time - time) < 1e-5"


def screenshots(page, url, camera, times):
    eye, target = (",".join(map(str, point)) for point in (camera.position, camera.position + 3 * camera.forward))
    fov = np.degrees(2 * np.arctan(min(camera.width, camera.height) / 2 / camera.fy))
    page.set_viewport_size({"width": camera.width, "height": camera.height})
    page.goto(f"{url}?time=0&eye={eye}&target={target}&fov={fov}&background=ffffff")
    for time in times:
        page.get_by_label("Time").fill(f"{time:.6f}".rstrip("0").rstrip("."))
        page.wait_for_function(SHOWN, arg=time)
        yield np.array(Image.open(io.BytesIO(page.screenshot(style="#controls { opacity: 0 }"))).convert("RGBA"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("actor")
    parser.add_argument("truth")
    parser.add_argument("--frames", type=int, default=4, help="how many frames to score from each camera")
    parser.add_argument("--screenshots", type=Path)
    arguments = parser.parse_args()
    actor = Actor(arguments.actor)
    truth = open_views(arguments.truth)
    rows = []
    frames = np.linspace(0, len(truth) - 1, arguments.frames).round().astype(int)
    chromium = shutil.which(os.environ.get("FLEX4D_CHROMIUM", "chromium"))
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        size = export(actor, folder, format="web").bytes
        print(
            f"{size / 1e6:.2f} MB for {actor.count:,} Gaussians; the model has {actor.path.stat().st_size / 1e6:.1f} MB"
        )
        export(actor, folder, format="web", offline=True)
        page = playwright.chromium.launch(executable_path=chromium, args=FLAGS).new_page()
        with serve(Path(folder)) as viewer:
            for label in truth.labels:
                camera = truth.camera(label, 0)
                times = [truth.times[frame] for frame in frames]
                for frame, time, shot in zip(frames, times, screenshots(page, viewer.url, camera, times), strict=True):
                    model = draw(actor.at(time), camera)
                    true = truth.picture(label, frame)
                    rows.append([score_picture(*pair)["psnr"] for pair in ((model, true), (shot, true), (shot, model))])
                    if arguments.screenshots:
                        arguments.screenshots.mkdir(parents=True, exist_ok=True)
                        Image.fromarray(np.hstack([shot, over(model, WHITE)])).save(
                            arguments.screenshots / f"{label}-{frame}.png"
                        )
    model, browser, between = np.mean(rows, 0)
    print(f"{len(rows)} pictures against the truth: model {model:.2f} dB, browser {browser:.2f} dB")
    print(f"browser against the model: {between:.1f} dB, at worst {np.min(rows, 0)[2]:.1f} dB")


if __name__ == "__main__":
    main()
