"""The size of an actor's web export, and its quality as headless Chromium draws it.

Usage: python benchmarks/web_export.py ACTOR [TRUE_VIEWS ...] [--screenshots DIR]
Give ACTOR/input as true views for the real camera.
"""

import argparse
import base64
import io
import os
import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image
from playwright.sync_api import sync_playwright

from flex4d import export
from flex4d.evaluation import score_picture
from flex4d.media.encode import WHITE, over
from flex4d.media.pictures import spread_frames
from flex4d.splats.actor import Actor
from flex4d.splats.raster import draw
from flex4d.viewer.libraries import copy_libraries, import_map
from flex4d.viewer.server import serve
from flex4d.views import open_views

FLAGS = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader", "--disable-background-networking", "--disable-quic"]
# The player's module with a camera of our own, as a real one may roll, or have its principal point anywhere.
PHOTOGRAPHER = """async () => {
  const THREE = await import("three");
  const { loadActor, SplatRenderer } = await import("./flex4d.js");
  const renderer = new THREE.WebGLRenderer();
  const splats = new SplatRenderer({ renderer, autoUpdate: false, enableLod: false });
  const actor = await loadActor(".", { renderer });
  actor.rotation.x = Math.PI / 2;
  const scene = new THREE.Scene().add(splats, actor);
  scene.background = new THREE.Color("white");
  const camera = new THREE.PerspectiveCamera();
  window.photograph = async ([time, pose, fx, fy, cx, cy, width, height]) => {
    const { near, far } = camera;
    const sides = [-cx / fx, (width - cx) / fx, cy / fy, (cy - height) / fy].map((tangent) => tangent * near);
    camera.projectionMatrix.makePerspective(...sides, near, far);
    new THREE.Matrix4().set(...pose).decompose(camera.position, camera.quaternion, camera.scale);
    camera.updateMatrixWorld();
    renderer.setSize(width, height);
    actor.time = time;
    await splats.update({ scene, camera });
    renderer.render(scene, camera);
    return renderer.domElement.toDataURL();
  };
}"""


def photograph(page, camera, moment):
    shot = [moment, camera.opengl_to_world.ravel().tolist(), *camera.numbers[16:].tolist()]
    address = page.evaluate("shot => photograph(shot)", shot)
    return np.array(Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))).convert("RGBA"))


def report(page, actor, truth, frame_count, screenshots):
    rows = []
    for frame in spread_frames(min(len(truth), len(actor.times)), frame_count):
        splats = actor.at(truth.times[frame])
        for label in truth.labels:
            camera = truth.camera(label, frame)
            true = truth.picture(label, frame)
            model = draw(splats, camera)
            shot = photograph(page, camera, truth.times[frame])
            rows.append([score_picture(*pair)["psnr"] for pair in ((model, true), (shot, true), (shot, model))])
            if screenshots:
                screenshots.mkdir(parents=True, exist_ok=True)
                strip = np.hstack([over(true, WHITE), over(model, WHITE), shot])
                Image.fromarray(strip).save(screenshots / f"{label}-{frame}.png")
    model, browser, between = np.mean(rows, 0)
    print(f"  {len(rows)} pictures against the truth: model {model:.2f} dB, browser {browser:.2f} dB")
    print(f"  browser against the model: {between:.1f} dB, at worst {np.min(rows, 0)[2]:.1f} dB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("actor")
    parser.add_argument("truths", nargs="*")
    parser.add_argument("--frames", type=int, default=4, help="how many frames to score from each camera")
    parser.add_argument("--screenshots", type=Path, help="a folder for strips of the truth, the model and the browser")
    arguments = parser.parse_args()
    actor = Actor(arguments.actor)
    chromium = shutil.which(os.environ.get("FLEX4D_CHROMIUM", "chromium"))
    with tempfile.TemporaryDirectory() as name, sync_playwright() as playwright:
        site = Path(name)
        began = time.process_time()
        size = export(actor, site, format="web").bytes
        print(f"{size / 1e6:.2f} MB in {time.process_time() - began:.0f} CPU seconds, for {len(actor.times)} frames")
        print(f"The model has {actor.count:,} Gaussians in {actor.path.stat().st_size / 1e6:.1f} MB")
        copy_libraries(site)
        (site / "index.html").write_text(f'<!doctype html><script type="importmap">{import_map(True)}</script>')
        page = playwright.chromium.launch(executable_path=chromium, args=FLAGS).new_page()
        with serve(site) as viewer:
            page.goto(viewer.url)
            page.evaluate(PHOTOGRAPHER)
            for truth in arguments.truths:
                print(truth)
                report(page, actor, open_views(truth), arguments.frames, arguments.screenshots)


if __name__ == "__main__":
    main()
