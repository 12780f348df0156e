"""Make examples, store their frozen features, and train the head on them. Every step resumes."""

import itertools
import json
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file, save_file
from torch import Tensor
from torch.nn import functional as F

from flex4d.avatar.perception.crop import TOKENS
from flex4d.avatar.perception.network import WEIGHTS, WEIGHTS_VERSION, Backbone, Head, Prediction
from flex4d.bodies.human import prepare_body
from flex4d.bodies.human.bvh import MotionClip, bvh_files, read_bvh
from flex4d.bodies.human.skeleton import PART
from flex4d.errors import InputError
from flex4d.runtime.devices import inference_dtype, pick_device
from flex4d.runtime.hub import FEATURES, model_revision
from flex4d.runtime.progress import Progress, silent
from flex4d.storage.files import atomic, write_json
from flex4d.storage.keys import Key, code_digest, file_digest, fingerprint
from flex4d.storage.outputs import output_folder
from flex4d.training.surface.examples import draw_examples

SHARD = 240
BATCH = 16
Batch = dict[str, Tensor]
_LEARNING_RATE = 2.5e-3
_WARMUP_STEPS = 60
_COOLDOWN_SHARE = 0.7  # of the steps
_CLIP_NORM = 2
_SAVE_EVERY = 500  # steps
_TOKEN_DROP_SHARE = 0.93  # of the steps, in which an example keeps only some of its tokens
_KEPT_TOKENS = 128


class _OutOfTime(Exception):
    pass


