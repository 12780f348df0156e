"""Sharing a stage among the processes that torchrun or `accelerate launch` started. One process is a team of one.

Results pass through the output folder, so every process must see the same files; only waiting uses the network.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar

T = TypeVar("T")
_alone = False


def join() -> None:
    """Join the team that a launcher's environment describes, if any. Call it in every process, before a stage."""
    if int(os.environ.get("WORLD_SIZE", 1)) > 1:
        import torch

        torch.distributed.init_process_group("gloo", timeout=timedelta(days=1))  # a member may wait out a whole stage
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())


def place() -> tuple[int, int]:
    """This process's rank, and the team's size."""
    if _alone or "WORLD_SIZE" not in os.environ:
        return 0, 1
    from torch import distributed

    return (distributed.get_rank(), distributed.get_world_size()) if distributed.is_initialized() else (0, 1)


def wait() -> None:
    """Wait until the whole team is here."""
    if place()[1] > 1:
        from torch import distributed

        distributed.barrier()


def from_leader(flag: bool) -> bool:
    """The leader's answer, for everybody."""
    if place()[1] == 1:
        return flag
    import torch

    answer = torch.tensor(int(flag))
    torch.distributed.broadcast(answer, 0)
    return bool(answer)


def my_share(items: Sequence[T]) -> Sequence[T]:
    rank, size = place()
    return items[rank::size]


@contextmanager
def alone() -> Iterator[bool]:
    """Yields whether this is the leader, who runs the block as a team of one while the others wait."""
    global _alone
    is_leader, before = place()[0] == 0, _alone
    _alone = True
    try:
        yield is_leader
    finally:
        _alone = before
    wait()
