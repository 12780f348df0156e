"""The generator that needs no checkpoint: a fitted body for people, and an inflated silhouette for anything else."""

from flex4d.generation.proxy.generator import ProxyGenerator

__all__ = ["ProxyGenerator"]
