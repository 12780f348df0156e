import numpy as np
import pytest
import torch
from diffusers.models.transformers.transformer_wan import WanRotaryPosEmbed
from diffusion_samples import TEXT_DIM, random_transformer
from scipy.spatial.transform import Rotation

from flex4d.generation.diffusion.network import MultiViewNetwork
from flex4d.generation.diffusion.positions import Bands, FiveAxisRope, encode_positions, normalise_poses
from flex4d.generation.diffusion.spec import Spec


def random_poses(*shape, seed=0):
    random = np.random.default_rng(seed)
    poses = np.tile(np.eye(4), (*shape, 1, 1))
    poses[..., :3, :3] = Rotation.random(int(np.prod(shape)), random).as_matrix().reshape(*shape, 3, 3)
    poses[..., :3, 3] = random.normal(0, 2, (*shape, 3))
    return poses


def test_time_height_and_width_keep_wans_tables():
    views, frames, rows, columns = 3, 5, 4, 6
    stock = WanRotaryPosEmbed(128, (1, 2, 2), 64)(torch.zeros(1, 16, frames, 2 * rows, 2 * columns))
    ours = FiveAxisRope(Spec().bands, (1, 2, 2)).tables(views, frames, rows, columns)
    kept = [*range(16), *range(44, 128)]
    for table, expected in zip(ours, stock, strict=True):
        for view in table.chunk(views):  # view-major: each view is a whole clip
            torch.testing.assert_close(view[..., kept], expected[0][..., kept].float())


def test_attention_scores_follow_the_papers_equations():
    """Against a token-by-token computation: rotations by complex numbers, and qᵀ Tᵢ Tⱼ⁻¹ k for the pose band."""
    views, frames, rows, columns = 2, 2, 2, 3
    poses = random_poses(1, views, frames)
    rope = FiveAxisRope(Spec().bands, (1, 2, 2))
    rope.poses = torch.from_numpy(poses)
    encoding = rope(torch.zeros(1, 36, views * frames, 2 * rows, 2 * columns))
    places = list(np.ndindex(views, frames, rows, columns))
    query, key = torch.randn(2, 1, len(places), 2, 128, generator=torch.Generator().manual_seed(0))
    scores = torch.einsum(
        "id,jd->ij",
        encode_positions(query, encoding.cos, encoding.sin, encoding.query_mix)[0, :, 1],
        encode_positions(key, encoding.cos, encoding.sin, encoding.key_mix)[0, :, 1],
    )

    def rotary(q, k, offset, width):
        angles = offset * 10000.0 ** (-np.arange(0, len(q), 2) / width)
        return (q.view(complex) * k.view(complex).conj() * np.exp(1j * angles)).real.sum()

    for i, j in np.ndindex(*scores.shape):
        q, k = query[0, i, 1].double().numpy(), key[0, j, 1].double().numpy()
        view, time, row, column = np.subtract(places[i], places[j])
        relative = poses[0][places[i][:2]] @ np.linalg.inv(poses[0][places[j][:2]])
        expected = (
            rotary(q[:16], k[:16], time, 44)
            + rotary(q[16:24], k[16:24], view, 8)
            + np.einsum("ba,ac,bc->", q[24:44].reshape(5, 4), relative, k[24:44].reshape(5, 4))
            + rotary(q[44:86], k[44:86], row, 42)
            + rotary(q[86:], k[86:], column, 42)
        )
        assert scores[i, j].item() == pytest.approx(expected, abs=1e-3)


def test_poses_are_relative_to_the_first_camera_at_unit_distance():
    poses = random_poses(2, 4, 3)
    normalised = normalise_poses(torch.from_numpy(poses)).numpy()
    np.testing.assert_allclose(normalised[:, 0, 0], np.tile(np.eye(4), (2, 1, 1)), atol=1e-12)
    positions = np.linalg.inv(normalised)[..., :3, 3]
    np.testing.assert_allclose(np.linalg.norm(positions, axis=-1).max(axis=(1, 2)), 1)


def test_cameras_in_one_place_get_no_translation():
    to_world = random_poses(1, 3, 1)
    to_world[..., :3, 3] = (100, -3, 7)
    assert not normalise_poses(torch.from_numpy(np.linalg.inv(to_world)))[..., :3, 3].any()


@pytest.fixture
def velocity():
    network = MultiViewNetwork(random_transformer(), Bands(2, 2, 8, 6, 6), "velocity")
    noisy, clean = torch.randn(2, 1, 3, 2, 16, 8, 8)
    known = torch.tensor([[[True, True], [True, False], [False, False]]])

    def velocity(poses, clean=clean):
        with torch.no_grad():
            return network(noisy, clean, known, poses, torch.tensor([0.7]), torch.ones(1, 3, TEXT_DIM))

    return velocity, clean, network


def test_the_network_sees_only_relative_pose(velocity):
    velocity, poses = velocity[0], random_poses(1, 3, 2)
    moved = poses @ random_poses(seed=1)
    moved[..., :3, 3] *= 37
    torch.testing.assert_close(velocity(moved), velocity(poses), atol=1e-5, rtol=0)
    moved[0, 2, 1, :3, 3] += 20  # one camera, in one frame
    assert (velocity(moved) - velocity(poses)).abs().max() > 1e-3


def test_the_input_is_noisy_clean_and_mask_and_hides_the_targets(velocity):
    velocity, clean, network = velocity
    seen = []
    network.transformer.patch_embedding.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0]))
    velocity(random_poses(1, 3, 2))
    assert seen[0].shape == (36, 6, 8, 8)
    torch.testing.assert_close(seen[0][16:32, :3].transpose(0, 1), clean.flatten(0, 2)[:3])
    assert seen[0][32:, :3].eq(1).all()
    assert not seen[0][16:, 3:].any()
