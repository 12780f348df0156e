"""Train the head on frozen features of examples, which are drawn meanwhile. Every step resumes."""

import json
import math
import time
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import save_file
from torch import Tensor

from flex4d.body import prepare_body
from flex4d.body.skeleton import PART
from flex4d.devices import inference_dtype, pick_device
from flex4d.errors import InputError
from flex4d.files import atomic, write_json
from flex4d.generation.proxy.network import WEIGHTS, WEIGHTS_VERSION, Backbone, Head, Prediction
from flex4d.outputs import file_digest, fingerprint, output_folder
from flex4d.progress import Progress, silent
from flex4d.training.surface import shards
from flex4d.training.surface.shards import Batch, Shards
from flex4d.training.surface.variation import Variation
from flex4d.training.synth.bvh import capture_files, read_capture

HELD_OUT = 5  # shards
_EXAMPLES_VERSION = 2
_ALL_IN_BY = 0.8  # the share of the steps by which every example has joined
_SAVE_SECONDS = 60


class _OutOfTime(Exception):
    pass


def train_surface(
    out: str | Path,
    *,
    examples: int = 12_000,
    steps: int = 4800,
    batch: int = 16,
    motion: str | Path | None = None,
    minutes: float | None = None,
    seed: int = 0,
    device: str | None = None,
    progress: Progress = silent,
) -> dict[str, float] | None:
    """Write `out`/model with the weights and their scores on held-out people, and return those scores.

    Returns None if `minutes` ran out first; the same call goes on from there. `out`/examples keeps the examples,
    180 kB each, for later runs. New processes draw them, so a script must call this under
    `if __name__ == "__main__"`.
    """
    if min(examples, steps, batch) < 1:
        raise InputError("--examples, --steps and --batch must be at least 1.")
    deadline, where = time.monotonic() + 60 * (np.inf if minutes is None else minutes), pick_device(device)
    files = [] if motion is None else capture_files(Path(motion))
    captures = [read_capture(path) for path in files]
    key = fingerprint(_EXAMPLES_VERSION, seed, [file_digest(path) for path in files])
    count = HELD_OUT + math.ceil(examples / shards.SHARD)
    paths = [Path(out, "examples", key[:12], f"{i:05d}.safetensors") for i in range(count)]
    held_out, taught = paths[:HELD_OUT], paths[HELD_OUT:]
    try:
        with output_folder(Path(out, "model"), "surface", fingerprint(key, count, steps, batch)) as output:
            if not output.finished:
                prepare_body(progress)
                with shards.drawing(taught + held_out, captures, seed) as drawing:
                    run = _Run(Shards(taught, drawing, where), steps, batch, seed, where)
                    run.fit(output.scratch / "state.pt", deadline, progress)
                    scores = run.scores(Shards(held_out, drawing, where))
                weights = {name: value.half().cpu() for name, value in run.head.state_dict().items()}
                save_file(weights, output.work / WEIGHTS.name, {"version": WEIGHTS_VERSION})
                write_json(output.work / "scores.json", scores)
    except _OutOfTime:
        return None
    return json.loads(Path(out, "model", "scores.json").read_text())


