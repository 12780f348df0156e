"""Train the surface network's heads on examples that are drawn as it goes.

On a GPU the backbone reads each batch afresh, after augmentation. That would be most of a CPU's time, so there it reads
each example once, and its features are stored.
"""

from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Literal

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from flex4d.avatar.perception.framing import Framing
from flex4d.avatar.perception.network import WEIGHTS_VERSION, Backbone, Heads, weights_file
from flex4d.bodies.human.bvh import bvh_files
from flex4d.bodies.human.captures import read_captures
from flex4d.errors import InputError
from flex4d.runtime.devices import inference_dtype, pick_device
from flex4d.runtime.hub import FEATURES, model_revision
from flex4d.runtime.progress import Progress, silent
from flex4d.storage.keys import Key, code_digest, file_digest, fingerprint
from flex4d.storage.outputs import Output
from flex4d.training.muon import muon_and_adam
from flex4d.training.sitting import check_sizes, run_sitting
from flex4d.training.streaming import Batch, Replay, Schedule, Shard, drawing, fit, stored
from flex4d.training.surface.animals import ANIMALS
from flex4d.training.surface.augmentation import augmented, thinned
from flex4d.training.surface.examples import Syllabus, draw_shard
from flex4d.training.surface.objective import Errors
from flex4d.training.surface.people import PEOPLE

SYLLABUSES = {"person": PEOPLE, "animal": ANIMALS}
HELD_OUT = 40  # subjects
_LEARNING_RATE = 2e-3
_WEIGHT_DECAY = 0.1
_LEVELS = 24  # int8 steps in one standard deviation of a stored feature

_backbone = cache(Backbone)


def train_surface(
    out: str | Path,
    *,
    kind: Literal["person", "animal"] = "person",
    examples: int = 12_000,
    steps: int = 4800,
    batch: int = 16,
    motion: str | Path | None = None,
    start_from: str | Path | None = None,
    minutes: float | None = None,
    finish_in: float | None = None,
    workers: int = 0,
    seed: int = 0,
    device: str | None = None,
    progress: Progress = silent,
) -> dict[str, float] | None:
    """Write `out`/model with the weights and their scores on held-out subjects, and return those scores.

    Returns None if `minutes` ran out first; the same call goes on from there. The examples are held on the device: 130
    kB each on a GPU, and 220 kB on a CPU, where `out`/examples also keeps them for later runs. `workers` processes draw
    them, so a script that asks for any needs a `__main__` guard.
    """
    check_sizes(examples, steps, batch)
    if motion is not None and kind != "person":
        raise InputError("--motion holds people's motion. Leave it out for animals.")
    syllabus = SYLLABUSES[kind]
    torch_device = pick_device(device)
    torch.manual_seed(seed)
    heads = _first_heads(syllabus.whole, start_from).to(torch_device).train()
    files = [] if motion is None else bvh_files(Path(motion))
    motions = read_captures(files)
    subjects = fingerprint(kind, seed, [file_digest(path) for path in files])
    makers = code_digest(syllabus.scenes.__module__), code_digest(Backbone.__module__), model_revision(FEATURES)
    draw: Callable[[int], Shard] = partial(draw_shard, syllabus, 2 * seed, motions)
    if torch_device.type == "cpu":
        draw = partial(stored, partial(_with_features, draw), Path(out, "examples", fingerprint(subjects, makers)[:12]))
    request = fingerprint(subjects, examples, steps, batch, finish_in, start_from and file_digest(Path(start_from)))
    schedule = Schedule(steps, _LEARNING_RATE, minutes, finish_in)
    key = Key(request, fingerprint(makers, code_digest(__name__)))

    def train(output: Output) -> dict[str, float]:
        with drawing(draw, -(-examples // syllabus.shard_size), workers, torch_device) as replay:
            loss = partial(_loss, heads, syllabus, batch)
            optimisers = muon_and_adam(heads, heads.hidden(), _WEIGHT_DECAY)
            fit(heads, optimisers, loss, replay, schedule, output.scratch / "state.pt", progress)
        weights = {name: value.half().cpu() for name, value in heads.state_dict().items()}
        save_file(weights, output.work / weights_file(syllabus.whole.body).name, {"version": WEIGHTS_VERSION})
        with drawing(partial(draw_shard, syllabus, 2 * seed + 1, motions), HELD_OUT, 0, torch_device) as held_out:
            scores = score(heads, syllabus, held_out)
        return scores | {"examples": replay.loaded * syllabus.shard_size}

    return run_sitting(out, "surface", key, train, progress)


def _first_heads(whole: Framing, path: str | Path | None) -> Heads:
    """From another body's weights, all is taken but the outputs."""
    heads = Heads(whole)
    if path is None:
        return heads
    try:
        given = load_file(path)
        own = heads.state_dict()
        heads.load_state_dict(
            {k: v if _is_output(k) and given[k].shape != v.shape else given[k] for k, v in own.items()}
        )
    except (OSError, SafetensorError, KeyError, RuntimeError) as error:
        raise InputError(
            f"--start-from {path} is not a surface network's weights. Give a {weights_file(whole.body).name}."
        ) from error
    return heads


def _is_output(name: str) -> bool:
    return name.split(".")[1] in ("dense", "votes")


def _with_features(draw: Callable[[int], Shard], index: int) -> Shard:
    shard = draw(index)
    for fields in shard.values():
        patches, places = torch.from_numpy(fields.pop("patches")), torch.from_numpy(fields["places"])
        features = _backbone(patches.device)(patches, places).float()
        fields["features"] = (features * _LEVELS).round().clamp(-127, 127).to(torch.int8).numpy()
    return shard


def _errors(heads: Heads, batch: Batch, framing: Framing) -> Errors:
    places = batch["places"]
    if "features" in batch:
        features = batch["features"].to(inference_dtype(places.device)) / _LEVELS
    else:
        features = _backbone(places.device)(batch["patches"], places)
    return Errors(heads(features, places, framing), batch, framing)


def _loss(heads: Heads, syllabus: Syllabus, size: int, replay: Replay) -> Tensor:
    losses = []
    for kind, (framing, _, _, share, weight) in syllabus.lessons.items():
        batch = thinned(replay.sample(kind, max(round(size * share), 1)))
        batch = augmented(batch, framing) if "patches" in batch else batch
        losses.append(weight * _errors(heads, batch, framing).loss())
    return torch.stack(losses).sum()


@torch.no_grad()
def score(heads: Heads, syllabus: Syllabus, examples: Replay) -> dict[str, float]:
    examples.load(examples.total, wait=True)
    found = {kind: _errors(heads, examples.all(kind), own.framing).scores() for kind, own in syllabus.lessons.items()}
    return {f"{kind}_{name}": value for kind, scores in found.items() for name, value in scores.items()}
