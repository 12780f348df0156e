"""Posable body models."""
