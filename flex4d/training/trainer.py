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
from diffusers import WanTransformer3DModel
from torch import Tensor
from torch.distributed.fsdp import FSDPModule
from torch.nn.attention import SDPBackend, sdpa_kernel

from flex4d.errors import InputError
from flex4d.generation.diffusion.checkpoint import Checkpoint, check_match, from_wan, open_checkpoint, save_checkpoint
from flex4d.generation.diffusion.codecs import Codec, load_codec
from flex4d.generation.diffusion.compiling import compile_blocks
from flex4d.generation.diffusion.network import INPUT_CHANNELS, LATENT_CHANNELS, MultiViewNetwork
from flex4d.generation.diffusion.sampling import Network
from flex4d.runtime.devices import inference_dtype, pick_device
from flex4d.runtime.extras import require_extra
from flex4d.runtime.progress import Progress, silent
from flex4d.training.clips import Batch, Clips, load_batches
from flex4d.training.curriculum import Config
from flex4d.training.embeddings import embed_captions
from flex4d.training.monitor import Monitor
from flex4d.training.optimisers import WeightEMA, make_optimisers
from flex4d.training.run_folder import RunFolder, RunRecord, TrainingState
from flex4d.training.subjects import data_digest, find_subjects

_MATH_ATTENTION_TOKENS = 2048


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
    subjects = find_subjects([Path(folder) for folder in data], config, progress)
    run = RunFolder(Path(out), accelerator)
    record = RunRecord(
        config=config,
        start=start.digest() if start else None,
        data=data_digest(subjects),
        processes=accelerator.num_processes,
    )
    with run.claimed():
        first = run.steps_done(record)
        network = _initial_network(config, start)
        uses_text = first < config.steps and config.text_dropout < 1
        captions = [text for subject in subjects for text in subject.captions()] if uses_text else []
        text_dim = network.transformer.config.text_dim
        embeddings = embed_captions(captions, run.embeddings, config.spec, text_dim, accelerator.device, progress)
        accelerator.wait_for_everyone()
        clips = Clips(subjects, config, embeddings, accelerator.process_index)
        _Loop(accelerator, network, config, run).run(clips, record, first, progress)
    captioned = sum(bool(subject.captions()) for subject in subjects)
    return Trained(config.steps, first, len(subjects), captioned, accelerator.is_main_process)


def _initial_network(config: Config, start: Checkpoint | None) -> MultiViewNetwork:
    spec = config.spec
    architecture = config.architecture
    if start:
        network = start.load()
    elif architecture is None:
        network = from_wan(str(spec.autoencoder), spec)
    else:
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(config.seed)
            transformer = WanTransformer3DModel(
                patch_size=(1, architecture.patch, architecture.patch),
                num_attention_heads=architecture.heads,
                attention_head_dim=sum(spec.bands),
                in_channels=INPUT_CHANNELS,
                out_channels=LATENT_CHANNELS,
                text_dim=architecture.text_dim,
                ffn_dim=architecture.ffn_dim,
                num_layers=architecture.layers,
            )
        for layer in (transformer.proj_out, *(block.attn2.to_out[0] for block in transformer.blocks)):
            torch.nn.init.zeros_(layer.weight)
            torch.nn.init.zeros_(layer.bias)
        network = MultiViewNetwork(transformer, spec.bands, spec.head)
    for stage in config.stages:
        check_match(network.transformer, spec.but(size=stage.size), f"stage {stage.name}")
    return network.train()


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
        self.ema = WeightEMA(network.to(accelerator.device).parameters(), config.ema)
        if config.compile:
            compile_blocks(self.transformer, any_shape=False)
        self.network, *self.optimisers = accelerator.prepare(network, *make_optimisers(network, config), self.ema)
        self.state = TrainingState(accelerator, self.network, self.optimisers)
        self.codec = load_codec(config.spec, accelerator.device)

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
        is_mixed = self.config.mixed_precision and inference_dtype(device) == torch.bfloat16
        with torch.autocast(device.type, torch.bfloat16, enabled=is_mixed), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Mismatch dtype between input and weight")  # Wan's RMSNorm in autocast
            return self.network(noisy, *inputs)

    def _step(self, step: int, batch: Batch) -> dict[str, float]:
        patch = self.transformer.config.patch_size[1] * self.config.spec.stride
        tokens = batch.known[0].numel() * (batch.pictures.shape[-2] // patch) ** 2
        with _math_attention(self.accelerator.device.type == "cpu" and tokens <= _MATH_ATTENTION_TOKENS):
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
            weights = self.accelerator.get_state_dict(self.network)
            if self.accelerator.is_main_process:
                weights = {key.removeprefix("transformer."): value.to(dtype) for key, value in weights.items()}
                save_checkpoint(self.folder.folder, spec, self.transformer, weights)


@contextmanager
def _math_attention(enabled: bool) -> Iterator[None]:
    """On a CPU, plain bfloat16 products run about twice as fast as the fused kernel, while the scores fit in cache."""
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
