"""The parts of a subject that no picture shows."""
