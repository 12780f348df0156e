"""The human body that the synthetic people and the proxy generator share."""

from flex4d.bodies.human.model import STATURE, TRAITS, Body, load_body, prepare_body
from flex4d.bodies.skinning import Bones

__all__ = ["STATURE", "TRAITS", "Body", "Bones", "load_body", "prepare_body"]
