"""The Gaussians that a fit starts from."""
