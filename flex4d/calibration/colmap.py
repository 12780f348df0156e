"""Structure from motion by COLMAP, on corners that are already matched.

This runs as a process of its own, on a folder that `structure` fills. pycolmap and PyTorch each bring a copy of OpenMP,
which on macOS ends any process that loads both; and COLMAP writes to the terminal and takes over signals.
"""

import sys
from pathlib import Path

import numpy as np
import pycolmap

from flex4d.calibration.focal import Focal, best_focal

_SIDE = 512  # pixels that the longer side counts as, for the tolerances below
_MAX_ERROR = 2.0  # pixels, beyond which an observation is dropped
_LOSS_SCALE = 0.5  # pixels
_NOISE = 0.1  # pixels
_LEAST_FIRST_ANGLE = 2.0  # degrees between the rays of the first two frames
_LEAST_ANGLE = 0.7  # and of any point
_LEAST_MATCHES = 15
_GAPS = (1, 2, 3, 5, 8, 13, 21)  # between the key frames that are paired


def _write_database(path: Path, ids: list[np.ndarray], places: list[np.ndarray], focal: float) -> None:
    camera = pycolmap.Camera(model="SIMPLE_PINHOLE", width=_SIDE, height=_SIDE, has_prior_focal_length=True)
    camera.params = [focal * _SIDE, _SIDE / 2, _SIDE / 2]
    with pycolmap.Database.open(path) as database, pycolmap.DatabaseTransaction(database):
        camera_id = database.write_camera(camera)
        for frame, own in enumerate(places):
            database.write_image(pycolmap.Image(name=str(frame), camera_id=camera_id, image_id=frame + 1), True)
            database.write_keypoints(frame + 1, ((own + 0.5) * _SIDE).astype(np.float32))
            for earlier in (frame - gap for gap in _GAPS if gap <= frame):
                rows = np.intersect1d(ids[earlier], ids[frame], return_indices=True)[1:]
                pair = pycolmap.TwoViewGeometry(config=pycolmap.TwoViewGeometryConfiguration.CALIBRATED)
                pair.inlier_matches = np.stack(rows, 1).astype(np.uint32)
                database.write_two_view_geometry(earlier + 1, frame + 1, pair)


def _map(database: Path, folder: Path) -> pycolmap.Reconstruction | None:
    """The largest stretch that holds together, with the focal length as it was given."""
    options = pycolmap.IncrementalPipelineOptions(
        min_num_matches=_LEAST_MATCHES,
        min_model_size=3,
        max_num_models=4,
        init_num_trials=30,
        extract_colors=False,
        num_threads=1,  # so that the result is always the same
        random_seed=0,
        ba_refine_focal_length=False,
        ba_local_max_refinements=1,
        ba_local_max_num_iterations=5,
        ba_global_max_refinements=1,
        ba_global_max_num_iterations=10,
        ba_global_frames_ratio=1.5,
        ba_global_points_ratio=1.5,
        mapper={
            "init_min_num_inliers": 3 * _LEAST_MATCHES,
            "init_max_error": _MAX_ERROR,
            "init_max_forward_motion": 1.0,
            "init_min_tri_angle": _LEAST_FIRST_ANGLE,
            "abs_pose_max_error": 2 * _MAX_ERROR,
            "abs_pose_min_num_inliers": _LEAST_MATCHES,
            "filter_max_reproj_error": _MAX_ERROR,
            "filter_min_tri_angle": _LEAST_ANGLE,
        },
        triangulation={"min_angle": _LEAST_ANGLE},
    )
    models = pycolmap.incremental_mapping(database, folder, folder, options)
    # Where nothing has parallax, a stretch can lose all its points to the filters and keep its frames.
    solid = [model for model in models.values() if model.num_points3D() >= _LEAST_MATCHES]
    return max(solid, key=lambda model: model.num_reg_frames(), default=None)


def _adjust(model: pycolmap.Reconstruction, focal: float) -> float:
    """Bundle adjustment at that focal length. Returns the typical error, in pixels."""
    for camera in model.cameras.values():
        camera.focal_length = focal * _SIDE
    options = pycolmap.BundleAdjustmentOptions(refine_focal_length=False, print_summary=False)
    options.ceres.loss_function_type = pycolmap.LossFunctionType.CAUCHY
    options.ceres.loss_function_scale = _LOSS_SCALE
    options.ceres.solver_options.function_tolerance = 1e-3
    options.ceres.solver_options.max_num_iterations = 25
    options.ceres.solver_options.num_threads = 1
    config = pycolmap.BundleAdjustmentConfig()
    for image in model.reg_image_ids():
        config.add_image(image)
    config.fix_gauge(pycolmap.BundleAdjustmentGauge.TWO_CAMS_FROM_WORLD)
    summary = pycolmap.create_default_ceres_bundle_adjuster(options, config, model).solve()
    assert isinstance(summary, pycolmap.CeresBundleAdjustmentSummary)
    return float(np.hypot(np.sqrt(4 * summary.ceres_summary.final_cost / summary.num_residuals), _NOISE))


def main(folder: Path) -> None:
    """Read corners.npz, and write points.npz if there is a solution."""
    given = np.load(folder / "corners.npz")
    ids, places = (np.split(given[name], given["ends"][:-1]) for name in ("ids", "places"))
    prior = Focal(*given["focal"])
    _write_database(folder / "database.db", ids, places, prior.length)
    if model := _map(folder / "database.db", folder):
        focal = best_focal(lambda length: _adjust(model, length), prior)
        _adjust(model, focal.length)
        points = list(model.points3D.values())
        sightings = [point.track.elements[0] for point in points]
        numbers = [ids[seen.image_id - 1][seen.point2D_idx] for seen in sightings]
        np.savez(folder / "points.npz", ids=numbers, points=[point.xyz for point in points], focal=focal)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
