"""The options that choose and set up the generator, which `generate` and `lift` share."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from functools import partial, wraps
from typing import TYPE_CHECKING, Any

import flex4d
from flex4d.cli import options
from flex4d.settings import DiffusionSettings

if TYPE_CHECKING:
    from flex4d import Generator

MakeGenerator = Callable[[], "Generator"]
"""It loads torch, so a command calls it once the quick checks have passed."""


def _make_generator(
    *,
    generator: options.Generator = None,
    meshes: options.Meshes = False,
    checkpoint: options.Checkpoint = None,
    prompt: options.Prompt = "",
    sampler: options.Sampler = "fast",
    steps: options.Steps = None,
    guidance: options.Guidance = None,
    chunk: options.Chunk = None,
    overlap: options.Overlap = None,
    keep_background: options.KeepBackground = False,
) -> Generator:
    diffusion = DiffusionSettings(
        checkpoint=checkpoint,
        prompt=prompt,
        sampler=sampler,
        steps=steps,
        guidance=guidance,
        chunk=chunk,
        overlap=overlap,
        keep_background=keep_background,
    )
    return flex4d.pick_generator(generator, diffusion, meshes)


def with_generator_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command these options, in place of its first parameter, which is a `MakeGenerator`."""
    _, *own = inspect.signature(command).parameters.values()
    shared = inspect.signature(_make_generator, annotation_format=Format.FORWARDREF).parameters
    parameters = [*own, *shared.values()]

    @wraps(command)
    def run(**given: Any) -> None:
        chosen = {name: given.pop(name) for name in shared}
        command(partial(_make_generator, **chosen), **given)

    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run
