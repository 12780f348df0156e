"""Training the avatar's completion network on synthetic people."""

from flex4d.training.completion.train import train_completion

__all__ = ["train_completion"]
