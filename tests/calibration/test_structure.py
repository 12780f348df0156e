"""COLMAP's process, on corners that say nothing of depth."""

import subprocess
import sys

import numpy as np

# COLMAP seldom does this on a small input, so its mapping is replaced by such a result.
WITHOUT_POINTS = """
import pathlib, sys, pycolmap
from flex4d.calibration import colmap
model = pycolmap.synthesize_dataset(pycolmap.SyntheticDatasetOptions(num_rigs=1, num_points3D=0))
assert model.num_reg_frames()
pycolmap.incremental_mapping = lambda *_: {0: model}
colmap.main(pathlib.Path(sys.argv[1]))
"""


def test_a_model_that_lost_all_its_points_is_no_solution(tmp_path):
    places = np.tile(np.random.default_rng(0).uniform(-0.4, 0.4, (50, 2)), (3, 1))
    np.savez(tmp_path / "corners.npz", ids=np.arange(150) % 50, places=places, ends=[50, 100, 150], focal=(1, 0.3))
    subprocess.run([sys.executable, "-c", WITHOUT_POINTS, tmp_path], check=True)
    assert not (tmp_path / "points.npz").exists()
