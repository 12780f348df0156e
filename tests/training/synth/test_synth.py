import numpy as np
import pytest
from scipy.spatial import KDTree
from typer.testing import CliRunner

from flex4d.cli import app
from flex4d.errors import InputError
from flex4d.training.captions import read_captions
from flex4d.training.synth import synth
from flex4d.training.synth.person import Person
from flex4d.training.synth.wardrobe import COLOURS, random_look
from flex4d.views import open_views


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.png")}


def test_the_command_writes_captioned_views(tmp_path):
    options = ["--out", str(tmp_path), "--subjects", "2", "--frames", "3", "--size", "48"]
    assert CliRunner().invoke(app, ["synth", *options]).exit_code == 0
    views = open_views(tmp_path / "subject_000001")
    assert (len(views), len(views.labels), views.camera("00", 0).fx) == (3, 8, pytest.approx(1.3 * 48, rel=1e-4))
    first, last = views.picture("00", 0), views.picture("00", 2)
    assert 0.03 < (first[..., 3] > 127).mean() < 0.3 and (first != last).any()
    assert first[first[..., 3] == 0, :3].min() > 0  # the backdrop
    (window,) = read_captions(tmp_path / "subject_000001")
    assert (window.start, window.end) == (0, 3) and "skin" in window.text


@pytest.mark.parametrize("kind", ["cat", "giraffe"])
def test_an_animal_is_named_and_stays_in_view(tmp_path, kind):
    options = ["--out", str(tmp_path), "--kind", kind, "--frames", "3", "--fps", "1", "--size", "64", "--maps"]
    assert CliRunner().invoke(app, ["synth", *options]).exit_code == 0
    folder = tmp_path / "subject_000000"
    views = open_views(folder)
    assert views.origin.subject == kind and kind in read_captions(folder)[0].text
    masks = np.array([views.picture(label, frame)[..., 3] > 127 for label in views.labels for frame in range(3)])
    assert masks.mean() > 0.025 and masks.sum() == masks[:, 1:-1, 1:-1].sum()
    parts = np.load(folder / "maps" / "00" / "000000.npz")["part"]
    assert ((parts >= 0) != masks[0]).sum() < 0.25 * masks[0].sum()


def test_a_subject_depends_only_on_the_seed_and_its_number(tmp_path):
    small = {"frames": 1, "size": 32, "cameras": 2}
    one, two = synth(tmp_path / "a", **small), synth(tmp_path / "b", subjects=2, **small)
    assert contents(one[0]) == contents(two[0]) != contents(two[1])
    assert contents(one[0]) != contents(synth(tmp_path / "c", seed=1, **small)[0])


def test_maps_of_two_cameras_agree_about_the_world(tmp_path):
    (folder,) = synth(tmp_path, frames=1, size=256, maps=True, backdrop=False)
    views, clouds = open_views(folder), []
    for label in ("00", "01"):
        maps = np.load(folder / "maps" / label / "000000.npz")
        mask = maps["part"] >= 0
        assert (mask != (views.picture(label, 0)[..., 3] > 127)).sum() < 0.08 * mask.sum()
        points = views.camera(label, 0).unproject(np.argwhere(mask)[:, ::-1] + 0.5, maps["depth"][mask])
        clouds.append((points, maps["rest"][mask]))
    gaps, nearest = KDTree(clouds[0][0]).query(clouds[1][0])
    shared = gaps < 0.008
    assert shared.mean() > 0.5
    assert np.median(np.linalg.norm(clouds[0][1][nearest] - clouds[1][1], axis=1)[shared]) < 0.01
    assert abs(clouds[0][0][:, 2].min()) < 0.08  # on the floor


def test_the_caption_names_the_colour_that_is_painted():
    rng, checked = np.random.default_rng(0), 0
    while checked < 5:
        look = random_look(rng)
        if look.top == "sweater" and look.top_cloth.pattern == "plain":
            person = Person(rng, 1, look)
            colour = np.median(person.albedo[np.linalg.norm(person.rest - (0.28, 0, 1.25), axis=1) < 0.08], 0)
            name = min(COLOURS, key=lambda name: np.linalg.norm(colour - COLOURS[name]))
            assert f"{name} sweater" in look.caption
            checked += 1


@pytest.mark.parametrize(
    "options",
    [
        {"subjects": 0},
        {"frames": -1},
        {"size": 10**5},
        {"fps": float("nan")},
        {"rig": "ring8", "cameras": 3},
        {"motion": "nowhere"},
        {"kind": "dragon"},
        {"kind": "dog", "motion": "."},
    ],
)
def test_bad_settings_are_refused_before_anything_is_written(tmp_path, options):
    with pytest.raises(InputError, match=f"--{next(iter(options))}"):
        synth(tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()
