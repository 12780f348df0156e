"""The coloured surface of each frame."""
