"""Captions for training: one for each window of a capture's frames."""

from flex4d.training.captions.file import caption_at, read_captions
from flex4d.training.captions.stage import Captioned, caption

__all__ = ["Captioned", "caption", "caption_at", "read_captions"]
