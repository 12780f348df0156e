"""The page, as a visitor works it."""

from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from browser_samples import SHOWN, host, outline, screenshot, wait_until_playing, whole
from playwright.sync_api import expect
from splat_samples import save_actor
from tool_samples import BLUE, RED, blobs, psnr, where

from flex4d.viewer import view

pytestmark = pytest.mark.slow


def drag(page, start, end):
    page.mouse.move(*start)
    page.mouse.down()
    page.mouse.move(*end)
    page.mouse.up()


def copied_link(page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.get_by_role("button", name="Copy link").click()
    expect(page.locator("#hint")).to_have_text("Link copied")
    return page.evaluate("navigator.clipboard.readText()")


def distance_in(link):
    query = parse_qs(urlsplit(link).query)
    eye, target = (np.array(query[name][0].split(","), float) for name in ("eye", "target"))
    return np.linalg.norm(eye - target)


def test_the_address_follows_the_view_and_a_button_copies_it(page, site):
    with host(site) as url:
        page.goto(f"{url}?from=mail&fov=0&eye=1,2")  # what is wrong is ignored, and what is not ours is kept
        wait_until_playing(page)
        visits = page.evaluate("history.length")
        drag(page, (150, 100), (190, 110))
        page.get_by_label("Speed").select_option("0.5")
        page.get_by_label("Backdrop colour").fill("#203010")
        page.get_by_label("Time").fill("0.7")
        before = screenshot(page, 0.7)
        link = copied_link(page)
        page.wait_for_function("link => location.href === link", arg=link)
        assert "from=mail" in link and page.evaluate("history.length") == visits
        page.reload()
        assert where(before, RED) and psnr(screenshot(page, 0.7), before) > 45
        expect(page.get_by_label("Speed")).to_have_value("0.5")
        page.get_by_role("button", name="Play").click()
        page.wait_for_function("!location.search.includes('time=')")

        page.evaluate("delete Navigator.prototype.clipboard; document.execCommand = () => false")
        page.get_by_role("button", name="Copy link").click()
        assert page.evaluate("getSelection().toString()") == page.url


def test_the_zoom_goes_to_the_pointer_within_limits_and_is_reset(page, site):
    with host(site) as url:
        page.goto(f"{url}?time=0")
        first = screenshot(page, 0)
        page.get_by_role("button", name="Help").click()
        expect(page.get_by_text("Drag to orbit")).to_be_visible()
        page.mouse.move(*where(first, RED))
        page.mouse.wheel(0, -1000)
        expect(page.get_by_text("Drag to orbit")).to_be_hidden()
        closer = screenshot(page)
        assert np.allclose(where(closer, RED), where(first, RED), atol=4)
        assert np.sum(closer[..., 0] > 200) > 2 * np.sum(first[..., 0] > 200)
        page.mouse.wheel(0, -100_000)
        assert 0.2 < distance_in(copied_link(page)) < 0.5
        page.mouse.move(160, 100)
        page.mouse.wheel(0, 100_000)
        assert 8 < distance_in(copied_link(page)) < 20
        page.get_by_role("button", name="Reset view").click()
        page.wait_for_function("location.search === '?time=0'")
        assert psnr(screenshot(page), first) > 45


def test_the_keys_step_by_whole_frames_whatever_has_the_focus(page, site):
    with host(site) as url:
        page.goto(f"{url}?time=0.55")
        page.wait_for_function(SHOWN, arg=0.55)
        page.get_by_label("Speed").focus()
        for key, time in (("ArrowRight", 0.6), ("ArrowRight", 0.7), ("ArrowLeft", 0.6)):
            page.keyboard.press(key)
            page.wait_for_function(SHOWN, arg=time)
        page.keyboard.press("Space")
        expect(page.get_by_role("button", name="Pause")).to_be_visible()
        expect(page.get_by_label("Speed")).to_have_value("1")
        page.get_by_role("button", name="Reset view").click()
        page.keyboard.press("Space")
        expect(page.get_by_role("button", name="Play")).to_be_visible()

        slider = page.get_by_label("Time").bounding_box()
        middle = slider["y"] + slider["height"] / 2
        drag(page, (slider["x"] + 20, middle), (slider["x"] + 0.335 * slider["width"], middle))
        page.wait_for_function(SHOWN, arg=0.3)


@pytest.mark.parametrize("size", ["", 'width="320" height="480"'], ids=["default", "phone"])
def test_a_small_frame_is_usable_with_the_actor_clear_of_the_bar(page, site, size):
    parent = f"""<link rel="icon" href="data:,"><body style="margin: 0">
        <iframe {size} style="border: 0" src="index.html?time=0"></iframe>"""
    page.set_viewport_size({"width": 320, "height": 480} if size else {"width": 300, "height": 150})
    with host(site, {"parent": whole(parent.encode(), Content_Type="text/html")}) as url:
        page.goto(f"{url}parent")
        frame = page.frames[1]
        frame.wait_for_function(SHOWN, arg=0)
        bar = frame.locator("#controls").bounding_box()
        _, top, _, bottom = outline(screenshot(page))
        assert 0 < top < bottom < bar["y"] and bottom - top > 0.55 * min(bar["y"], 320)
        assert frame.get_by_label("Time").bounding_box()["width"] > 120
        for name in ("Play", "Speed", "Reset view", "Copy link"):
            expect(frame.get_by_label(name)).to_be_in_viewport(ratio=1)


def test_the_camera_follows_an_actor_that_walks_six_metres(page, tmp_path):
    pace = (2, 0, 0)
    walker = blobs(((-3, 0, 1.6), 0.2, RED, pace), ((-3, 0, 0.2), 0.2, BLUE, pace))
    with view(save_actor(tmp_path, walker, frames=31), offline=True) as viewer:
        page.goto(f"{viewer.url}?time=0")
        for time in (0, 1.5, 3):
            page.get_by_label("Time").fill(str(time))
            left, top, right, bottom = outline(screenshot(page, time))
            assert bottom - top > 110 and 100 < left < right < 220

        drag(page, (150, 100), (170, 100))
        before = screenshot(page)
        page.goto(copied_link(page))
        assert psnr(screenshot(page, 3), before) > 45
        page.get_by_label("Time").fill("1")
        assert where(screenshot(page, 1), RED)[0] == pytest.approx(160, abs=20)

        page.goto(f"{viewer.url}?time=1.5&eye=0,-4,1&target=0,0,1")  # a placed camera stays put
        assert where(screenshot(page, 1.5), RED)[0] == pytest.approx(160, abs=3)
        page.get_by_label("Time").fill("2")
        assert where(screenshot(page, 2), RED)[0] > 230