class _Run:
    """A step depends on its number alone, however quickly the examples come."""

    def __init__(self, examples: Shards, steps: int, batch: int, seed: int, device: torch.device) -> None:
        self.examples, self.steps, self.batch, self.seed, self.device = examples, steps, batch, seed, device
        torch.manual_seed(seed)
        self.head, self.backbone, self.variation = Head().to(device), Backbone(device), Variation(device)
        layers = ("features", "blocks", "neck")
        hidden = [p for name, p in self.head.named_parameters() if p.ndim == 2 and name.startswith(layers)]
        others = [p for p in self.head.parameters() if all(p is not q for q in hidden)]
        self.optimisers = [
            torch.optim.Muon(hidden, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
            torch.optim.AdamW(others, weight_decay=0.01, betas=(0.9, 0.98), fused=True),
        ]

    def fit(self, state: Path, deadline: float, progress: Progress) -> None:
        parts: list[Head | torch.optim.Optimizer] = [self.head, *self.optimisers]
        step, saved_at = 0, time.monotonic()
        if state.exists():
            step, *stored = torch.load(state, self.device, weights_only=True)
            for part, values in zip(parts, stored, strict=True):
                part.load_state_dict(values)
        while step < self.steps:
            joined = math.ceil(self.examples.count * min(1, 0.02 + (step + 1) / self.steps / _ALL_IN_BY))
            if self.examples.loaded >= joined:
                self._step(step, joined)
                step += 1
                progress("Training", step, self.steps)
            elif not self.examples.load_next():
                continue
            late = time.monotonic() > deadline and step < self.steps
            if late or time.monotonic() > saved_at + _SAVE_SECONDS:
                with atomic(state) as partial:
                    torch.save([step, *(part.state_dict() for part in parts)], partial)
                saved_at = time.monotonic()
            if late:
                raise _OutOfTime

    def _step(self, step: int, joined: int) -> None:
        self.variation.random.manual_seed(int(np.random.SeedSequence([self.seed, step]).generate_state(1)[0]))
        # The root favours the later examples, which makes up for the earlier ones' head start.
        chosen = (self.variation.uniform(self.batch).sqrt() * joined).long().clamp(max=joined - 1)
        batch = self._with_features(self.variation(self.examples[chosen]))
        if step < 0.93 * self.steps:  # quicker, and it resists overfitting
            batch = self.variation.thinned(batch, 128)
        with torch.autocast(self.device.type, torch.bfloat16, enabled=inference_dtype(self.device) == torch.bfloat16):
            prediction = self.head(batch["features"], batch["places"])
        self.head.zero_grad()
        loss(prediction, batch).backward()
        torch.nn.utils.clip_grad_norm_(self.head.parameters(), 2)
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = 2.5e-3 * min((step + 1) / 60, 1, (1 - step / self.steps) / 0.7)
            optimiser.step()

    def _with_features(self, batch: Batch) -> Batch:
        size = 512 if self.device.type == "cuda" else 4  # a CPU is quickest while its cache holds the work
        pieces = zip(batch.pop("patches").split(size), batch["places"].split(size), strict=True)
        return batch | {"features": torch.cat([self.backbone(*piece) for piece in pieces])}

    def scores(self, held_out: Shards) -> dict[str, float]:
        while held_out.loaded < held_out.count:
            held_out.load_next()
        return score(self.head, self._with_features(held_out[torch.arange(held_out.count)]))


def loss(prediction: Prediction, batch: Batch) -> Tensor:
    parts, keypoints = batch["parts"].long(), batch["keypoints"]
    on_body = (parts >= 0) & (parts != PART["object"])
    rest, depth, across, deep = _errors(prediction, batch)
    dense = _laplace(rest, prediction.rest_spread, 0.05) + 0.7 * depth
    places = _laplace(across, prediction.spread[..., 0], 0.7) + _laplace(deep, prediction.spread[..., 1], 1)
    # Written out, because on a GPU `cross_entropy` sums all the cells in one block of threads.
    surprise = -prediction.parts.log_softmax(-1).gather(-1, parts.clamp(min=0)[..., None])[..., 0]
    # Each keypoint listens to the patches nearest to it.
    near = (-(batch["places"][:, :, None] + 0.5 - keypoints[:, None, :, :2]).square().sum(-1) / 1.5).softmax(1)
    return (
        (surprise * (parts >= 0)).sum() / (parts >= 0).sum()
        + (dense * on_body).sum() / on_body.sum().clamp(min=1)
        + places.mean()
        - 0.3 * (near * prediction.heat).sum(1).mean()
    )


def _errors(prediction: Prediction, batch: Batch) -> tuple[Tensor, ...]:
    """Of each cell's rest position and depth, and of each keypoint across the view and in depth."""
    miss = prediction.keypoints - batch["keypoints"]
    rest, depth = (prediction.rest - batch["rest"]).norm(dim=-1), (prediction.depth - batch["depth"]).abs()
    return rest, depth, miss[..., :2].norm(dim=-1), miss[..., 2].abs()


def _laplace(error: Tensor, spread: Tensor, typical: float) -> Tensor:
    """Teaches `spread` to be the expected error. The root keeps hard cases from being given up on."""
    return (error / spread + spread.log()) * (spread.detach() / typical).sqrt().clamp(max=2)


@torch.no_grad()
def score(head: Head, batch: Batch) -> dict[str, float]:
    prediction, parts = head(batch["features"], batch["places"]), batch["parts"]
    on_body, centimetres = (parts >= 0) & (parts != PART["object"]), 100 * batch["metres_per_patch"][:, None]
    rest, depth, across, deep = _errors(prediction, batch)
    scores = {
        "part_accuracy": (prediction.parts.argmax(-1) == parts)[parts >= 0].float(),
        "rest_cm": 100 * rest[on_body],
        "depth_cm": (depth * centimetres[..., None])[on_body],
        "keypoint_cm": across * centimetres,
        "keypoint_depth_cm": deep * centimetres,
    }
    return {name: round(float(values.mean()), 3) for name, values in scores.items()}
