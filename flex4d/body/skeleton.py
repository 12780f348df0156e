"""The parts that the maps of synthetic people index."""

from flex4d.bodies.human.skeleton import PARTS

__all__ = ["PARTS"]
