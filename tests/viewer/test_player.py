import base64
import io
import json

import pytest
from browser_samples import screenshot, shown_time
from PIL import Image
from splat_samples import random_gaussians, random_splats, save_actor
from tool_samples import BLUE, GREEN, RED, figure, on_white, psnr, run, where

from flex4d.cameras import orbit_camera
from flex4d.media.pictures import read_picture
from flex4d.rendering.scene import Scene
from flex4d.rendering.stage import render
from flex4d.splats.formats import write_splats
from flex4d.splats.raster import draw
from flex4d.viewer import view
from flex4d.viewer.libraries import CDN, copy_libraries
from flex4d.viewer.server import serve


def test_the_actor_is_upright_and_the_controls_work(page, tmp_path):
    with view(figure(tmp_path), offline=True) as viewer:
        page.goto(viewer.url)
        page.wait_for_function("document.querySelector('canvas').dataset.time > 0")
        page.get_by_role("button", name="Pause").tap()
        page.get_by_label("Time").fill("0")
        first = screenshot(page, 0)
        assert where(first, RED)[1] < where(first, GREEN)[1] < where(first, BLUE)[1]
        page.get_by_label("Time").fill("0.85")
        assert where(screenshot(page, 0.85), BLUE)[0] > where(first, BLUE)[0] + 25
        page.keyboard.press("ArrowLeft")
        page.get_by_label("Backdrop colour").fill("#ffee00")
        assert screenshot(page, 0.8)[0, 0].tolist() == [255, 238, 0]

        touch = page.context.new_cdp_session(page)  # half the canvas's height is half a turn
        for kind, points in (
            ("touchStart", [{"x": 90, "y": 99}]),
            ("touchMove", [{"x": 218, "y": 99}]),
            ("touchEnd", []),
        ):
            touch.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": points})
        page.get_by_label("Time").fill("0")
        assert where(screenshot(page, 0), GREEN) is None

        page.get_by_label("Speed").select_option("0.1")
        began = page.evaluate("performance.now()")
        page.get_by_role("button", name="Play").click()
        page.wait_for_function("document.querySelector('canvas').dataset.time > 0.03")
        assert shown_time(page) < 0.1 * (page.evaluate("performance.now()") - began) / 1000 + 0.1


@pytest.mark.parametrize(("degree", "has_scene"), [(3, False), (1, True)])
def test_a_screenshot_matches_the_render(page, tmp_path, degree, has_scene):
    actor, camera = save_actor(tmp_path, random_gaussians(1500, degree)), orbit_camera(50, 20, 3)
    write_splats(tmp_path / "world.spz", random_splats(300, 1, seed=5), "spz")
    scene = Scene(tmp_path / "world.spz", (0.2, 0, -0.4), 70, 1.5) if has_scene else None
    entry = {"camera_to_world": camera.opengl_to_world.ravel().tolist(), "fov": 45}
    (tmp_path / "path.json").write_text(json.dumps({"render_width": 320, "render_height": 256, "camera_path": [entry]}))
    render(actor, tmp_path / "out", camera_path=tmp_path / "path.json", scene=scene, freeze=0.23, background="#204060")
    with view(actor, scene=scene, background="#204060", offline=True) as viewer:
        page.goto(f"{viewer.url}?time=0.23&eye={','.join(map(str, camera.position))}&target=0,0,0.9&fov=45")
        assert psnr(screenshot(page, 0.23), read_picture(tmp_path / "out/frame_000000.png")[..., :3]) > 33


def test_every_frame_drawn_while_playing_is_whole(page, tmp_path):
    actor, camera = save_actor(tmp_path, random_gaussians(1500)), orbit_camera(0, 0, 3, width=320, height=256)
    record = """new Promise((resolve) => {
        const canvas = document.querySelector("canvas"), frames = [];
        new MutationObserver(() => frames.push([+canvas.dataset.time, canvas.toDataURL()]) == 8 && resolve([...frames]))
            .observe(canvas, { attributeFilter: ["data-time"] });
    })"""
    with view(actor, background="white", offline=True) as viewer:
        page.goto(f"{viewer.url}?eye=0,-3,0.9&target=0,0,0.9")
        frames = page.evaluate(record)
    assert len({time for time, _ in frames}) > 2
    for time, address in frames:
        shown = Image.open(io.BytesIO(base64.b64decode(address.partition(",")[2]))).convert("RGB")
        assert psnr(shown, on_white(draw(actor.at(time), camera))) > 33


def test_the_web_export_plays_from_a_sub_folder_with_libraries_from_the_cdn(page, tmp_path):
    figure(tmp_path / "actor", frames=1)
    run("export", tmp_path / "actor", "--format", "web", "--out", tmp_path / "site/my actor")
    assert not (tmp_path / "site/my actor/lib").exists()
    copy_libraries(tmp_path)  # stands in for the CDN, which serves npm's packages under the same paths
    page.route(f"{CDN}**", lambda route: route.fulfill(path=tmp_path / "lib" / route.request.url.removeprefix(CDN)))
    with serve(tmp_path / "site") as viewer:
        page.goto(f"{viewer.url}my%20actor/index.html")
        assert where(screenshot(page, 0), RED)


def test_a_moment_without_the_subject_is_an_empty_picture(page, tmp_path):
    with view(save_actor(tmp_path, random_gaussians(), frames=30), offline=True) as viewer:
        page.goto(f"{viewer.url}?time=2.5")
        assert screenshot(page, 2.5).std((0, 1)).max() == 0
        page.get_by_label("Time").fill("0.2")
        assert screenshot(page, 0.2).std((0, 1)).max() > 5
        page.get_by_label("Time").fill("2")
        assert screenshot(page, 2).std((0, 1)).max() == 0
