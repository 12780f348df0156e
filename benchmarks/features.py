"""Time each use of a lifted actor, through the command line and the Python API, as a Markdown table."""

import argparse
import shutil
from pathlib import Path

from measure import run

import flex4d

FORMATS = "bvh", "glb", "web", "ply", "splat", "compressed-ply", "spz", "sog"

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("actor", type=Path)
parser.add_argument("out", type=Path, help="a new folder")
args = parser.parse_args()

args.out.mkdir(parents=True)
jobs = {f"export --format {name}": ("export", {"format": name}) for name in FORMATS}
jobs["animate"] = "animate", {"motion": args.actor}
print(f"| {len(flex4d.Actor(args.actor).times)} frames | Command | Function | Peak memory |\n{'|---' * 4}|")
for name, (stage, options) in jobs.items():
    results = []
    for way in ("command", "function"):
        results.append(run(way, stage, args.actor, args.out / "result", options))
        shutil.rmtree(args.out / "result")
    (command, function), memories = zip(*results, strict=True)
    print(f"| `{name}` | {command:.1f} s | {function:.1f} s | {max(memories):.2f} GB |", flush=True)
