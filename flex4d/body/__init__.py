"""Holds one documented name. The body models are in `flex4d.bodies`."""
