import json

import pytest
from diffusion_samples import random_checkpoint

from flex4d.errors import InputError
from flex4d.training.presets import PRESETS, configure


def test_the_full_size_preset_is_the_papers_curriculum():
    config = configure("wan-1.3b")
    assert [(s.name, s.steps, s.size) for s in config.stages] == [
        ("1", 30_000, 256),
        ("2.1", 30_000, 256),
        ("2.2", 30_000, 512),
        ("3", 15_000, 512),
    ]
    first, low, high, temporal = config.stages
    assert (first.layouts, first.references, first.background_drop) == (((2, 1),), (1, 1), 0)
    for stage in (low, high):
        assert (stage.layouts, stage.references, stage.reference_bias) == (((16, 1),), (1, 15), 0)
    assert set(temporal.layouts) == {(32, 1), (16, 2), (8, 4), (8, 8), (4, 16), (2, 32)}
    assert all(0 < stage.background_drop < 1 for stage in config.stages[1:])
    assert (config.text_dropout, config.spec.bands, config.spec.head) == (0.1, (16, 8, 20, 42, 42), "velocity")
    assert [config.stage_at(step).name for step in (29_999, 30_000, 89_999, 90_000)] == ["1", "2.1", "2.2", "3"]


@pytest.mark.parametrize("name", PRESETS)
def test_a_printed_configuration_reads_back_and_scales(name, tmp_path):
    (tmp_path / "config.json").write_text(PRESETS[name].model_dump_json())
    assert configure(name, file=tmp_path / "config.json") == PRESETS[name]
    assert configure(name, steps=101).steps == 101


def test_fine_tuning_takes_the_checkpoints_spec_and_last_stage(tmp_path):
    config = configure(checkpoint=random_checkpoint(tmp_path, name="tiny"), steps=50)
    assert [(stage.name, stage.steps) for stage in config.stages] == [("3", 50)]
    assert config.spec.bands == (2, 2, 8, 6, 6)
    with pytest.raises(InputError, match="is a tiny model"):
        configure("small", checkpoint=tmp_path)


STAGE = {"name": "x", "steps": 1, "size": 64, "layouts": [[4, 1]], "pictures": 4}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"learning_rat": 1}, "learning_rat"),
        ({"spec": {"bands": [16, 8, 18, 42, 42]}}, "multiple of 4"),
        ({"stages": [STAGE | {"layouts": [[1, 4]]}]}, "layouts"),
        ({"stages": [STAGE | {"references": [4, 9]}]}, "leave a target"),
        ({"architecture": None}, "needs an architecture"),
    ],
)
def test_a_bad_configuration_names_its_fault(tmp_path, changes, message):
    (tmp_path / "config.json").write_text(json.dumps(changes))
    with pytest.raises(InputError, match=message):
        configure("tiny", file=tmp_path / "config.json")


def test_unknown_names_list_the_known_ones():
    with pytest.raises(InputError, match="small, tiny"):
        configure("huge")
    with pytest.raises(InputError, match=r"2\.1, 2\.2"):
        configure("tiny", stages=["2"])
