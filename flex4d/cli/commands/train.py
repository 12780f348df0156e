from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from flex4d.cli import options
from flex4d.cli.display import progress_bars, say
from flex4d.errors import InputError
from flex4d.runtime.extras import require_extra


def train(
    data: Annotated[list[Path] | None, Argument(metavar="DATA...", help="Folders of multi-view sequences.")] = None,
    out: Annotated[Path | None, Option("--out", help="The checkpoint to write. The same command resumes it.")] = None,
    preset: Annotated[str | None, Option("--preset", help="wan-1.3b, wan-1.3b-lora, small or tiny.")] = None,
    checkpoint: Annotated[str | None, Option("--checkpoint", help="Fine-tune this, by default in stage 3.")] = None,
    wan: Annotated[str | None, Option("--wan", help="The hub name or folder of the Wan 2.1 to start from.")] = None,
    config: Annotated[Path | None, Option("--config", help="A JSON file of changes to the preset.")] = None,
    stages: Annotated[str | None, Option("--stages", help="Only these stages, as 2.2,3.")] = None,
    steps: Annotated[int | None, Option("--steps", min=0, help="Scale the stages to this many steps in all.")] = None,
    print_config: Annotated[bool, Option("--print-config", help="Show the whole configuration and stop.")] = False,
    device: options.Device = "auto",
    seed: Annotated[int | None, Option("--seed", min=0, help="For the weights, the clips and the noise.")] = None,
) -> None:
    """Train the multi-view diffusion model. Use `accelerate launch -m flex4d train` for several GPUs."""
    if not print_config:
        require_extra("train")  # before a checkpoint is downloaded
    from flex4d.training.presets import configure

    configuration = configure(
        preset, checkpoint=checkpoint, wan=wan, file=config, stages=options.labels(stages), steps=steps, seed=seed
    )
    if print_config:
        say(configuration.model_dump_json(indent=1))
        return
    if not data or not out:
        raise InputError("Give the data and --out, as in `flex4d train people/ --preset tiny --out model/`.")

    from flex4d.training import trainer

    with progress_bars() as progress:
        result = trainer.train(data, out, configuration, checkpoint=checkpoint, device=device, progress=progress)
    if result.is_main_process:
        resumed = f", resumed from step {result.resumed_from:,}" if result.resumed_from else ""
        say(
            f"Trained {result.steps:,} steps on {result.subjects:,} sequences "
            f"({result.captioned:,} captioned){resumed}.",
            f"Use it with --checkpoint {out}; see its curves with `tensorboard --logdir {out}`.",
        )
