"""Giving an avatar new motion."""
