"""Lift a capture from one of its cameras, and score the finished actor on cameras that it never saw.

    python benchmarks/one_camera.py CAPTURE [--reference 01]

CAPTURE holds two views folders, `rig` and `test`.
"""

import argparse
import tempfile
from pathlib import Path

import flex4d

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("capture", type=Path)
parser.add_argument("--reference", help="by default the first camera")
arguments = parser.parse_args()

rig, test = (flex4d.open_views(arguments.capture / name) for name in ("rig", "test"))
with tempfile.TemporaryDirectory() as out:
    actor = flex4d.lift(rig.select([arguments.reference or rig.labels[0]]), Path(out, "actor"), rig=rig)
    flex4d.render(actor, Path(out, "views"), rig=test)
    scores = flex4d.evaluate(Path(out, "views"), test, lpips="none").mean
print(f"IoU {scores['iou']:.3f}, PSNR {scores['psnr']:.1f}")
