"""The training loop: flow matching through the curriculum, on Accelerate."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import torch
import torch.nn.functional as F
from accelerate import Accelerator, DistributedType
from torch import Tensor
from torch.distributed.fsdp import FSDPModule
from torch.nn.attention import SDPBackend, sdpa_kernel

from flex4d.errors import InputError
from flex4d.generation.diffusion.checkpoint import Checkpoint, open_checkpoint, save_checkpoint
from flex4d.generation.diffusion.codecs import Codec, load_codec
from flex4d.generation.diffusion.compiling import compile_blocks
from flex4d.generation.diffusion.network import MultiViewNetwork
from flex4d.generation.diffusion.rollout import from_all_ranks
from flex4d.generation.diffusion.sampling import Network
from flex4d.runtime.devices import free_memory, inference_dtype, pick_device
from flex4d.runtime.extras import require_extra
from flex4d.runtime.progress import Progress, silent
from flex4d.training.adapters import merged_weights
from flex4d.training.clips import Batch, Clips, load_batches
from flex4d.training.curriculum import Config
from flex4d.training.embeddings import embed_captions
from flex4d.training.initial import initial_digest, initial_network, initial_outline
from flex4d.training.latents import LatentCache
from flex4d.training.memory import TrainingSize, uses_math_attention
from flex4d.training.monitor import Monitor
from flex4d.training.optimisers import WeightEMA, make_optimisers, trainable
from flex4d.training.run_folder import RunFolder, RunRecord, TrainingState
from flex4d.training.subjects import data_digest, find_subjects


@dataclass(frozen=True)
class Trained:
    steps: int
    resumed_from: int
    subjects: int
    captioned: int
    is_main_process: bool


def train(
    data: Sequence[str | Path],
    out: str | Path,
    config: Config,
    *,
    checkpoint: str | Path | None = None,
    device: str | None = None,
    progress: Progress = silent,
) -> Trained:
    """Train on the subjects under the `data` folders, from scratch or from `checkpoint`, resuming what `out` holds."""
    require_extra("train")
    requested = pick_device(device)
    accelerator = Accelerator(cpu=requested.type == "cpu")
    if requested.index is not None and requested.index != (accelerator.device.index or 0):
        raise InputError("Accelerate chooses the GPUs. Pick them with CUDA_VISIBLE_DEVICES, and use --device cuda.")
    if accelerator.distributed_type == DistributedType.FSDP and not accelerator.is_fsdp2:
        raise InputError("The weight average needs version 2 of FSDP. Give `accelerate launch` --fsdp_version 2.")
    if accelerator.is_fsdp2 and config.lora_rank:
        raise InputError("Adapters do not train under FSDP. Give `accelerate launch` --multi_gpu instead.")
    if config.lora_rank and config.architecture and not checkpoint:
        raise InputError("lora_rank adapts a trained model. Give --checkpoint, or leave it out to train from scratch.")
    progress = progress if accelerator.is_main_process else silent
    start = open_checkpoint(checkpoint) if checkpoint else None
    if start and any(getattr(config.spec, name) != getattr(start.spec, name) for name in ("bands", "head", "stride")):
        raise InputError(
            f"{checkpoint} has other bands, head or latents than the configuration. Keep the checkpoint's."
        )
    if start and start.folder.resolve() == Path(out).resolve():
        raise InputError(
            "--out is the checkpoint to fine-tune. Choose another --out, or leave out --checkpoint to resume."
        )
    _check_memory(config, start, accelerator)
    subjects = find_subjects([Path(folder) for folder in data], config, progress)
    run = RunFolder(Path(out), accelerator)
    record = RunRecord(
        config=config,
        start=initial_digest(config, start),
        data=data_digest(subjects),
        processes=accelerator.num_processes,
    )
    with run.claimed():
        first = run.steps_done(record)
        network = initial_network(config, start, _compute_dtype(config, accelerator.device))
        uses_text = first < config.steps and config.text_dropout < 1
        captions = [text for subject in subjects for text in subject.captions()] if uses_text else []
        text_dim = network.transformer.config.text_dim
        embeddings = embed_captions(captions, run.embeddings, config.spec, text_dim, accelerator.device, progress)
        accelerator.wait_for_everyone()
        clips = Clips(subjects, config, embeddings, accelerator.process_index)
        _Loop(accelerator, network, config, run).run(clips, record, first, progress)
    captioned = sum(bool(subject.captions()) for subject in subjects)
    return Trained(config.steps, first, len(subjects), captioned, accelerator.is_main_process)


def _compute_dtype(config: Config, device: torch.device) -> torch.dtype:
    return inference_dtype(device) if config.mixed_precision else torch.float32


def _check_memory(config: Config, start: Checkpoint | None, accelerator: Accelerator) -> None:
    device = accelerator.device
    dtype = _compute_dtype(config, device)
    outline = initial_outline(config, start, dtype)
    torch.cuda.empty_cache()  # what this process has cached is free to it
    free = 1e9 * config.memory_gigabytes if config.memory_gigabytes else min(from_all_ranks(free_memory(device)))
    TrainingSize(outline, config, device, dtype, accelerator.num_processes, accelerator.is_fsdp2).check(free)


def flow_loss(network: Network, codec: Codec, batch: Batch, config: Config) -> Tensor:
    """Equation 3 with Wan's sign, averaged uniformly over all tokens, known ones included."""
    clean = codec.encode(batch.pictures.flatten(0, 2)).unflatten(0, batch.known.shape)
    generator = torch.Generator(clean.device).manual_seed(batch.seed)
    noise = torch.randn(clean.shape, generator=generator, device=clean.device)
    # Adding log(shift) to the logit is the scheduler's shift.
    logit = torch.randn(len(clean), generator=generator, device=clean.device) * config.logit_std
    sigma = torch.sigmoid(logit + math.log(config.spec.shift))
    noisy = torch.lerp(clean, noise, sigma.view(-1, 1, 1, 1, 1, 1))
    velocity = network(noisy, clean, batch.known.to(clean.device), batch.poses, sigma, batch.text.to(clean.device))
    return F.mse_loss(velocity, noise - clean)


