"""Fitting the avatar to the video: its shape, motion and look together."""
