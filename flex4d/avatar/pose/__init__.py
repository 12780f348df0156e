"""The body fit: one shape for the clip, and a pose for each frame."""
