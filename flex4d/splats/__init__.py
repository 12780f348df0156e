"""Gaussian splats: the actor, drawing it, fitting it and exporting it."""
