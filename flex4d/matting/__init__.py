"""Cutting the subject out of its backdrop, and finding where it stands."""
