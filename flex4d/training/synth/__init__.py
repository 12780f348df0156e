"""Licence-clean synthetic people and animals, filmed from any cameras."""

from flex4d.training.synth.film import synth

__all__ = ["synth"]
