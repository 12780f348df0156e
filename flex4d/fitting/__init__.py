"""Fitting FreeTimeGS Gaussians to views. The path to the loop is `stage.fit_clip`, then `trainer.fit_window`."""
