"""The command line: parse, call, print."""

import atexit
import gc
import io
import os
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from flex4d.cli.commands import (
    animate,
    caption,
    doctor,
    eval,
    export,
    fit,
    generate,
    lift,
    matte,
    render,
    rig,
    synth,
    train,
    train_clothing,
    train_completion,
    train_posture,
    train_surface,
    view,
)
from flex4d.cli.faults import advice_for

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"max_content_width": 110},
)


class _SectionedCommand(TyperCommand):
    """Shows each `rich_help_panel` as a plain section. Typer's own panels import rich, which slows --help."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], "Options": []}
        for parameter in self.get_params(ctx):
            if row := parameter.get_help_record(ctx):
                default_title = "Arguments" if parameter.param_type_name == "argument" else "Options"
                title = getattr(parameter, "rich_help_panel", None) or default_title
                sections.setdefault(title, []).append(row)
        for title, rows in sections.items():
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)


def _show_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(f"flex4d {version('flex4d')}")
        raise typer.Exit


@app.callback()
def _flex4d(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Turn a video of a person or animal into a 4D Gaussian-splat actor. Start with `flex4d lift`."""


for _command in (
    lift.lift,
    view.view,
    render.render,
    export.export,
    animate.animate,
    matte.matte,
    generate.generate,
    fit.fit,
    rig.rig,
    doctor.doctor,
    eval.eval,
    synth.synth,
    caption.caption,
    train.train,
    train_surface.train_surface,
    train_posture.train_posture,
    train_clothing.train_clothing,
    train_completion.train_completion,
):
    app.command(cls=_SectionedCommand)(_command)


def _tune_process() -> None:
    """Process-wide settings, which a command may make and a library may not."""
    # By default an idle OpenMP thread spins for milliseconds, and takes a core from the working threads as soon as the
    # machine has anything else to do. This is read when torch loads.
    os.environ.setdefault("GOMP_SPINCOUNT", "5000")
    # Importing torch makes a million lasting objects. Sweeping them over and over, and again on exit, frees nothing.
    gc.set_threshold(20_000, 10, 100)
    atexit.register(lambda: None if "triton" in sys.modules else gc.freeze())  # Triton would list the rest as leaks
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name that the terminal cannot show must not fail a finished run
        sys.stdout.reconfigure(errors="backslashreplace")


def main() -> None:
    _tune_process()
    try:
        app()
    except Exception as error:
        advice = advice_for(error)
        if advice is None:
            raise
        typer.echo(f"Error: {advice}", err=True)
        sys.exit(2)
