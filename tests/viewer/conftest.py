import os

import pytest
from tool_samples import program

QUIET = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
SOFTWARE_WEBGL = ["--use-angle=swiftshader", "--enable-unsafe-swiftshader"]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    program("npm")
    chromium = program(os.environ.get("FLEX4D_CHROMIUM", "chromium"))
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=QUIET + SOFTWARE_WEBGL)


@pytest.fixture
def page(browser):
    """A page that fails its test on any error in the console."""
    errors = []
    with browser.new_context(viewport={"width": 320, "height": 256}, has_touch=True) as context:
        page = context.new_page()
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(error.message))
        yield page
    assert not errors
