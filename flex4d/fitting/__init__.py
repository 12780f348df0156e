"""Fitting FreeTimeGS Gaussians to views."""
