"""`--add` and `--remove`."""

import numpy as np
import pytest
from discs import BLACK, BLUE, GREEN, RED, film, shows, use_stand_ins
from typer.testing import CliRunner

import flex4d
from flex4d import InputError, MatteSettings, matte, open_views
from flex4d.cli import app
from flex4d.matting import follow
from flex4d.matting.corrections import Patch, mended
from flex4d.matting.logits import Mask
from flex4d.matting.tracker import Anchor


@pytest.fixture
def walk():
    """Someone with a black bag, from 0.1 s to 0.4 s of the source. The bag is at 100,60 at 0.3 s."""
    return open_views(film([[(RED, x, 48, 24), (BLACK, x + 25, 60, 9)] for x in range(45, 95, 10)]), start=0.1)


def test_what_is_added_in_one_frame_is_there_before_and_after(tmp_path, monkeypatch, walk):
    use_stand_ins(monkeypatch)
    assert shows(matte(walk, tmp_path), walk, RED)
    assert shows(matte(walk, tmp_path, matting=MatteSettings(add="100,60@0:00.3")), walk, RED, BLACK)


def test_what_is_removed_stays_out_and_the_subject_stays_in(tmp_path, monkeypatch, walk):
    use_stand_ins(monkeypatch, {RED: BLACK})
    assert shows(matte(walk, tmp_path), walk, RED, BLACK)
    assert shows(matte(walk, tmp_path, matting=MatteSettings(remove=["100,60@0.3"])), walk, RED)


def test_a_removed_patch_that_spreads_over_the_subject_is_ignored():
    subject = Mask((0, 0, 64, 64), np.full((64, 64), 8, np.float32))
    corner = Mask((0, 0, 16, 16), subject.logits)
    patches = [Patch(Anchor(0, None, (8, 8), corner), 0, adds=False)]
    areas = [mended({0: subject}, patches, {0: mask})[0].area for mask in (corner, subject)]
    assert areas == pytest.approx([64**2 - 16**2, 64**2], abs=20)


def test_an_interrupted_run_resumes_and_each_patch_joins_the_nearest_subject(tmp_path, monkeypatch):
    use_stand_ins(monkeypatch)
    monkeypatch.setattr(follow, "_CHECKPOINT_FRAMES", 1)
    footage = film(
        [[(RED, x, 40, 22), (BLUE, x, 72, 9), (GREEN, 120, 60, 16), (BLACK, 140, 60, 7)] for x in (30, 40, 50, 60)]
    )
    settings = MatteSettings(subject=["person", "dog"], add=["140,60@0", "50,72@0.2"])
    reports = []

    def interrupt(name, done, total):
        if name == "Matting" and done == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        matte(footage, tmp_path, matting=settings, progress=interrupt)
    person, dog = matte(footage, tmp_path, matting=settings, progress=lambda name, *_: reports.append(name)).subjects
    assert shows(person, footage, RED, BLUE) and shows(dog, footage, GREEN, BLACK)
    assert reports.count("Matting") == 3 and "Following the subject" not in reports  # the start, and frames 1 and 0


@pytest.mark.parametrize("text", ["", "10,20", "10@1", "10,20@", "10,20@soon", "10,20@-1", "10,20@1@2", "a,b@1"])
def test_other_text_is_refused_at_once(text):
    with pytest.raises(InputError, match=r"--remove .* Give X,Y@SECONDS"):
        MatteSettings(remove=[text])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"add": "160,5@0.2"}, "outside the 160×96 picture"),
        ({"add": "5,5@0"}, "run from 0.10 s to 0.40 s"),
        ({"remove": "5,5@0.6"}, "outside the chosen frames"),
        ({"add": "5,5@0.2", "mask": "mask.png"}, "does not change a --mask"),
    ],
)
def test_a_correction_that_cannot_apply_is_refused(tmp_path, walk, settings, message):
    with pytest.raises(InputError, match=message):
        matte(walk, tmp_path, matting=MatteSettings(**settings))


@pytest.mark.parametrize("command", ["lift", "matte", "generate"])
def test_the_commands_pass_on_every_value(tmp_path, monkeypatch, walk, command):
    def stop(*_, matting, **__):
        raise LookupError(matting)

    monkeypatch.setattr(flex4d, "open_views", lambda *_, **__: walk)
    monkeypatch.setattr(flex4d, command, stop)
    options = "--subject person --subject 5,5 --add 1,2@0.1 --add 3,4@0.2 --remove 5,6@0.3"
    result = CliRunner().invoke(app, [command, "clip.mp4", "--out", str(tmp_path), *options.split()])
    wanted = MatteSettings(subject=["person", "5,5"], add=["1,2@0.1", "3,4@0.2"], remove="5,6@0.3")
    assert result.exception.args == (wanted,)
