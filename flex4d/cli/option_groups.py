"""Groups of options that several commands share, and the group that sets up matting."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from flex4d.cli import options
from flex4d.settings import MatteSettings

Command = Callable[..., None]
MakeMatting = Callable[[], MatteSettings]


def with_options(make: Callable[..., object]) -> Callable[[Command], Command]:
    """Gives a command the options of `make` in place of its first parameter, which gets `make` bound to them."""
    shared = inspect.signature(make, annotation_format=Format.FORWARDREF).parameters

    def decorate(command: Command) -> Command:
        first, *own = inspect.signature(command).parameters.values()
        parameters = [*own, *shared.values()]

        @wraps(command)
        def run(**given: Any) -> None:
            chosen = {name: given.pop(name) for name in shared}
            command(**{first.name: partial(make, **chosen)}, **given)

        vars(run)["__signature__"] = inspect.Signature(parameters)
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate


def _make_matting(
    *,
    subject: options.Subject = None,
    add: options.Add = None,
    remove: options.Remove = None,
    mask: options.Mask = None,
    height: options.Height = None,
    focal: options.Focal = None,
    moving_camera: options.MovingCamera = False,
) -> MatteSettings:
    return MatteSettings(
        subject=subject,
        add=add or (),
        remove=remove or (),
        mask=mask,
        height=height,
        focal=focal,
        moving_camera=moving_camera,
    )


with_matting_options = with_options(_make_matting)
