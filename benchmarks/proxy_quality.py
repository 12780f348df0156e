"""Score the proxy generator on a matted multi-view capture: generate its rig from some cameras, and compare the rest.

python benchmarks/proxy_quality.py CAPTURE 01 01,25 01,13,25,37
"""

import argparse
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from flex4d import generate
from flex4d.evaluation import evaluate
from flex4d.views import open_views

parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
parser.add_argument("capture", type=Path)
parser.add_argument("references", nargs="+", help="each is one choice of cameras, as 01,25")
parser.add_argument("--quality", default="standard")
parser.add_argument("--every", type=int, default=6, help="score every so many frames")
arguments = parser.parse_args()

capture = open_views(arguments.capture)
for choice in arguments.references:
    labels = choice.split(",")
    with TemporaryDirectory() as folder:
        start = time.process_time()
        views = generate(capture.select(labels), Path(folder, "views"), rig=capture, quality=arguments.quality)
        seconds = (time.process_time() - start) / len(capture)
        truth = capture.select(frames=range(0, len(capture), arguments.every))
        scores = evaluate(views, truth, skip=labels, lpips="none").mean
    quality = f"iou {scores['iou']:.3f}, psnr {scores['psnr']:.2f}"
    print(f"{choice}: {views.origin.method}, {quality}, {seconds:.2f} CPU-s a frame")
