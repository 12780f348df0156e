"""One rank of a job that trains under Accelerate's FSDP2, over gloo: `python fsdp_on_cpu.py DATA FOLDER`."""

import os
import sys
from contextlib import suppress
from pathlib import Path

import torch
import torch.distributed as dist
from accelerate import Accelerator, DistributedType, FullyShardedDataParallelPlugin, PartialState

from flex4d.errors import InputError
from flex4d.training import trainer
from flex4d.training.curriculum import Config


def sharding_accelerator(cpu):
    """Accelerate offers FSDP on GPUs alone, so its choice is overruled. All that follows is its own code."""
    accelerator = Accelerator(cpu=cpu)
    accelerator.state.distributed_type = PartialState().distributed_type = DistributedType.FSDP
    accelerator.state.fsdp_plugin = FullyShardedDataParallelPlugin(
        fsdp_version=2,
        auto_wrap_policy="transformer_based_wrap",
        transformer_cls_names_to_wrap=["WanTransformerBlock"],
        reshard_after_forward=True,
        cpu_ram_efficient_loading=True,
    )
    return accelerator


def interrupt(stage, done, total):
    if (stage, done) == ("Training", 3):
        raise KeyboardInterrupt


def main(data, folder):
    rank = int(os.environ["RANK"])
    dist.init_process_group("gloo", (folder / "store").as_uri(), rank=rank, world_size=2)
    config = Config.model_validate_json((folder / "config.json").read_text())
    try:
        trainer.train([data / "subject 0", folder / "bad"], folder / "refused", config, device="cpu")
    except InputError as error:
        (folder / f"refusal {rank}").write_text(str(error))
    trainer.train([data], folder / "plain", config, device="cpu")

    trainer.Accelerator = sharding_accelerator
    trainer.train([data], folder / "whole", config, device="cpu")
    silent, trainer.silent = trainer.silent, interrupt  # the other rank must stop too
    with suppress(KeyboardInterrupt):
        trainer.train([data], folder / "resumed", config, device="cpu", progress=interrupt)
    trainer.silent = silent
    assert trainer.train([data], folder / "resumed", config, device="cpu").resumed_from == 2
    dist.destroy_process_group()


if __name__ == "__main__":
    torch.set_num_threads(1)
    main(*map(Path, sys.argv[1:]))
