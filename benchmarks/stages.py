"""Time, peak memory and quality of every stage, through the command line and the Python API, as Markdown tables.

The input is a synthetic person, so that every stage has a truth. The first case is short, 720p and 48 views; each other
changes one of those. Every stage runs in a new process. A command's time is the whole process's; a function's is the
call's, after its imports.
"""

import argparse
from pathlib import Path

import inputs
import numpy as np
from measure import contact_sheet, run

import flex4d
from flex4d.evaluation.metrics import score_picture
from flex4d.splats.formats import read_splats
from flex4d.splats.raster import draw

CASES = {  # frames, height, rig
    "short": (15, 720, "ring48"),
    "long": (60, 720, "ring48"),
    "4k": (15, 2160, "ring48"),
    "few": (15, 720, "ring8"),
}


def psnr(pairs):
    return f"{np.mean([score_picture(guess, truth)['psnr'] for guess, truth in pairs]):.1f} dB"


def qualities(out, truth, true_rig):
    """By stage. Each is against the best that the stage could have done with what it was given."""
    actor = flex4d.Actor(out / "actor")
    mattes = flex4d.open_views(out / "input")
    contact_sheet(actor, out / "sheet.png")
    frames = range(0, len(mattes), 3)
    camera = mattes.camera("front", 0)
    drawn = [draw(actor.at(actor.times[frame]), camera) for frame in frames]
    stored = (draw(read_splats(out / f"ply/frame_{frame:06d}.ply"), camera) for frame in frames)
    return {
        "matte": f"IoU {flex4d.evaluate(mattes, truth, lpips='none').mean['iou']:.3f}",
        "generate": f"IoU {flex4d.evaluate(out / 'views', true_rig, lpips='none', fps=5).mean['iou']:.3f}",
        "fit": psnr(zip(drawn, (mattes.picture("front", frame) for frame in frames), strict=True)),
        "render": psnr(
            (flex4d.open_views(out / "frames").picture("front", f), d) for f, d in zip(frames, drawn, strict=True)
        ),
        "export": psnr(zip(stored, drawn, strict=True)),
    }


def run_case(folder, frames, height, rig, shared):
    inputs.clip(folder, frames, height)
    true_rig = inputs.film(folder / "rig", frames, rig)
    results = {}
    scores = {}
    for way in ("command", "function"):
        out = folder / way
        out.mkdir()
        stages = {
            "matte": (folder / "video", out / "input", shared),
            "generate": (out / "input", out / "views", shared | {"rig": true_rig}),
            "fit": (out / "views", out / "actor", shared),
            "render": (out / "actor", out / "frames", {"rig": out / "input", "device": shared["device"]}),
            "export": (out / "actor", out / "ply", {"format": "ply"}),
        }
        results[way] = {stage: run(way, stage, *job) for stage, job in stages.items()}
        scores[way] = qualities(out, folder / "truth", true_rig)
    for stage in stages:
        command, memory = results["command"][stage]
        function, other = results["function"][stage]
        score = " / ".join(dict.fromkeys(scores[way][stage] for way in scores))  # once, if the two ways agree
        yield f"| {stage} | {command:.1f} s | {function:.1f} s | {max(memory, other):.2f} GB | {score} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path, help="a new folder")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--quality", default="standard")
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    args.out.mkdir(parents=True)
    shared = {"quality": args.quality, "device": args.device}
    report = args.out / "report.md"
    list(run_case(args.out / "warm-up", 2, 240, "ring8", shared | {"quality": "draft"}))  # downloads and compiles
    with report.open("w", buffering=1) as file:
        for case in args.cases:
            frames, height, rig = CASES[case]
            head = f"| {frames} frames, {height}p, {rig} | Command | Function | Peak memory | Quality |\n{'|---' * 5}|"
            print(head, *run_case(args.out / case, frames, height, rig, shared), "", sep="\n", file=file)
    print(report.read_text())


if __name__ == "__main__":
    main()
