"""The page on hosts and browsers that go wrong."""

import gzip
import re
import threading

import pytest
from browser_samples import Answer, host, lose_context_while_sorting, screenshot, wait_until_playing, whole
from playwright.sync_api import expect
from splat_samples import random_splats
from tool_samples import RED, figure, psnr, where

from flex4d import export
from flex4d.splats.formats import write_splats
from flex4d.viewer.libraries import CDN

pytestmark = pytest.mark.slow
PATIENCE = 30_000  # milliseconds
HTML = b"\n<!DOCTYPE html><html><body>Not found</body></html>"


def expect_status(page, pattern):
    expect(page.locator("#message")).to_have_text(re.compile(pattern), timeout=PATIENCE)
    expect(page.locator("#message")).to_be_visible()


def half(data):
    return data[: len(data) // 2]


def test_a_slow_link_shows_progress_and_a_stall_and_then_plays(page, site):
    data = (site / "actor.f4d").read_bytes()
    resumed = threading.Event()

    def chunks():
        yield half(data)
        resumed.wait(2 * PATIENCE / 1000)
        yield data[len(data) // 2 :]

    with host(site, {"actor.f4d": Answer(chunks())}) as url:  # without a Content-Length
        page.goto(url)
        page.wait_for_function("Math.abs(document.querySelector('progress').position - 0.5) < 0.01")
        expect_status(page, r"actor\.f4d has stalled")
        expect(page.get_by_role("button", name="Reload")).to_be_visible()
        resumed.set()
        wait_until_playing(page)
        expect(page.locator("#status")).to_be_hidden()


@pytest.mark.parametrize("encode", [gzip.compress, bytes], ids=["compressed again", "only labelled"])
def test_gzip_encoding_plays(page, site, encode):
    answer = whole(encode((site / "actor.f4d").read_bytes()), Content_Encoding="gzip")
    with host(site, {"actor.f4d": answer}) as url:
        page.goto(f"{url}?time=0")
        assert where(screenshot(page, 0), RED)


def test_a_bad_file_is_named_with_its_cause(unchecked_page, site):
    data = (site / "actor.f4d").read_bytes()
    newer = gzip.compress(re.sub(rb'"version":\d', b'"version":9', gzip.decompress(data), count=1))
    cases = [
        ("actor.f4d", whole(half(data)), "is cut short"),
        ("actor.f4d", whole(half(data), Content_Encoding="gzip"), "cut short"),
        ("actor.f4d", Answer([half(data)], {"Content-Length": len(data)}), "was cut short"),
        ("actor.f4d", whole(b""), "is cut short"),
        ("actor.f4d", whole(HTML), "came as an HTML page"),
        ("actor.f4d", Answer(status=403), r"refused by the host \(403\)"),
        ("actor.f4d", whole(newer), "newer flex4d"),
        ("player.json", whole(b'{"fps": '), "is cut short"),
        ("player.json", Answer(status=503), "answered 503"),
        ("lib/", Answer(status=404), r"is missing \(404\)\. Upload the whole"),
        ("lib/", Answer(status=403), r"refused by the host \(403\)"),
        ("clock.js", whole(b"", Content_Type="text/plain"), "text/javascript"),
        ("start.js", Answer(status=403), "let anyone read it"),
    ]
    for name, answer, cause in cases:
        with host(site, {name: answer}) as url:
            unchecked_page.goto(url, wait_until="commit")
            expect_status(unchecked_page, f"^{name}.*{cause}")


def test_a_scene_that_is_cut_short_is_named(unchecked_page, tmp_path):
    write_splats(tmp_path / "world.spz", random_splats(300, 1), "spz")
    actor = figure(tmp_path / "actor", frames=1)
    site = export(actor, tmp_path / "site", format="web", scene=tmp_path / "world.spz", offline=True).folder
    (scene,) = site.glob("scene.*")
    with host(site, {scene.name: whole(half(scene.read_bytes()))}) as url:
        unchecked_page.goto(url)
        expect_status(unchecked_page, f"^{scene.name} is cut short")


def test_an_unreachable_cdn_is_named(unchecked_page, tmp_path):
    export(figure(tmp_path / "actor", frames=1), tmp_path / "site", format="web")
    unchecked_page.route(f"{CDN}**", lambda route: route.abort())
    with host(tmp_path / "site") as url:
        unchecked_page.goto(url)
        expect_status(unchecked_page, r"cdn\.jsdelivr\.net.*--offline")


def test_a_browser_without_webgl_is_told_so(page, site):
    page.add_init_script("HTMLCanvasElement.prototype.getContext = () => null")
    with host(site) as url:
        page.goto(url)
        expect_status(page, "no WebGL 2.*hardware acceleration")


def test_the_page_recovers_from_a_lost_context(page, site):
    with host(site) as url:
        page.goto(f"{url}?time=0.5")
        before = screenshot(page, 0.5)
        lose = "document.querySelector('canvas').getContext('webgl2').getExtension('WEBGL_lose_context').loseContext()"
        page.evaluate(lose)  # and the page has to ask for it back
        expect_status(page, "took the graphics away")
        assert psnr(screenshot(page, 0.5), before) > 50

        page.keyboard.press("Space")
        wait_until_playing(page)
        lose_context_while_sorting(page)
        wait_until_playing(page)
        page.get_by_label("Time").fill("0.5")
        assert psnr(screenshot(page, 0.5), before) > 50
