import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from flex4d.bodies.quadruped import SPECIES, load_quadruped
from flex4d.cameras import orbit_camera
from flex4d.meshes import rasterise, vertex_normals
from flex4d.training.synth.animal import Animal
from flex4d.training.synth.breeds import KINDS
from flex4d.training.synth.horns import AROUND, RINGS, SLOTS
from flex4d.training.synth.scene import Light


def make(seed, species=None, detail=2):
    return Animal(np.random.default_rng(seed), detail, species)


def stand(animal, head_turn=0):
    body = load_quadruped()
    rotations = np.tile(np.eye(3), (len(body.joints), 1, 1))
    rotations[body.anatomy.joint["head"]] = Rotation.from_euler("z", head_turn, degrees=True).as_matrix()
    return animal.posed(body.skeleton(animal.rest_joints).pose(rotations, animal.rest_joints[0]))


def test_every_species_has_a_coat():
    assert set(KINDS) == set(SPECIES)


def test_an_animal_depends_only_on_the_seed():
    first, other, again = make(0), make(1), make(0)
    assert np.array_equal(first.albedo, again.albedo) and np.array_equal(first.furred, again.furred)
    assert not np.array_equal(first.albedo, other.albedo)


@pytest.mark.parametrize("species", KINDS)
def test_fur_stays_near_the_body_and_takes_light(species):
    for seed in range(3):
        animal = make(seed, species)
        vertices = stand(animal).vertices
        assert np.linalg.norm(vertices[: len(animal.bare)] - animal.bare, axis=1).max() < 0.25
        lit = Light(np.random.default_rng(seed)).on(animal, vertices)
        assert np.isfinite(lit).all() and lit.min() >= 0 and lit.mean() > 3


def test_keypoints_lie_under_the_fur():
    body, sheep = load_quadruped(), make(0, "sheep")
    posed, flank = stand(sheep), body.landmarks["left_flank"]
    keypoint = posed.keypoints[body.keypoint_names.index("left_flank")]
    assert keypoint == pytest.approx(sheep.bare[flank], abs=1e-5)
    assert posed.vertices[flank, 0] > keypoint[0] + 0.003


def test_horns_are_objects_that_turn_with_the_head():
    body, giraffe = load_quadruped(), make(0, "giraffe")
    ahead, turned = stand(giraffe).vertices, stand(giraffe, 40).vertices
    first, head = len(body.vertices), giraffe.rest_joints[body.anatomy.joint["head"]]
    expected = Rotation.from_euler("z", 40, degrees=True).apply(ahead[first] - head) + head
    assert turned[first] == pytest.approx(expected, abs=1e-5)
    parts = giraffe.parts_in(rasterise(ahead, giraffe.faces, orbit_camera(90, 0, 5, ahead.mean(0), width=256)))
    assert parts[0, 0] == -1 and 0 < np.mean(parts[parts >= 0] == body.anatomy.part["object"]) < 0.05


def test_horns_face_outwards():
    for species in ("giraffe", "goat", "deer", "cow", "sheep", "dog"):
        for seed in range(4):
            animal = make(seed, species)
            first = len(animal.bare)
            tubes = stand(animal).vertices[first:].reshape(SLOTS, RINGS, AROUND, 3)
            normals = vertex_normals(tubes.reshape(-1, 3), animal.faces[animal.faces[:, 0] >= first] - first)
            radial = tubes - tubes.mean(2, keepdims=True)
            assert (radial * normals.reshape(tubes.shape)).sum((1, 2, 3)).min() > -1e-4


def test_pupils_are_painted_at_the_eye_landmarks():
    body = load_quadruped()
    for seed in range(4):
        lion = make(seed, "lion", detail=4)
        points = KDTree(lion.lattice.spread(lion.rest))
        for eye in ("left_eye", "right_eye"):
            _, near = points.query(body.vertices[body.landmarks[eye]], 5)
            assert lion.albedo[near].mean(1).min() < 45
