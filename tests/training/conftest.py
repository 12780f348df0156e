import json

import pytest
from diffusion_samples import PIXEL_SPEC, TEXT_DIM, random_wan, ring, views_of_balls

from flex4d.training.curriculum import Architecture, Config, CurriculumStage
from flex4d.views import ViewsWriter


@pytest.fixture(scope="session")
def training_wan(tmp_path_factory):
    return random_wan(tmp_path_factory.mktemp("wan"))


@pytest.fixture(scope="session")
def ball_subjects(tmp_path_factory):
    """Two subjects of 6 cameras × 4 frames, each with two caption windows."""
    root = tmp_path_factory.mktemp("subjects")
    for index in range(2):
        views = views_of_balls(ring(6, size=32), 4, tint=150 * index)
        writer = ViewsWriter(root / f"subject {index}", views.cameras, views.times, views.fps)
        for label in views.labels:
            for frame in range(4):
                writer.write(label, frame, views.picture(label, frame))
        writer.finish()
        windows = [{"start": 0, "end": 1, "text": "ab"[index]}, {"start": 1, "end": 4, "text": "cd"[index]}]
        (writer.folder / "captions.json").write_text(json.dumps({"version": 1, "windows": windows}))
    return root


@pytest.fixture(scope="session")
def little_config(training_wan):
    return Config(
        spec=PIXEL_SPEC.but(trained_steps=0, text_encoder=str(training_wan), head="clean"),
        architecture=Architecture(heads=2, layers=1, ffn_dim=32, patch=2, text_dim=TEXT_DIM),
        stages=(
            CurriculumStage(name="1", steps=3, size=8, layouts=((2, 1),), pictures=4),
            CurriculumStage(name="3", steps=5, size=16, layouts=((4, 1), (2, 2)), pictures=4),
        ),
        optimiser="muon",
        learning_rate=3e-3,
        warmup=1,
        cooldown=2,
        workers=0,
        save_every=2,
    )
