"""Writing an actor for other programs."""
