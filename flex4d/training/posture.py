"""Learn the body fit's prior over postures from motion captures, by expectation maximisation."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from safetensors.numpy import save_file
from scipy.spatial.transform import Rotation
from scipy.special import softmax

from flex4d.avatar.pose.kinematics import Motion
from flex4d.avatar.pose.mixture import Mixture
from flex4d.avatar.pose.posture import GROUPS, WEIGHTS, as_arrays, least_sigmas
from flex4d.bodies.human import load_body, prepare_body
from flex4d.bodies.human.bvh import MotionClip, bvh_files
from flex4d.bodies.human.captures import read_captures
from flex4d.bodies.human.skeleton import JOINTS, MIRROR, other_sides
from flex4d.runtime.progress import Progress, silent, track
from flex4d.storage.files import atomic
from flex4d.training.synth.touch import with_resting_hands

_COMPONENTS = {"stance": 32, "head": 8, "arm": 32}
_POSES_PER_COMPONENT = 100  # at least
_MOST_POSES = 25_000  # before they are mirrored
_IN_PLACE_ODDS = 4  # people in videos stand and sit far more than those in a capture studio
_IN_PLACE_SPEED = 0.25  # radians a second that no hip or knee exceeds then
_RESTING_SHARE = 0.15  # of the poses, in which a hand is moved onto the body
_ROUNDS = 30
_PRIOR_POSES = 20  # that each component is taken to have seen with the spread of all, lest a small one collapse


def train_posture(motion: str | Path, out: str | Path, *, seed: int = 0, progress: Progress = silent) -> Path:
    """Write the prior into the folder `out`, from a folder of BVH files, and return its file."""
    clips = read_captures(bvh_files(Path(motion)))
    prepare_body(progress)
    rng = np.random.default_rng(seed)
    poses = _poses(rng, clips, progress)
    bones = poses.bones(load_body().joints)
    mixtures = {}
    for name in track(list(_COMPONENTS), "Learning postures", progress):
        group = next(group for group in GROUPS if group.mixture == name)
        count = int(np.clip(len(poses) // _POSES_PER_COMPONENT, 1, _COMPONENTS[name]))
        mixtures[name] = learn_mixture(rng, group.values(poses, bones), count, least_sigmas(group))
    path = Path(out, WEIGHTS.name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as partial:
        save_file(as_arrays(mixtures), partial)
    return path


def _poses(rng: np.random.Generator, clips: Sequence[MotionClip], progress: Progress) -> Motion:
    """Poses from the clips, and their mirror images."""
    body = load_body()
    rotations = np.concatenate([clip.rotations for clip in clips])
    odds = np.where(np.concatenate([_is_in_place(clip) for clip in clips]), _IN_PLACE_ODDS, 1)
    rotations = rng.choice(rotations, min(len(rotations), _MOST_POSES), p=odds / odds.sum())
    for index in track(range(int(_RESTING_SHARE * len(rotations))), "Resting hands on the body", progress):
        rotations[index] = with_resting_hands(rng, rotations[index], body.vertices, body.joints)
    rotations = np.concatenate([rotations, rotations[:, other_sides(JOINTS)] * np.outer(MIRROR, MIRROR)])
    return Motion(np.zeros((len(rotations), 3)), rotations[:, 0], Rotation.from_matrix(rotations[:, 1:]).as_rotvec())


def _is_in_place(clip: MotionClip) -> np.ndarray:
    """(T,) whether the legs hardly move."""
    legs = clip.rotations[:, [name.endswith(("hip", "knee")) for name in JOINTS]]
    neighbours = np.roll(legs, 1, 0)
    return Rotation.from_matrix(neighbours.mT @ legs).magnitude().max(1) * clip.fps < _IN_PLACE_SPEED


def learn_mixture(rng: np.random.Generator, points: np.ndarray, count: int, noise: np.ndarray) -> Mixture:
    """The mixture that best explains points (N, D) once it is widened by `noise` (D,)."""
    overall = np.cov(points.T, bias=True)
    means = _spread_seeds(rng, points, count)
    mixture = Mixture(np.full(count, 1 / count), means, np.tile(np.diag(overall.diagonal()) / count, (count, 1, 1)))
    for _ in range(_ROUNDS):
        fit = mixture.widened(noise).fit(points)
        responsibilities = softmax(fit.log_densities, 1)
        weights = responsibilities * fit.tail_weights + 1e-12
        means = weights.T @ points / weights.sum(0)[:, None]
        scatters = [(points - mean).T * own @ (points - mean) for mean, own in zip(means, weights.T, strict=True)]
        totals = weights.sum(0)[:, None, None] + _PRIOR_POSES
        sizes = responsibilities.sum(0) + 1
        mixture = Mixture(sizes / sizes.sum(), means, (np.array(scatters) + _PRIOR_POSES * overall) / totals)
    return mixture


def _spread_seeds(rng: np.random.Generator, points: np.ndarray, count: int) -> np.ndarray:
    """k-means++: each is drawn in proportion to its squared distance from those before, so rare postures get some."""
    seeds = [rng.choice(points)]
    distances = np.full(len(points), np.inf)
    while len(seeds) < count:
        distances = np.minimum(distances, np.square(points - seeds[-1]).sum(1) + 1e-12)
        seeds.append(rng.choice(points, p=distances / distances.sum()))
    return np.array(seeds)
