"""Cameras and rigs. The one place that converts between axis conventions."""

from flex4d.cameras.camera import Camera, convergence, orbit_camera
from flex4d.cameras.rigs import Rig, load_rig, rig_names

__all__ = ["Camera", "Rig", "convergence", "load_rig", "orbit_camera", "rig_names"]
