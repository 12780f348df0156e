"""The human body that the synthetic people and the proxy generator share."""

from flex4d.bodies.human.model import STATURE, TRAITS, Body, Bones, load_body, prepare_body

__all__ = ["STATURE", "TRAITS", "Body", "Bones", "load_body", "prepare_body"]
