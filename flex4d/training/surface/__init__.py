"""Training the proxy generator's surface network on synthetic people."""

from flex4d.training.surface.train import train_surface

__all__ = ["train_surface"]
