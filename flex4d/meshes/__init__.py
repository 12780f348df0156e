"""Triangle meshes: the rasteriser that the proxy generator and the synthetic people share."""

from flex4d.meshes.raster import Fragments, draw, rasterise

__all__ = ["Fragments", "draw", "rasterise"]
