"""Filming an actor again."""
