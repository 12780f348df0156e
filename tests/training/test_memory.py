import json
from itertools import accumulate

import numpy as np
import pytest
import torch
from torch.profiler import ProfilerActivity, profile

from flex4d.errors import InputError
from flex4d.generation.diffusion.codecs import PixelCodec
from flex4d.training.clips import Batch
from flex4d.training.initial import initial_network, initial_outline
from flex4d.training.memory import TrainingSize
from flex4d.training.optimisers import WeightEMA, make_optimisers, trainable
from flex4d.training.presets import configure
from flex4d.training.trainer import flow_loss, train

CPU, GPU = torch.device("cpu"), torch.device("cuda")


@pytest.fixture
def full_size_wan(tmp_path):
    """Wan 2.1 T2V 1.3B's configuration, without its weights."""
    shape = {"num_attention_heads": 12, "ffn_dim": 8960, "num_layers": 30}
    (tmp_path / "wan/transformer").mkdir(parents=True)
    (tmp_path / "wan/transformer/config.json").write_text(json.dumps(shape))
    return str(tmp_path / "wan")


def allocators_peak(work):
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as profiler:
        work()
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda event: event.start_ns())))


@pytest.mark.parametrize(("rank", "checkpointing"), [(8, True), (None, False)])
def test_the_count_is_a_little_above_what_the_allocator_gives_out(little_config, rank, checkpointing):
    stage = {"name": "x", "steps": 1, "size": 32, "layouts": [[4, 1]], "pictures": 16}
    changes = {"stages": [stage], "architecture": {"heads": 4, "layers": 3, "ffn_dim": 512}, "optimiser": "adamw"}
    config = little_config.changed(changes | {"lora_rank": rank})
    config = config.changed({"gradient_checkpointing": checkpointing})
    pictures = torch.zeros(4, 4, 1, 32, 32, 4, dtype=torch.uint8)
    text = torch.zeros(4, config.spec.text_length, config.architecture.text_dim)
    batch = Batch(pictures, torch.zeros(4, 4, 1).bool(), np.tile(np.eye(4), (4, 4, 1, 1, 1)), text, 0)

    def two_steps():
        network = initial_network(config, None, torch.float32)
        if checkpointing:
            network.transformer.enable_gradient_checkpointing()
        optimisers = [*make_optimisers(network, config), WeightEMA(trainable(network), config.ema)]
        for _ in range(2):
            flow_loss(network, PixelCodec(CPU), batch, config).backward()
            for optimiser in optimisers:
                optimiser.step()
            network.zero_grad()

    size = TrainingSize(initial_outline(config, None, torch.float32), config, GPU, torch.float32)  # fused attention
    ratio = size.footprint(config.stages[0]).peak / allocators_peak(two_steps)
    assert 1.05 < ratio < 1.4


def test_the_preset_for_one_gpu_fits_in_24_gigabytes_with_room_for_the_driver(full_size_wan):
    config = configure("wan-1.3b-lora", wan=full_size_wan)
    size = TrainingSize(initial_outline(config, None, torch.bfloat16), config, GPU, torch.bfloat16)
    size.check(22e9)
    assert size.footprint(config.stages[0]).frozen == pytest.approx(2 * 1.42e9, rel=0.01)
    with pytest.raises(InputError, match="Stage 3 needs"):
        size.check(16e9)


def test_a_run_that_cannot_fit_is_refused_before_its_data_or_weights_are_read(full_size_wan, tmp_path):
    config = configure("wan-1.3b", wan=full_size_wan).changed({"memory_gigabytes": 24})
    with pytest.raises(InputError, match=r"24\.0 GB is free\. --preset wan-1\.3b-lora"):
        train([tmp_path / "absent"], tmp_path / "run", config, device="cpu")
    assert not (tmp_path / "run").exists()
