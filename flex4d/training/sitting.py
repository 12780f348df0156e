"""One call of a small network's trainer, which ends with the model's folder or with a state to go on from."""

import json
from collections.abc import Callable
from pathlib import Path

from flex4d.bodies.human import prepare_body
from flex4d.errors import InputError
from flex4d.runtime.progress import Progress
from flex4d.storage.files import write_json
from flex4d.storage.keys import Key
from flex4d.storage.outputs import Output, output_folder
from flex4d.training.streaming import OutOfTime


def check_sizes(examples: int, steps: int, batch: int) -> None:
    if min(examples, steps, batch) < 1:
        raise InputError("--examples, --steps and --batch must be at least 1.")


def run_sitting(
    out: str | Path, kind: str, key: Key, train: Callable[[Output], dict[str, float]], progress: Progress
) -> dict[str, float] | None:
    """The scores in `out`/model, which `train` returns unless that is finished already. None if time ran out."""
    try:
        with output_folder(Path(out, "model"), kind, key) as output:
            if not output.finished:
                prepare_body(progress)
                write_json(output.work / "scores.json", train(output))
    except OutOfTime:
        return None
    return json.loads(Path(out, "model", "scores.json").read_text())
