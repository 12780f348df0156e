"""The generator that needs no checkpoint: a fitted body for people and animals, or else an inflated silhouette."""

from flex4d.generation.proxy.generator import ProxyGenerator

__all__ = ["ProxyGenerator"]
