"""Train the completion network on examples that are drawn as it goes."""

from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

from flex4d.avatar.completion.network import WEIGHTS, CompletionNetwork
from flex4d.runtime.devices import pick_device
from flex4d.runtime.progress import Progress, silent
from flex4d.storage.keys import Key, code_digest, fingerprint
from flex4d.storage.outputs import Output
from flex4d.training.completion.augment import as_floats, augmented
from flex4d.training.completion.examples import SHARD, draw_shard
from flex4d.training.completion.objective import loss, score
from flex4d.training.muon import muon_and_adam
from flex4d.training.sitting import check_sizes, run_sitting
from flex4d.training.streaming import Replay, Schedule, drawing, fit, stored

HELD_OUT = 10  # shards
_LEARNING_RATE = 4e-3
_WEIGHT_DECAY = 0.05


def train_completion(
    out: str | Path,
    *,
    examples: int = 1600,
    steps: int = 2200,
    batch: int = 8,
    minutes: float | None = None,
    finish_in: float | None = None,
    workers: int = 0,
    seed: int = 0,
    device: str | None = None,
    progress: Progress = silent,
) -> dict[str, float] | None:
    """Write `out`/model with the weights and their scores on held-out people, and return those scores.

    Returns None if `minutes` ran out first; the same call goes on from there. An example takes 150 kB on the device,
    and in `out`/examples, which keeps it for later runs. `workers` processes draw them, so a script that asks for any
    needs a `__main__` guard.
    """
    check_sizes(examples, steps, batch)
    torch_device = pick_device(device)
    torch.manual_seed(seed)
    network = CompletionNetwork().to(torch_device)
    folder = Path(out, "examples", fingerprint(seed, code_digest(draw_shard.__module__))[:12])
    draw = partial(stored, partial(draw_shard, 2 * seed), folder)
    key = Key(fingerprint(seed, examples, steps, batch, finish_in), code_digest(__name__))
    schedule = Schedule(steps, _LEARNING_RATE, minutes, finish_in)

    def batch_loss(replay: Replay) -> Tensor:
        return loss(network, augmented(replay.sample("atlas", batch)))

    def train(output: Output) -> dict[str, float]:
        with drawing(draw, -(-examples // SHARD), workers, torch_device) as replay:
            optimisers = muon_and_adam(network, [network], _WEIGHT_DECAY)
            fit(network, optimisers, batch_loss, replay, schedule, output.scratch / "state.pt", progress)
        weights = {name: value.half().cpu().contiguous() for name, value in network.state_dict().items()}
        save_file(weights, output.work / WEIGHTS.name)
        with drawing(partial(draw_shard, 2 * seed + 1), HELD_OUT, 0, torch_device) as held_out:
            held_out.load(held_out.total, wait=True)
            scores = score(network, as_floats(held_out.all("atlas")))
        return scores | {"examples": replay.loaded * SHARD}

    return run_sitting(out, "completion", key, train, progress)
