import signal
import sys
import time
import webbrowser
from contextlib import ExitStack, suppress
from typing import Annotated

from typer import Option

import flex4d
from flex4d.cli import options, scenes
from flex4d.cli.display import progress_bars, say


def view(
    actor: options.ActorFolder,
    scene: scenes.File = None,
    scene_position: scenes.Position = scenes.ORIGIN,
    scene_yaw: scenes.Yaw = 0,
    scene_scale: scenes.Scale = 1,
    scene_up: scenes.Up = None,
    background: scenes.Background = None,
    start: options.Start = None,
    end: options.End = None,
    offline: scenes.Offline = False,
    port: Annotated[int, Option(min=0, max=65535, help="The port on 127.0.0.1; by default a free one.")] = 0,
    browser: Annotated[bool, Option(help="Open the page in your browser.")] = True,
) -> None:
    """Play an actor in the browser."""
    world = scenes.from_options(scene, scene_position, scene_yaw, scene_scale, scene_up)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit())  # so that the served files are removed
    with ExitStack() as stack:
        with progress_bars() as progress:
            serving = flex4d.view(
                actor,
                scene=world,
                start=start,
                end=end,
                background=background,
                offline=offline,
                port=port,
                progress=progress,
            )
            url = stack.enter_context(serving).url
        with suppress(KeyboardInterrupt):
            say(f"Playing at {url} (Ctrl-C stops it)")
            if browser:
                webbrowser.open(url)
            while True:
                time.sleep(3600)
