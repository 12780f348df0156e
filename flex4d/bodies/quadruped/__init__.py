"""The four-legged body that the synthetic animals and the proxy generator share."""

from flex4d.bodies.quadruped.model import Quadruped, load_quadruped
from flex4d.bodies.quadruped.species import SPECIES, Species

__all__ = ["SPECIES", "Quadruped", "Species", "load_quadruped"]
