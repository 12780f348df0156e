"""Run the CUDA tests and every GPU benchmark. Nothing is downloaded. Exits with 1 if any part fails."""

import argparse
import subprocess
import sys
import time
from pathlib import Path

import inputs
import torch

from flex4d.runtime.hub import FEATURES, stored_model

HERE = Path(__file__).parent

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", type=Path, help="a new folder")
parser.add_argument("--capture", type=Path, help="a folder with the views folders rig and test; else a synthetic one")
args = parser.parse_args()
if not torch.cuda.is_available():
    sys.exit("PyTorch sees no GPU. Run `flex4d doctor`.")

args.out.mkdir(parents=True)
began = time.perf_counter()
capture = args.capture or inputs.capture(args.out / "capture")
parts = {
    "Tests": ["-m", "pytest", "-q", "-m", "cuda", HERE.parent / "tests"],  # which also compile the kernels
    "Fit": [HERE / "fit.py", capture, args.out / "fit"],
    "Fit on plain gsplat": [HERE / "plain_gsplat.py", capture, "--seconds", "60"],
    "Rasteriser": [HERE / "raster.py", "--device", "cuda"],
    "Playback": [HERE / "playback.py", args.out / "fit" / "actor"],
    "Diffusion": [HERE / "diffusion_speed.py"],
    "Low-rank fine-tuning": [HERE / "lora_gpu.py", capture / "rig", args.out / "lora"],
}
if stored_model(FEATURES):
    parts["Lift"] = [HERE / "lift.py", inputs.cut_outs(args.out / "person"), args.out / "lift"]
else:
    print(f"The lift is left out, as {FEATURES} is not on this machine.")
failed = []
for name, command in parts.items():
    print(f"\n{name} on {torch.cuda.get_device_name()}, {time.perf_counter() - began:.0f} s in", flush=True)
    if subprocess.run([sys.executable, *command]).returncode:
        failed.append(name)
print(f"\n{time.perf_counter() - began:.0f} s in all")
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
