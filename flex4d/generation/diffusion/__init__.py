"""The Flex4DHuman model: multi-view video diffusion, conditioned on camera poses alone."""

from flex4d.generation.diffusion.generator import DiffusionGenerator

__all__ = ["DiffusionGenerator"]
