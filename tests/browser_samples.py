"""What the browser tests share: a stand-in for a web host, and ways to look at a page."""

import io
import mimetypes
import threading
from collections.abc import Iterable
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

import numpy as np
from PIL import Image

SHOWN = "time => Math.abs(document.querySelector('canvas').dataset.time - time) < 1e-6"
TWO_FRAMES = "new Promise((resolve) => requestAnimationFrame(() => requestAnimationFrame(resolve)))"


@dataclass
class Answer:
    """What the host sends in place of a file. The chunks may come from a generator that waits between them."""

    chunks: Iterable[bytes] = ()
    headers: dict = field(default_factory=dict)
    status: int = 200


def whole(data, **headers):
    named = {name.replace("_", "-"): value for name, value in headers.items()}
    return Answer([data], {"Content-Length": len(data), **named})


@contextmanager
def host(folder, answers=None):
    """The address of a host of the folder. A path that starts with a key of `answers` gets that answer instead."""

    def answer_to(name):
        for start, answer in (answers or {}).items():
            if name.startswith(start):
                return answer
        path = folder / name
        if not path.is_file():
            return Answer(status=404)
        return whole(path.read_bytes(), Content_Type=mimetypes.guess_type(name)[0] or "application/octet-stream")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            answer = answer_to(unquote(urlsplit(self.path).path)[1:] or "index.html")
            self.send_response(answer.status)
            for name, value in answer.headers.items():
                self.send_header(name, value)
            with suppress(ConnectionError):
                self.end_headers()
                for chunk in answer.chunks:
                    self.wfile.write(chunk)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def screenshot(page, time=None):
    """The picture without the controls, once it shows this time."""
    if time is not None:
        page.wait_for_function(SHOWN, arg=time)
    page.evaluate(TWO_FRAMES)
    return np.array(Image.open(io.BytesIO(page.screenshot(style="#controls { opacity: 0 }"))).convert("RGB"))


def shown_time(page):
    return float(page.locator("canvas").get_attribute("data-time"))


def wait_until_playing(page):
    """Until it has shown two different moments."""
    first = page.wait_for_function("document.querySelector('canvas').dataset.time").json_value()
    page.wait_for_function("first => (document.querySelector('canvas').dataset.time ?? first) !== first", arg=first)


def lose_context_while_sorting(page):
    """Takes the WebGL context from a page that plays, as it reads back the depths to sort by, and gives it back."""
    page.evaluate("""() => {
        const canvas = document.querySelector("canvas");
        const gl = canvas.getContext("webgl2");
        const context = gl.getExtension("WEBGL_lose_context");
        gl.fenceSync = (...given) => {
            delete gl.fenceSync;
            queueMicrotask(() => context.loseContext());
            return gl.fenceSync(...given);
        };
        canvas.addEventListener("webglcontextlost", () => setTimeout(() => context.restoreContext(), 500));
        return new Promise((resolve) => canvas.addEventListener("webglcontextrestored", () => resolve()));
    }""")


def outline(picture):
    """The left, top, right and bottom of whatever differs from the top left corner."""
    ys, xs = np.nonzero(np.abs(picture.astype(int) - picture[0, 0]).max(-1) > 30)
    return xs.min(), ys.min(), xs.max(), ys.max()
