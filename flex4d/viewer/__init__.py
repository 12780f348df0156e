"""Actors for other programs: the browser player, and the export stage that writes it or a splat sequence."""

from flex4d.viewer.publish import Exported, export
from flex4d.viewer.server import Viewer, view

__all__ = ["Exported", "Viewer", "export", "view"]
