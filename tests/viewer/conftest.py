import os

import pytest
from tool_samples import figure, program

from flex4d import export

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
def unchecked_page(browser):
    """A page whose console may hold errors."""
    with browser.new_context(viewport={"width": 320, "height": 256}, has_touch=True) as context:
        yield context.new_page()


@pytest.fixture
def page(unchecked_page):
    """A page that fails its test on any error in the console."""
    errors = []
    unchecked_page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    unchecked_page.on("pageerror", lambda error: errors.append(error.message))
    yield unchecked_page
    assert not errors


@pytest.fixture(scope="session")
def site(tmp_path_factory):
    """The web export of `figure`, with its libraries. Tests only read it."""
    program("npm")
    folder = tmp_path_factory.mktemp("site")
    return export(figure(folder / "actor"), folder / "site", format="web", offline=True).folder
