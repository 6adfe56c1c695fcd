"""Ways to spend the second stage: python benchmarks/second_stage.py DATA [--size PX] [--passes N]

Each starts from the same head, which has had six epochs on one view. The backbone's first half stays frozen.
Growing makes the same number of passes at 0.7 of the size, where one costs half, and half as many at the full size.
"""

import argparse
import time
from dataclasses import replace

from common import cold_start, percents

from detkit.all import Detector, detection_dls, detection_learner, read_dataset
from detkit.memory import reuse_freed_memory

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("--size", type=int, default=280)
parser.add_argument("--passes", type=int, default=4)
args = parser.parse_args()
reuse_freed_memory()
data = read_dataset(args.data)


def tuned(start, size, passes, mosaic=True):
    learn = detection_learner(detection_dls(data, size=size, bs=4), start)
    learn.preset, learn.dls.train.repeats = replace(learn.preset, mosaic=mosaic), passes  # one epoch validates once
    with learn.no_bar(), learn.no_logging():
        learn.fit_everything(1, learn.tuning_rate(passes), frozen=2)
    return learn


def grown(start, scratch):
    Detector.from_learner(tuned(start, round(0.7 * args.size), args.passes)).save(scratch / "small")
    return tuned(scratch / "small", args.size, args.passes // 2)


with cold_start() as scratch:
    learn, head = detection_learner(detection_dls(data, size=args.size), views=1), scratch / "head"
    learn.dls.train.repeats = 6
    with learn.no_bar(), learn.no_logging():
        learn.fit_recipe(1)
    Detector.from_learner(learn).save(head)
    print(f"the head: {percents(learn.scorer.scores)}", flush=True)
    ways = {
        "whole images": lambda: tuned(head, args.size, args.passes, mosaic=False),
        "mosaics": lambda: tuned(head, args.size, args.passes),
        "mosaics, growing": lambda: grown(head, scratch),
    }
    for name, way in ways.items():
        start = time.monotonic()
        print(f"{name}: {percents(way().scorer.scores)}; {time.monotonic() - start:.0f} s", flush=True)
