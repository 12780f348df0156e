"""Sharing a stage among the processes that torchrun or `accelerate launch` started.

Results pass through the output folder, so every process must see the same files; only waiting uses the network.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

_is_suspended = False


def initialise() -> None:
    """Join the process group that a launcher's environment describes, if any. Call it everywhere, before a stage."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        import torch

        torch.distributed.init_process_group("gloo", timeout=timedelta(days=1))  # a rank may wait out a whole stage
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())


def _rank_and_size() -> tuple[int, int]:
    if _is_suspended or "WORLD_SIZE" not in os.environ:
        return 0, 1
    from torch import distributed

    return (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)


def rank() -> int:
    return _rank_and_size()[0]


def world_size() -> int:
    return _rank_and_size()[1]


def barrier() -> None:
    if world_size() > 1:
        from torch import distributed

        distributed.barrier()


def broadcast(flag: bool) -> bool:
    """The main process's flag, on every rank."""
    if world_size() == 1:
        return flag
    import torch

    tensor = torch.tensor(int(flag))
    torch.distributed.broadcast(tensor, 0)
    return bool(tensor)


def shard[T](items: Sequence[T]) -> Sequence[T]:
    """This rank's share."""
    return items[rank() :: world_size()]


@contextmanager
def main_process_only() -> Iterator[bool]:
    """Yields whether this is the main process, which runs the block as if it were the only one. The others wait."""
    global _is_suspended
    is_main = rank() == 0
    was_suspended = _is_suspended
    _is_suspended = True
    try:
        yield is_main
    finally:
        _is_suspended = was_suspended
    barrier()
