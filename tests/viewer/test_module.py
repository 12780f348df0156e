"""flex4d.js in a user's own three.js scene."""

import re
import subprocess
from pathlib import Path

import pytest
from browser_samples import host, lose_context_while_sorting, screenshot, whole
from tool_samples import BLUE, GREEN, RED, program, where

import flex4d.viewer
from flex4d.viewer.libraries import CDN

EXAMPLE = re.search(r"```html\n(.*?)```", (Path(__file__).parents[2] / "docs/viewer.md").read_text("utf-8"), re.S)[1]
EXPOSE = "Object.assign(window, { THREE, loadActor, renderer, scene, camera, actor });</script>"


@pytest.fixture
def example(page, site, tmp_path):
    """Opens a page beside the export, which is in dancer/. The export's lib/ stands in for the CDN."""
    (tmp_path / "dancer").symlink_to(site)
    page.route(f"{CDN}**", lambda route: route.fulfill(path=site / "lib" / route.request.url.removeprefix(CDN)))
    answers = {"favicon.ico": whole(b"")}

    def open_page(text):
        answers["index.html"] = whole(EXPOSE.join(text.rsplit("</script>", 1)).encode(), Content_Type="text/html")
        page.goto(url)
        page.wait_for_function("window.actor")

    with host(tmp_path, answers) as url:
        yield open_page


def picture_where(page, condition, tries=60):
    """Spark shows a change some frames later, once it is sorted."""
    for _ in range(tries):
        if condition(picture := screenshot(page)):
            return picture
    pytest.fail("The picture never changed as it should.")


def head_is_at(x):
    return lambda picture: (head := where(picture, RED)) and abs(head[0] - x) < 3


def column(x, depth=4):
    """Of a point in the example's 320 × 256 picture, whose field of view is 40°."""
    return 160 + 128 / 0.36397 * x / depth


@pytest.mark.slow
def test_the_example_in_the_docs_plays_upright_and_facing_the_camera(page, example):
    example(EXAMPLE)
    first = picture_where(page, head_is_at(column(-0.5)))
    assert where(first, RED)[1] < where(first, GREEN)[1] < where(first, BLUE)[1]
    picture_where(page, lambda picture: abs(where(picture, BLUE)[0] - where(first, BLUE)[0]) > 5)

    lose_context_while_sorting(page)
    picture_where(page, head_is_at(column(-0.5)))


@pytest.mark.slow
def test_several_actors_have_their_own_place_and_time_in_a_plain_spark_scene(page, example):
    plain = EXAMPLE.replace("new SplatRenderer(", 'new (await import("@sparkjsdev/spark")).SparkRenderer(')
    example(plain.replace("actor.play();", ""))
    picture_where(page, head_is_at(column(-0.5)))
    textures = page.evaluate("renderer.info.memory.textures")
    progress = page.evaluate("""async () => {
        const reports = [];
        window.second = await loadActor("dancer", { renderer, onProgress: (report) => reports.push(report) });
        second.time = 0.8;
        scene.add(new THREE.Group().translateX(1).add(second));
        return reports.at(-1);
    }""")
    assert progress["loaded"] == progress["total"] > 0
    both = picture_where(page, lambda picture: where(picture[:, 160:], RED))
    assert where(both[:, :160], BLUE)[0] == pytest.approx(column(-0.5 + 0.1), abs=3)
    assert where(both[:, 160:], BLUE)[0] + 160 == pytest.approx(column(1 + 0.1 + 0.8 * 0.5), abs=3)

    page.evaluate("second.rotation.y = Math.PI; actor.visible = false")
    turned = picture_where(page, lambda picture: not where(picture, GREEN) and head_is_at(column(1))(picture))
    assert where(turned, BLUE)[0] == pytest.approx(column(1 - 0.5), abs=3)

    page.evaluate("window.held = renderer.info.memory.textures; second.dispose(); actor.visible = true")
    picture_where(page, head_is_at(column(-0.5)))
    assert textures <= page.evaluate("renderer.info.memory.textures") < page.evaluate("held")
    cancelled = "loadActor('dancer', { renderer, signal: AbortSignal.abort() }).catch((error) => error.name)"
    assert page.evaluate(cancelled) == "AbortError"


def test_the_clock_plays_loops_and_stops():
    script = """
        import assert from "node:assert/strict";
        const { Clock } = await import(process.argv[1]);
        let now = 0;
        performance.now = () => 1000 * now;
        const clock = new Clock(2, 3, 4);
        function after(seconds, time, playing) {
            now += seconds;
            assert.deepEqual([clock.time, clock.playing], [time, playing]);
        }
        after(1, 2, false);
        clock.play();
        after(0.5, 2.5, true);
        after(0.625, 3, true);  // the last frame lasts for a frame
        after(0.25, 2.125, true);
        clock.speed = 0.5;
        after(1, 2.625, true);
        clock.loop = false;
        after(9, 3, false);
        clock.time = 2.25;
        after(1, 2.25, false);
        clock.play();
        after(9, 3, false);
        clock.play();
        after(1, 2.5, true);
        clock.pause();
        after(1, 2.5, false);
        clock.time = -5;
        after(0, 2, false);
        assert.throws(() => (clock.time = NaN), RangeError);
    """
    module = Path(flex4d.viewer.__file__).parent / "player/clock.js"
    subprocess.run([program("node"), "--input-type=module", "-e", script, module.as_uri()], check=True)
