"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, BadParameter, Option

from flex4d import settings

_DIFFUSION = "Diffusion model options"


def seconds(text: str) -> float:
    value = settings.parse_seconds(text)
    if value is None:
        raise BadParameter(
            f"{text} is not a time. Give seconds from 0, as 90.5, or a clock time, as 1:30.5 or 0:01:30.5."
        )
    return value


def rate(text: str) -> float:
    value = settings.parse_number(text)
    if value is None or value <= 0:
        raise BadParameter(f"{text} is not a frame rate. Give a number above 0, as 29.97 or 30000/1001.")
    return value


Input = Annotated[Path, Argument(metavar="INPUT", help="A video, a photo, a folder of pictures or a views folder.")]
Views = Annotated[Path, Argument(metavar="VIEWS", help="A views folder, or another tool's capture.")]
ActorFolder = Annotated[Path, Argument(metavar="ACTOR", help="An actor folder.")]
Out = Annotated[Path, Option("--out", help="The folder to write.")]
Rig = Annotated[str, Option("--rig", help="A rig's name (see `flex4d rig`), a rig file or a views folder.")]
Refs = Annotated[str | None, Option("--refs", help="The cameras to use from a views folder, as 01,25.")]
Start = Annotated[
    float | None, Option("--start", parser=seconds, metavar="TIME", help="Where to start, as 90.5 (seconds) or 1:30.5.")
]
End = Annotated[
    float | None, Option("--end", parser=seconds, metavar="TIME", help="Where to stop, as 90.5 (seconds) or 1:30.5.")
]
Fps = Annotated[
    float | None,
    Option("--fps", parser=rate, metavar="RATE", help="Thin the clip to this rate, or state a picture folder's rate."),
]
OutputFps = Annotated[
    float | None,
    Option(
        "--fps",
        parser=rate,
        metavar="RATE",
        help="Frames a second; by default the actor's. Moments between the filmed ones are drawn too.",
    ),
]
Quality = Annotated[settings.Quality, Option("--quality", help="Trade time for detail.")]
Device = Annotated[str, Option("--device", help="auto, cpu, cuda or cuda:N.")]
Seed = Annotated[int, Option("--seed", min=0, max=2**32 - 1, help="The same seed gives the same result on a CPU.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Make the result again, and replace what is there.")]
Formats = Annotated[
    str, Option("--formats", help='The sequences to write beside the model: any that `export` has, or "" for none.')
]
ShDegree = Annotated[int | None, Option("--sh-degree", min=0, max=3, help="How freely colour varies with the view.")]

Subject = Annotated[
    list[str] | None,
    Option("--subject", help="Whom to cut out: person, dog, ball, ..., a pixel X,Y on them, or all. Repeat for more."),
]
Add = Annotated[
    list[str] | None, Option("--add", metavar="X,Y@TIME", help="Add what is at this pixel to the matte. Repeatable.")
]
Remove = Annotated[
    list[str] | None,
    Option("--remove", metavar="X,Y@TIME", help="Take what is at this pixel out of the matte. Repeatable."),
]
Mask = Annotated[Path | None, Option("--mask", help="Your own matte: a video, a picture or a folder of pictures.")]
Height = Annotated[float | None, Option("--height", help="The first subject's height in metres; 1.72 for a person.")]
Focal = Annotated[
    float | None, Option("--focal", metavar="MM", help="The focal length, 35 mm equivalent; else found from the clip.")
]
MovingCamera = Annotated[
    bool, Option("--moving-camera", help="Accept a camera that cannot be solved; the path will be off.")
]

Generator = Annotated[settings.GeneratorName | None, Option("--generator", help="proxy, unless there is a checkpoint.")]
Meshes = Annotated[bool, Option("--meshes", hidden=True)]
Checkpoint = Annotated[
    str | None, Option("--checkpoint", help="A checkpoint's name or folder.", rich_help_panel=_DIFFUSION)
]
Prompt = Annotated[str, Option("--prompt", help="What the subject looks like.", rich_help_panel=_DIFFUSION)]
Sampler = Annotated[
    settings.Sampler, Option("--sampler", help="`paper` denoises all views jointly.", rich_help_panel=_DIFFUSION)
]
Steps = Annotated[int | None, Option("--steps", min=1, help="Solver steps.", rich_help_panel=_DIFFUSION)]
Guidance = Annotated[
    float | None, Option("--guidance", min=0, help="The weight of the prompt.", rich_help_panel=_DIFFUSION)
]
Chunk = Annotated[int | None, Option("--chunk", min=1, help="Frames denoised together.", rich_help_panel=_DIFFUSION)]
Overlap = Annotated[
    int | None, Option("--overlap", min=0, help="Frames carried into the next chunk.", rich_help_panel=_DIFFUSION)
]
NoiseLevel = Annotated[
    float | None,
    Option(
        "--noise-level",
        min=0,
        max=1,
        help="Start from the proxy's views with this share of noise. 1 is pure noise.",
        rich_help_panel=_DIFFUSION,
    ),
]
KeepBackground = Annotated[
    bool, Option("--keep-background", help="Generate the whole scene.", rich_help_panel=_DIFFUSION)
]


def formats(text: str) -> list[str]:
    return text.lower().replace(",", " ").split()


def labels(text: str | None) -> list[str] | None:
    return None if text is None else [label.strip() for label in text.split(",")]
