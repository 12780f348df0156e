"""Score a diffusion checkpoint on people that it was not trained on.

    flex4d synth --out stills --subjects 16 --frames 1 --rig ring48 --size 128 --seed 900
    flex4d synth --out clips --subjects 8 --frames 42 --rig ring8 --size 128 --seed 901
    python benchmarks/tiny_quality.py stills clips
    python benchmarks/tiny_quality.py stills --noise-levels 0 0.5 0.9 1

The generator gets what `flex4d generate` gives it: the subject's place comes from the references alone. With
--noise-levels it instead compares starts from the proxy's views, which are made once for each person, at draft quality.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from PIL import Image

from flex4d.calibration.placement import locate_subject
from flex4d.cameras import convergence
from flex4d.evaluation import score_picture
from flex4d.generation.diffusion import DiffusionGenerator
from flex4d.generation.diffusion.proxy_views import PROXY_FOLDER
from flex4d.generation.diffusion.schedule import chunks
from flex4d.generation.protocol import Job
from flex4d.media.pictures import premultiplied
from flex4d.runtime.devices import pick_device
from flex4d.runtime.progress import silent
from flex4d.settings import DiffusionSettings
from flex4d.views import open_views
from flex4d.views.layouts import find_captures

METRICS = ("psnr", "ssim", "iou")


class Pictures(dict):
    """Takes the place of a ViewsWriter."""

    def __init__(self):
        self.notes = []

    def write(self, label, frame, picture):
        self[label, frame] = picture


def generated(truth, references, targets, proxy_folder=None, **settings):
    given = truth.select(references)
    centres, reach = locate_subject(given, convergence([cameras[0] for cameras in truth.cameras.values()]))
    made = Pictures()
    with TemporaryDirectory() as scratch:
        if proxy_folder:
            proxy_folder.mkdir(parents=True, exist_ok=True)
            Path(scratch, PROXY_FOLDER).symlink_to(proxy_folder.resolve())
        job = Job(
            references=given,
            targets=targets,
            centres=centres,
            reach=reach,
            scratch=Path(scratch),
            device=pick_device(),
            quality="draft",
        )
        DiffusionGenerator(DiffusionSettings(**settings)).generate(job, made, silent)
    return made


def scores(made, truth):
    """The mean of each of the metrics."""
    rows = [score_picture(picture, truth.picture(*key)) for key, picture in made.items()]
    return np.mean([[row[name] for name in METRICS] for row in rows if row], axis=0)


def quarters(truth):
    """The cameras nearest to level at azimuths 0, 180, 90 and 270."""
    return [
        max(truth.labels, key=lambda label: truth.camera(label, 0).forward @ direction)
        for direction in ((0, 1, 0), (0, -1, 0), (-1, 0, 0), (1, 0, 0))
    ]


def measure_stills(truth, settings):
    four = quarters(truth)
    targets = {label: cameras for label, cameras in truth.cameras.items() if label not in four}
    shuffled = dict(zip(np.random.default_rng(0).permutation(list(targets)), targets.values(), strict=True))
    return {
        "copy the reference": {(label, 0): truth.picture(four[0], 0) for label in targets},
        "1 reference": generated(truth, four[:1], targets, **settings),
        "2 references": generated(truth, four[:2], targets, **settings),
        "4 references": generated(truth, four, targets, **settings),
        "1 reference, wrong cameras": generated(truth, four[:1], shuffled, **settings),
    }, lambda: generated(truth, four[:1], targets, checkpoint=settings["checkpoint"], sampler="paper")


def measure_rollout(truth, settings):
    """The first and last chunks' scores. The last is also made as a clip of its own, as its poses may be harder."""
    reference = quarters(truth)[:1]
    spans = chunks(len(truth), 4, 1)
    targets = {label: cameras for label, cameras in truth.cameras.items() if label not in reference}
    made = generated(truth, reference, targets, chunk=4, **settings)
    end = truth.select(frames=spans[-1])
    alone = generated(end, reference, {label: end.cameras[label] for label in targets}, chunk=4, **settings)
    return {
        "rollout, first chunk": scores({key: p for key, p in made.items() if key[1] in spans[0]}, truth),
        "rollout, last chunk": scores({key: p for key, p in made.items() if key[1] in spans[-1]}, truth),
        "the last chunk's frames alone": scores(alone, end),
        "rollout, all frames": scores(made, truth),
    }


def measure_noise_levels(truth, settings, levels, proxy_folder):
    reference = quarters(truth)[:1]
    targets = {label: cameras for label, cameras in truth.cameras.items() if label not in reference}
    return {
        f"noise level {level:g}": generated(truth, reference, targets, proxy_folder, noise_level=level, **settings)
        for level in levels
    }


def sheet_rows(truth, results, count):
    """The reference, and `count` targets from the truth and from each of the results."""
    labels = sorted(label for label, _ in results[0])
    labels = labels[3 :: -(-len(labels) // count)]
    reference = truth.picture(quarters(truth)[0], 0)
    row = [reference, *(truth.picture(label, 0) for label in labels)]
    row += [made[label, 0] for made in results for label in labels]
    row = premultiplied(np.hstack([picture[:, len(picture) // 6 : -len(picture) // 6] for picture in row]))
    return row[..., :3] + (255 - row[..., 3:])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("stills", type=Path, help="subjects on a ring; the first frame of each is used")
    parser.add_argument("clips", type=Path, nargs="?", help="subjects with long clips")
    parser.add_argument("--checkpoint", default="tiny")
    parser.add_argument("--steps", type=int, help="for the fast sampler")
    parser.add_argument("--paper", type=int, default=4, help="how many subjects also get the slow paper sampler")
    parser.add_argument("--noise-levels", type=float, nargs="+", help="compare these, from one reference")
    parser.add_argument("--proxies", type=Path, help="keep the proxy's views here, for further runs on these people")
    parser.add_argument("--sheet", type=Path, help="write a picture of the results")
    args = parser.parse_args()
    settings = {"checkpoint": args.checkpoint, "steps": args.steps}
    table = defaultdict(list)
    sheet = []
    for index, folder in enumerate(find_captures(args.stills)):
        truth = open_views(folder).select(frames=[0])
        if args.noise_levels:
            with TemporaryDirectory() as temporary:
                proxy_folder = Path(args.proxies or temporary, folder.name)
                results = measure_noise_levels(truth, settings, args.noise_levels, proxy_folder)
            sheet.append(sheet_rows(truth, list(results.values()), 2))
        else:
            results, by_the_paper = measure_stills(truth, settings)
            if index < args.paper:
                results |= {"same people, fast sampler": results["1 reference"], "paper sampler": by_the_paper()}
            sheet.append(sheet_rows(truth, [results["1 reference"], results["4 references"]], 5))
        for name, made in results.items():
            table[name].append(scores(made, truth))
    for folder in find_captures(args.clips) if args.clips else ():
        for name, row in measure_rollout(open_views(folder), settings).items():
            table[name].append(row)
    print(f"{'':32}psnr   ssim   iou    people  {'with a higher psnr than the first' * bool(args.noise_levels)}")
    first = np.array(next(iter(table.values())))[:, 0]
    for name, rows in table.items():
        psnr, ssim, iou = np.mean(rows, axis=0)
        wins = np.count_nonzero(np.array(rows)[:, 0] > first) if args.noise_levels else ""
        print(f"{name:32}{psnr:<7.2f}{ssim:<7.3f}{iou:<7.3f}{len(rows):<8}{wins}")
    if args.sheet:
        Image.fromarray(np.vstack(sheet[:8])).save(args.sheet)
