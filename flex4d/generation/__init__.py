"""Generating views around the subject: with the paper's diffusion model, or with the proxy that needs no checkpoint."""
