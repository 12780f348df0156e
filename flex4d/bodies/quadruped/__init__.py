"""The four-legged body that the synthetic animals and the proxy generator share."""