def train_surface(
    out: str | Path,
    *,
    examples: int = 12_000,
    steps: int = 4800,
    motion: str | Path | None = None,
    minutes: float | None = None,
    seed: int = 0,
    device: str | None = None,
    progress: Progress = silent,
) -> dict[str, float] | None:
    """Write `out`/model with the weights and their scores on held-out people, and return those scores.

    Returns None if `minutes` ran out first; the same call goes on from there. `out`/examples keeps the features,
    270 kB for each example, for later runs with other `steps`.
    """
    if examples < 1 or steps < 1:
        raise InputError("--examples and --steps must be at least 1.")
    deadline = time.monotonic() + 60 * (np.inf if minutes is None else minutes)
    torch_device = pick_device(device)
    files = [] if motion is None else bvh_files(Path(motion))
    motions = [read_bvh(path) for path in files]
    request = fingerprint(seed, [file_digest(path) for path in files])
    makers = code_digest(draw_examples.__module__), code_digest(Backbone.__module__), model_revision(FEATURES)
    key = fingerprint(request, SHARD, makers)
    # The first shard is held out.
    shards = [Path(out, "examples", key[:12], f"{i:05d}.safetensors") for i in range(1 + -(-examples // SHARD))]
    model_key = Key(fingerprint(request, len(shards), steps), fingerprint(key, code_digest(__name__)))
    try:
        with output_folder(Path(out, "model"), "surface", model_key) as output:
            _write_shards(shards, motions, seed, torch_device, deadline, progress)
            if not output.finished:
                head = _fit(shards[1:], steps, seed, torch_device, output.scratch / "state.pt", deadline, progress)
                weights = {name: value.half().cpu() for name, value in head.state_dict().items()}
                save_file(weights, output.work / WEIGHTS.name, {"version": WEIGHTS_VERSION})
                write_json(output.work / "scores.json", score(head, load_file(shards[0], str(torch_device))))
    except _OutOfTime:
        return None
    return json.loads(Path(out, "model", "scores.json").read_text())


def _write_shards(
    shards: list[Path],
    motions: Sequence[MotionClip],
    seed: int,
    device: torch.device,
    deadline: float,
    progress: Progress,
) -> None:
    missing = [index for index, path in enumerate(shards) if not path.exists()]
    if not missing:
        return
    prepare_body(progress)
    backbone = Backbone(device)
    threads = torch.get_num_threads()

    def write(index: int) -> None:
        if time.monotonic() > deadline:
            raise _OutOfTime
        rows = list(itertools.islice(draw_examples(np.random.default_rng([seed, index]), motions), SHARD))
        shard = {name: torch.from_numpy(np.stack([row[name] for row in rows])) for name in rows[0]}
        batches = zip(shard.pop("patches").split(4), shard["places"].split(4), strict=True)
        shard["features"] = torch.cat([backbone(p.to(device), at.to(device)).cpu() for p, at in batches])
        with atomic(shards[index]) as partial:
            save_file(shard, partial)

    torch.set_num_threads(1)  # each thread takes whole shards, so that drawing and DINOv2 overlap
    try:
        with ThreadPoolExecutor(threads) as pool:
            for done, _ in enumerate(pool.map(write, missing), len(shards) - len(missing) + 1):
                progress("Making examples", done, len(shards))
    finally:
        torch.set_num_threads(threads)


def _fit(
    paths: list[Path], steps: int, seed: int, device: torch.device, state: Path, deadline: float, progress: Progress
) -> Head:
    torch.manual_seed(seed)
    head = Head().to(device)
    shards = [load_file(path) for path in paths]
    hidden = [
        p for name, p in head.named_parameters() if p.ndim == 2 and name.startswith(("features", "blocks", "neck"))
    ]
    others = [p for p in head.parameters() if all(p is not q for q in hidden)]
    optimisers = [
        torch.optim.Muon(hidden, weight_decay=0.1, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(others, weight_decay=0.01, betas=(0.9, 0.98), fused=True),
    ]
    start = 0
    if state.exists():
        start, weights, *saved = torch.load(state, device, weights_only=True)
        head.load_state_dict(weights)
        for optimiser, values in zip(optimisers, saved, strict=True):
            optimiser.load_state_dict(values)
    for step in range(start, steps):
        late = time.monotonic() > deadline
        if step > start and (late or step % _SAVE_EVERY == 0):
            with atomic(state) as partial:
                torch.save([step, head.state_dict(), *(o.state_dict() for o in optimisers)], partial)
            if late:
                raise _OutOfTime
        batch = {name: values.to(device) for name, values in _batch(shards, step, steps, seed).items()}
        with torch.autocast(device.type, torch.bfloat16, enabled=inference_dtype(device) == torch.bfloat16):
            prediction = head(batch["features"], batch["places"])
        head.zero_grad()
        loss(prediction, batch).backward()
        torch.nn.utils.clip_grad_norm_(head.parameters(), _CLIP_NORM)
        rate = _LEARNING_RATE * min((step + 1) / _WARMUP_STEPS, 1, (1 - step / steps) / _COOLDOWN_SHARE)
        for optimiser in optimisers:
            optimiser.param_groups[0]["lr"] = rate
            optimiser.step()
        progress("Training", step + 1, steps)
    return head.eval()


def _batch(shards: list[Batch], step: int, steps: int, seed: int) -> Batch:
    """The examples of a step. Until near the end they lose some patches, which is quicker and resists overfitting."""
    count = len(shards) * SHARD
    epoch, start = divmod(step * BATCH, count)
    chosen = np.random.default_rng([seed, epoch]).permutation(count)[start : start + BATCH]
    rng = np.random.default_rng([seed, epoch, step])
    kept = TOKENS if step > _TOKEN_DROP_SHARE * steps else _KEPT_TOKENS
    rows = []
    for shard, row in zip(*np.divmod(chosen, SHARD), strict=True):
        example = {name: values[row] for name, values in shards[shard].items()}
        empty = (example["parts"] < 0).all(1).numpy()
        tokens = torch.from_numpy(np.argsort(rng.random(TOKENS) + 0.5 * empty)[:kept])
        rows.append({name: v[tokens] if v.shape[:1] == (TOKENS,) else v for name, v in example.items()})
    return {name: torch.stack([row[name] for row in rows]) for name in rows[0]}


def loss(prediction: Prediction, batch: Batch) -> Tensor:
    parts = batch["parts"].long()
    keypoints = batch["keypoints"]
    on_body = (parts >= 0) & (parts != PART["object"])
    rest, depth, across, keypoint_depth = _errors(prediction, batch)
    dense = _laplace_nll(rest, prediction.rest_sigma, 0.05) + 0.7 * depth
    places = _laplace_nll(across, prediction.sigma[..., 0], 0.7) + _laplace_nll(
        keypoint_depth, prediction.sigma[..., 1], 1
    )
    # Each keypoint attends to the patches nearest to it.
    near = (-torch.cdist(batch["places"] + 0.5, keypoints[..., :2]).square() / 1.5).softmax(1)
    return (
        F.cross_entropy(prediction.parts.flatten(0, 2), parts.flatten(), ignore_index=-1)
        + (dense * on_body).sum() / on_body.sum()
        + places.mean()
        - 0.3 * (near * prediction.heat).sum(1).mean()
    )


def _errors(prediction: Prediction, batch: Batch) -> tuple[Tensor, ...]:
    """Of each cell's rest position and depth, and of each keypoint across the view and in depth."""
    residual = prediction.keypoints - batch["keypoints"]
    rest = (prediction.rest - batch["rest"]).norm(dim=-1)
    depth = (prediction.depth - batch["depth"]).abs()
    return rest, depth, residual[..., :2].norm(dim=-1), residual[..., 2].abs()


def _laplace_nll(error: Tensor, sigma: Tensor, typical: float) -> Tensor:
    """Teaches `sigma` to be the expected error. The root keeps hard cases from being given up on."""
    return (error / sigma + sigma.log()) * (sigma.detach() / typical).sqrt().clamp(max=2)


@torch.no_grad()
def score(head: Head, batch: Batch) -> dict[str, float]:
    prediction = head(batch["features"], batch["places"])
    parts = batch["parts"]
    on_body = (parts >= 0) & (parts != PART["object"])
    centimetres = 100 * batch["metres_per_patch"][:, None]
    rest, depth, across, keypoint_depth = _errors(prediction, batch)
    scores = {
        "part_accuracy": (prediction.parts.argmax(-1) == parts)[parts >= 0].float(),
        "rest_cm": 100 * rest[on_body],
        "depth_cm": (depth * centimetres[..., None])[on_body],
        "keypoint_cm": across * centimetres,
        "keypoint_depth_cm": keypoint_depth * centimetres,
    }
    return {name: round(float(values.mean()), 3) for name, values in scores.items()}
