"""The camera of a plain video: its lens, its path, and the world that it stands in."""