class _Loop:
    def __init__(self, accelerator: Accelerator, network: MultiViewNetwork, config: Config, run: RunFolder) -> None:
        self.accelerator = accelerator
        self.config = config
        self.folder = run
        self.transformer = network.transformer
        if config.gradient_checkpointing:
            self.transformer.enable_gradient_checkpointing()
        self.ema = WeightEMA(trainable(network.to(accelerator.device)), config.ema)
        if config.compile:
            compile_blocks(self.transformer, any_shape=False)
        self.network, *self.optimisers = accelerator.prepare(network, *make_optimisers(network, config), self.ema)
        self.state = TrainingState(accelerator, self.network, self.optimisers)
        self.codec = load_codec(config.spec, accelerator.device)
        if config.cache_latents:
            autoencoder = str(config.spec.autoencoder)
            limit = 1e9 * config.latent_gigabytes
            self.codec = LatentCache(self.codec, autoencoder, run.latents, limit, accelerator.device)

    def run(self, clips: Clips, record: RunRecord, first: int, progress: Progress) -> None:
        config = self.config
        steps = range(first, self.config.steps)
        if first:
            self.folder.load(self.state, first)
        batches = load_batches(clips, steps, config.workers)
        with Monitor(self.folder.logs if self.accelerator.is_main_process else None, first) as monitor:
            for step, batch in zip(steps, batches, strict=True):
                done = step + 1
                monitor.scalars(done, self._step(step, batch))
                is_last = done == config.steps
                if is_last or done % config.sample_every == 0:
                    with self.ema.applied():
                        monitor.sample(done, self._velocity, self.codec, clips.sample(step), config.spec)
                        if isinstance(self.network, FSDPModule):
                            self.network.reshard()  # or the next step would run on the averages that it gathered
                if is_last or done % config.save_every == 0:
                    self._export(done)
                    self.folder.save(self.state, record.model_copy(update={"step": done}))
                progress("Training", done, config.steps)
        if not steps:
            self._export(first)

    def _velocity(self, noisy: Tensor, *inputs: object) -> Tensor:
        device = self.accelerator.device
        is_mixed = _compute_dtype(self.config, device) == torch.bfloat16
        with torch.autocast(device.type, torch.bfloat16, enabled=is_mixed), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Mismatch dtype between input and weight")  # Wan's RMSNorm in autocast
            return self.network(noisy, *inputs)

    def _step(self, step: int, batch: Batch) -> dict[str, float]:
        patch = self.transformer.config.patch_size[1] * self.config.spec.stride
        tokens = batch.known[0].numel() * (batch.pictures.shape[-2] // patch) ** 2
        with _math_attention(uses_math_attention(self.accelerator.device, tokens)):
            loss = flow_loss(self._velocity, self.codec, batch, self.config)  # type: ignore[arg-type]
            self.accelerator.backward(loss)
        norm = float(self.accelerator.clip_grad_norm_(self.network.parameters(), self.config.clip_norm))
        if not math.isfinite(norm):
            raise InputError(
                f"Training diverged at step {step + 1}. Fine-tune the last checkpoint with a lower learning_rate."
            )
        rate = self.config.rate_at(step)
        for optimiser in self.optimisers:
            for group in optimiser.param_groups:
                group["lr"] = rate
            optimiser.step()
        self.network.zero_grad()
        mean_loss = float(self.accelerator.reduce(loss.detach(), "mean"))
        return {
            f"loss/stage {self.config.stage_at(step).name}": mean_loss,
            "gradient norm": norm,
            "learning rate": rate,
        }

    def _export(self, steps: int) -> None:
        """Write the averaged weights as the checkpoint, at the size that they were last trained on."""
        spec = self.config.spec
        spec = spec.but(trained_steps=spec.trained_steps + steps, size=self.config.stage_at(steps - 1).size)
        dtype = getattr(torch, self.config.stored_as)
        with self.ema.applied():
            if self.config.lora_rank:
                weights = merged_weights(self.transformer, dtype) if self.accelerator.is_main_process else {}
            else:
                weights = self.accelerator.get_state_dict(self.network)  # under FSDP, every process takes part
            if self.accelerator.is_main_process:
                weights = {key.removeprefix("transformer."): value.to(dtype) for key, value in weights.items()}
                save_checkpoint(self.folder.folder, spec, self.transformer, weights)


@contextmanager
def _math_attention(enabled: bool) -> Iterator[None]:
    if not enabled:
        yield
        return
    before = torch.backends.cuda.fp16_bf16_reduction_math_sdp_allowed()
    torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(True)  # despite its name, this covers the CPU too
    try:
        with sdpa_kernel(SDPBackend.MATH):
            yield
    finally:
        torch.backends.cuda.allow_fp16_bf16_reduction_math_sdp(before)
