"""Times and rates are typed as editors and ffprobe show them."""

import pytest
from typer import Typer
from typer.testing import CliRunner

from flex4d.cli import options

app = Typer()


@app.command()
def show(start: options.Start = None, fps: options.Fps = None) -> None:
    print(fps if start is None else start)


@pytest.mark.parametrize(
    ("argument", "value"),
    [
        ("--start=90.5", 90.5),
        ("--start=0:01.5", 1.5),
        ("--start=75:00", 4500),
        ("--start=1:02:03.25", 3723.25),
        ("--fps=30000/1001", 30000 / 1001),
        ("--fps=7.5", 7.5),
    ],
)
def test_times_and_rates(argument, value):
    assert float(CliRunner().invoke(app, [argument]).output) == value


@pytest.mark.parametrize("text", ["", "soon", "-1", "nan", "inf", "1e999", "1/0", "1:75", "1:75:00", "0:00:01:12"])
@pytest.mark.parametrize("option", ["--start", "--fps"])
def test_anything_else_is_a_usage_error(option, text):
    result = CliRunner().invoke(app, [f"{option}={text}"])
    assert result.exit_code == 2 and "is not a" in result.output
