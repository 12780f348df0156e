"""Gaussian splats: their types, their files and the rasteriser."""
