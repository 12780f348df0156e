"""What networks and mattes say of each picture."""
