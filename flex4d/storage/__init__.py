"""Atomic files, output folders and cache keys."""
