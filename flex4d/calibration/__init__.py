"""The camera of a plain video: how it turns, and where it stands."""
