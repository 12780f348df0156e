"""Learn the body fit's prior over postures from motion captures or synthetic gaits, by expectation maximisation."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
from safetensors.numpy import save_file
from scipy.spatial.transform import Rotation
from scipy.special import softmax

from flex4d.avatar.pose.kinematics import Motion
from flex4d.avatar.pose.mixture import Mixture
from flex4d.avatar.pose.posture import as_arrays, groups_of, least_sigmas, weights_file
from flex4d.bodies.anatomy import MIRROR, other_sides
from flex4d.bodies.human import load_body, prepare_body
from flex4d.bodies.human.bvh import MotionClip, bvh_files
from flex4d.bodies.human.captures import read_captures
from flex4d.bodies.human.skeleton import JOINTS
from flex4d.bodies.model import BodyModel
from flex4d.bodies.quadruped import SPECIES, load_quadruped
from flex4d.errors import InputError
from flex4d.runtime.progress import Progress, silent, track
from flex4d.storage.files import atomic
from flex4d.training.synth.gait import random_gait
from flex4d.training.synth.touch import with_resting_hands

_COMPONENTS = {"stance": 32, "head": 8, "arm": 32, "tail": 12}
_POSES_PER_COMPONENT = 100  # at least
_MOST_POSES = 25_000  # before they are mirrored
_ANIMALS = 6000  # with one pose each
_IN_PLACE_ODDS = 4  # people in videos stand and sit far more than those in a capture studio
_IN_PLACE_SPEED = 0.25  # radians a second that no hip or knee exceeds then
_RESTING_SHARE = 0.15  # of the poses, in which a hand is moved onto the body
_ROUNDS = 30
_PRIOR_POSES = 20  # that each component is taken to have seen with the spread of all, lest a small one collapse


def train_posture(
    motion: str | Path | None,
    out: str | Path,
    *,
    kind: Literal["person", "animal"] = "person",
    seed: int = 0,
    progress: Progress = silent,
) -> Path:
    """Write the prior into the folder `out`, and return its file. People's is learnt from a folder of BVH files."""
    if (motion is None) == (kind == "person"):
        raise InputError("Give --motion, a folder of BVH files, for people, or else --kind animal without it.")
    rng = np.random.default_rng(seed)
    body: BodyModel
    if motion is None:
        body, rotations = load_quadruped(), _animal_poses(rng, progress)
    else:
        clips = read_captures(bvh_files(Path(motion)))
        prepare_body(progress)
        body, rotations = load_body(), _captured_poses(rng, clips, progress)
    rotations = np.concatenate([rotations, rotations[:, other_sides(body.anatomy.joints)] * np.outer(MIRROR, MIRROR)])
    angles = Rotation.from_matrix(rotations[:, 1:]).as_rotvec()
    poses = Motion(body, np.zeros((len(rotations), 3)), rotations[:, 0], angles)
    bones = poses.bones(body.joints)
    mixtures = {}
    for group in track([group for group in groups_of(body) if not group.is_mirrored], "Learning postures", progress):
        count = int(np.clip(len(poses) // _POSES_PER_COMPONENT, 1, _COMPONENTS[group.mixture]))
        mixtures[group.mixture] = learn_mixture(rng, group.values(poses, bones), count, least_sigmas(body, group))
    path = Path(out, weights_file(body).name)
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic(path) as partial:
        save_file(as_arrays(mixtures), partial)
    return path


def _animal_poses(rng: np.random.Generator, progress: Progress) -> np.ndarray:
    """(N, J, 3, 3) of all kinds of animal, at random moments of random actions."""
    body = load_quadruped()
    poses = []
    for species in track(rng.choice(list(SPECIES), _ANIMALS).tolist(), "Posing animals", progress):
        vertices, joints = body.shaped(body.random_shape(rng, species))
        poses.append(random_gait(rng, species, joints, vertices, np.zeros(1)).rotations[0])
    return np.array(poses)


def _captured_poses(rng: np.random.Generator, clips: Sequence[MotionClip], progress: Progress) -> np.ndarray:
    """(N, J, 3, 3) from the clips."""
    body = load_body()
    rotations = np.concatenate([clip.rotations for clip in clips])
    odds = np.where(np.concatenate([_is_in_place(clip) for clip in clips]), _IN_PLACE_ODDS, 1)
    rotations = rng.choice(rotations, min(len(rotations), _MOST_POSES), p=odds / odds.sum())
    for index in track(range(int(_RESTING_SHARE * len(rotations))), "Resting hands on the body", progress):
        rotations[index] = with_resting_hands(rng, rotations[index], body.vertices, body.joints)
    return rotations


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
