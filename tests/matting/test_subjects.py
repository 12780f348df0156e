"""Several subjects, those who are left out, and reflections."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
from discs import BLUE, DARK_RED, GREEN, HEIGHT, RED, WHITE, WIDTH, draw, film, shows, use_stand_ins, where

from flex4d import InputError, MatteSettings, matte
from flex4d.cameras import orbit_camera
from flex4d.matting.detect import Detection, distinct
from flex4d.matting.logits import Mask
from flex4d.matting.overlap import without_overlap
from flex4d.views import Track, Views

PARK = [(RED, 70, 48, 26), (GREEN, 125, 70, 14), (WHITE, 50, 20, 6)]


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    use_stand_ins(monkeypatch)


def cut(footage, folder, *subject, **settings):
    return matte(footage, folder, matting=MatteSettings(subject=subject, **settings))


def test_two_people_keep_their_identities_as_they_cross(tmp_path, monkeypatch):
    use_stand_ins(monkeypatch, {RED: BLUE, BLUE: RED})
    footage = film([[(BLUE, 160 - x, 40, 18), (RED, x, 52, 22)] for x in (30, 66, 94, 130)])
    result = cut(footage, tmp_path, "person", "person")
    red, blue = result.subjects
    assert shows(red, footage, RED) and shows(blue, footage, BLUE) and shows(result, footage, RED, BLUE)
    assert not any(np.minimum(red.picture("input", f), blue.picture("input", f))[..., 3].any() for f in range(4))


def test_all_takes_a_late_dog_and_a_ball_but_nobody_far_off(tmp_path):
    far = (BLUE, 150, 10, 5)
    footage = film([[far, *PARK[::2]]] * 2 + [[far, *PARK]] * 3)
    result = cut(footage, tmp_path / "all", "all")
    assert [subject.origin.subject for subject in result.subjects] == ["person", "dog", "ball"]
    assert all(shows(own, footage, disc[0]) for own, disc in zip(result.subjects, PARK, strict=True))
    assert result.origin.notes[0].startswith("Left out: a person.")
    again = matte(result.select(frames=[3]), tmp_path / "again")
    assert again.subjects[1].origin.subject == "dog" and shows(again.subjects[1], footage.select(frames=[3]), GREEN)


def test_a_kind_passes_over_whoever_a_pixel_has_taken(tmp_path):
    footage = film([[*PARK, (BLUE, 20, 70, 15)]])
    result = cut(footage, tmp_path, "person", "70,48", "50,20")
    assert all(shows(own, footage, colour) for own, colour in zip(result.subjects, (BLUE, RED, WHITE), strict=True))
    assert result.subjects[2].origin.subject == "ball"


def test_the_note_on_who_was_left_out_gives_options_that_include_them(tmp_path):
    footage = film([PARK])
    result = cut(footage, tmp_path / "one")
    (note,) = result.origin.notes
    assert not result.subjects and shows(result, footage, RED) and "a dog and a ball" in note
    everyone = cut(footage, tmp_path / "everyone", *note.rstrip(".").split("--subject")[1:])
    assert shows(everyone, footage, RED, GREEN, WHITE) and not everyone.origin.notes


def dancer(colour, x, radius, lift):
    """With a pattern that rises and falls, in front of it."""
    return [
        (colour, x, 48, radius),
        *(((10, 10, 10), x + side * radius / 3, 48 + lift * radius, 3) for side in (-1, 1)),
    ]


@pytest.mark.parametrize(("sign", "count"), [(1, 0), (-1, 2)])
def test_a_lookalike_is_a_subject_unless_it_moves_as_a_reflection_does(tmp_path, monkeypatch, sign, count):
    use_stand_ins(monkeypatch, {RED: DARK_RED})
    lifts = (0, 0.15, 0.3, 0.15, -0.1)
    footage = film([dancer(DARK_RED, 85, 22, sign * lift) + dancer(RED, 32, 28, lift) for lift in lifts])
    result = cut(footage, tmp_path, "all")
    assert len(result.subjects) == count and any("reflection" in note for note in result.origin.notes) == (not count)
    assert any(shows(subject, footage, RED) for subject in result.subjects or [result])


def test_calibrated_cameras_agree_on_who_is_who_though_one_is_hidden_at_first(tmp_path):
    cameras = {str(a): orbit_camera(a, 0, 4, width=WIDTH, height=HEIGHT, focal=120) for a in (0, 90, 150)}

    def track(camera):
        def read(frame):
            people = {RED: (0.6, 0, 0.9), BLUE: (-0.6, 0.8 * frame, 0.9)}
            seen = sorted(((c, *camera.project(np.array(p))) for c, p in people.items()), key=lambda s: -s[3])
            return draw([(colour, x, y, 45 / depth) for colour, x, y, depth in seen])

        return Track([camera] * 2, read, False)

    footage = Views({label: track(camera) for label, camera in cameras.items()}, [0, 0.4], 2.5)
    assert not where(footage.picture("90", 0), BLUE).any()
    red, blue = cut(footage, tmp_path, "98,48", "person").subjects
    assert shows(red, footage, RED) and shows(blue, footage, BLUE)


def test_the_labels_of_a_mask_are_subjects(tmp_path):
    footage = film([PARK])
    picture = footage.picture("input", 0)
    cv2.imwrite(str(tmp_path / "labels.png"), np.uint8(where(picture, RED) + 2 * where(picture, GREEN)))
    person, dog = cut(footage, tmp_path / "out", "person", "dog", mask=tmp_path / "labels.png").subjects
    assert shows(person, footage, RED) and shows(dog, footage, GREEN) and dog.origin.subject == "dog"
    with pytest.raises(InputError, match="already has 2 subjects"):
        cut(footage, tmp_path / "out", "person", "dog", "cat", mask=tmp_path / "labels.png")
    cv2.imwrite(str(tmp_path / "matte.png"), np.uint8(255 * where(picture, RED, GREEN)))
    with pytest.raises(InputError, match="does not tell several subjects apart"):
        cut(footage, tmp_path / "out", "all", mask=tmp_path / "matte.png")


def test_subjects_that_cannot_be_had_are_refused(tmp_path):
    footage = film([PARK])
    with pytest.raises(InputError, match="asks for 2 of the kind dog, and at most 1"):
        cut(footage, tmp_path, "dog", "dog")
    with pytest.raises(InputError, match="--subject 10,500 lies outside"):
        cut(footage, tmp_path, "dog", "10,500")
    with pytest.raises(InputError, match="already cut out"):
        cut(replace(footage, tracks={"input": replace(footage.tracks["input"], has_alpha=True)}), tmp_path, "all")


def test_a_box_round_two_people_is_not_a_third():
    left, right = Detection("person", 0.9, (0, 0, 40, 100)), Detection("person", 0.95, (35, 0, 70, 80))
    assert distinct([Detection("person", 0.8, (0, 0, 68, 99)), left, right]) == [right, left]


def test_a_tracker_that_jumps_to_another_subject_loses_it_however_sure():
    def square(left, logit):
        return Mask((left, 0, 32, 32), np.pad(np.full((16, 16), logit, np.float32), 8, constant_values=-9))

    changed = without_overlap({0: square(0, 9), 1: square(1, 5)}, {0: square(20, 9), 1: square(2, 9)}, ())
    assert list(changed) == [0] and not changed[0].area
