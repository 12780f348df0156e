"""Kill `lift` at random moments of its work, go on each time, and compare the actor with that of an unbroken run.

Other options go to `lift`. The kills are spread over one resumed run, by how many files it has written.
"""

import argparse
import os
import random
import subprocess
import sys
import time
from pathlib import Path

from measure import FLEX4D

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("video", type=Path)
parser.add_argument("out", type=Path, help="a new folder")
parser.add_argument("--kills", type=int, default=20)
args, options = parser.parse_known_args()


def start(name):
    command = [*FLEX4D, "lift", args.video, "--out", args.out / name, *options]
    return subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)


def count(folder):
    return sum(len(files) for _, _, files in os.walk(folder))


def stored(folder):
    paths = [path.relative_to(folder) for path in folder.rglob("*") if path.is_file()]
    return {path: (folder / path).read_bytes() for path in paths if not {".flex4d", "actor.json"} & set(path.parts)}


args.out.mkdir(parents=True)
rng = random.Random(0)
whole = start("whole")
history = []
while whole.poll() is None:  # the number of files at even steps of time, so that slow stages get more kills
    history.append(count(args.out / "whole"))
    time.sleep(0.05)
if whole.returncode:
    sys.exit("lift failed")
killed = 0
for moment in sorted(rng.sample(range(history.count(0), len(history)), args.kills)):
    process = start("resumed")
    files = history[moment]
    time.sleep(0.05 * history.count(0))
    while process.poll() is None and count(args.out / "resumed") < files:
        time.sleep(0.02)
    time.sleep(0.05 * (moment - history.index(files)))
    killed += process.poll() is None
    process.kill()
    process.wait()
same = start("resumed").wait() == 0 and stored(args.out / "resumed") == stored(args.out / "whole")
print(f"Killed {killed} times; every file is {'the same' if same else 'NOT the same'} as from an unbroken run.")
sys.exit(not same)
