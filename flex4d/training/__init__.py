"""Training: synthetic people, datasets, and the trainers of the networks."""
