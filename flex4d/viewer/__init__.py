"""The browser player, as a static site and on a local server."""

from flex4d.viewer.server import Viewer, view

__all__ = ["Viewer", "view"]
