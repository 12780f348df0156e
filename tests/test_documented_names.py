"""Names that the first release's docs showed keep working, wherever their code has moved."""

from pkgutil import resolve_name

import pytest


@pytest.mark.parametrize(
    "name",
    [
        "flex4d.generation.diffusion.checkpoint:from_wan",
        "flex4d.generation.diffusion.checkpoint:save_checkpoint",
        "flex4d.generation.diffusion.spec:Spec",
        "flex4d.splats.raster:rasterise",
        "flex4d.training.synth:synth",
    ],
)
def test_a_documented_function_is_where_it_was(name):
    assert callable(resolve_name(name))


def test_the_parts_of_the_maps_keep_their_name_and_order():
    parts = resolve_name("flex4d.body.skeleton:PARTS")
    assert parts[:2] == ["torso", "head"] and parts[14:] == ["skirt", "hair", "object"]
