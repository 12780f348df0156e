"""Synchronised pictures with their cameras: reading them from anything, and writing views folders."""

from flex4d.views.points import Points
from flex4d.views.sources import Source, open_views
from flex4d.views.views import Origin, Track, Views
from flex4d.views.writer import ViewsWriter

__all__ = ["Origin", "Points", "Source", "Track", "Views", "ViewsWriter", "open_views"]
