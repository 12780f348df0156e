"""A model of one subject, fitted to its pictures."""
