"""Calling a stage of the Python API with a command's options."""

from collections.abc import Callable, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import flex4d
from flex4d.cli.display import notices, progress_bars
from flex4d.cli.options import labels
from flex4d.cli.summary import Report
from flex4d.runtime import distributed
from flex4d.runtime.progress import silent
from flex4d.settings import DiffusionSettings, MatteSettings


def run_stage(name: str, parameters: Mapping[str, Any], show: Callable[[Report, Any], None]) -> None:
    """Options that belong together are gathered as the API takes them; the rest pass on by name."""
    options = dict(parameters)

    def take(kind: Any) -> Any:
        return kind(**{field.name: options.pop(field.name) for field in fields(kind)})

    # The input and the rig are opened before the stages load, so that a mistake in them is refused at once.
    clip = {key: options.pop(key) for key in ("start", "end", "fps")}
    views, out = (
        flex4d.open_views(options.pop("source"), refs=labels(options.pop("refs")), **clip),
        Path(options.pop("out")),
    )
    if "rig" in options:
        options["rig"] = flex4d.open_rig(options["rig"])
    if "mask" in options:
        options["matting"] = take(MatteSettings)
    if "generator" in options:
        options["generator"] = flex4d.pick_generator(
            options["generator"], take(DiffusionSettings), options.pop("meshes")
        )
    distributed.initialise()
    if distributed.rank() > 0:
        getattr(flex4d, name)(views, out, **options, progress=silent)
        return
    report = Report(out)
    with notices(), progress_bars() as progress:
        result = getattr(flex4d, name)(views, out, **options, progress=progress)
    show(report, result)
