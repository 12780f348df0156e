"""Loading the steps' batches in worker processes."""

from collections.abc import Iterator

from torch.utils.data import DataLoader, Dataset

from flex4d.errors import InputError
from flex4d.training.clips import Batch, Clips


def load_batches(clips: Clips, steps: range, workers: int) -> Iterator[Batch]:
    """A batch depends on its step alone, so resuming needs no state from the loader."""
    loader = DataLoader(_OrRefusal(clips), batch_size=None, sampler=steps, num_workers=workers, collate_fn=_as_it_is)
    for batch in loader:
        if isinstance(batch, InputError):
            raise batch
        yield batch


class _OrRefusal(Dataset):
    """Returns an `InputError`, since PyTorch replaces the message of one raised in a worker with its traceback."""

    def __init__(self, clips: Clips) -> None:
        self.clips = clips

    def __getitem__(self, step: int) -> Batch | InputError:
        try:
            return self.clips[step]
        except InputError as error:
            return error


def _as_it_is(batch: object) -> object:
    return batch
