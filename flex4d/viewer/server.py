"""The view stage: the player, served to this machine only."""

import shutil
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from flex4d.errors import InputError
from flex4d.rendering.scene import SceneSource, open_scene
from flex4d.rendering.shots import Timing
from flex4d.runtime.progress import Progress, silent
from flex4d.splats.actor import ActorSource, open_actor
from flex4d.viewer.site import Site

_POLL_SECONDS = 0.05  # how long a shutdown may wait
_CONTENT_TYPES = {
    ".html": "text/html; charset=utf-8",
    ".js": "text/javascript",
    ".css": "text/css",
    ".json": "application/json",
}


@dataclass(frozen=True)
class Viewer:
    url: str


@contextmanager
def view(
    actor: ActorSource,
    *,
    scene: SceneSource | None = None,
    start: float | None = None,
    end: float | None = None,
    background: str | None = None,
    offline: bool = False,
    port: int = 0,
    progress: Progress = silent,
) -> Iterator[Viewer]:
    """Serve the player on 127.0.0.1 for as long as the block lasts. Port 0 takes a free one."""
    site = Site(open_actor(actor), Timing(start, end), open_scene(scene), background, offline, is_local=True)
    with tempfile.TemporaryDirectory(prefix="flex4d-view-") as folder:
        site.write(Path(folder), progress)
        with serve(Path(folder), port) as viewer:
            yield viewer


@contextmanager
def serve(folder: Path, port: int = 0) -> Iterator[Viewer]:
    """Serve the files that a folder holds now. A request's path is only ever looked up among their names."""
    files = {f"/{path.relative_to(folder).as_posix()}": path for path in folder.rglob("*") if path.is_file()}
    files["/"] = folder / "index.html"

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            # Another site's page could point its own name at 127.0.0.1, and then read what is served here.
            if self.headers.get("Host", "").partition(":")[0] not in ("127.0.0.1", "localhost"):
                return self.send_error(HTTPStatus.FORBIDDEN)
            path = files.get(unquote(self.path.partition("?")[0]))
            if not path:
                return self.send_error(HTTPStatus.NOT_FOUND)
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", _CONTENT_TYPES.get(path.suffix, "application/octet-stream"))
            self.send_header("Content-Length", str(path.stat().st_size))
            self.send_header("Cache-Control", "no-store")
            self.send_header("Cross-Origin-Resource-Policy", "same-origin")
            with path.open("rb") as file, suppress(ConnectionError):
                self.end_headers()
                shutil.copyfileobj(file, self.wfile)

        def log_message(self, *_: Any, **__: Any) -> None:
            """Library code does not print."""

    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), Handler)
    except (OSError, OverflowError) as error:
        raise InputError(f"Cannot listen on port {port} ({error}). Choose another --port, or leave it out.") from error
    with server:
        threading.Thread(target=server.serve_forever, args=(_POLL_SECONDS,), daemon=True).start()
        try:
            yield Viewer(f"http://127.0.0.1:{server.server_port}/")
        finally:
            server.shutdown()
