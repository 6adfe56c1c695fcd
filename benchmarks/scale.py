"""Time for each image and peak memory with ten times the training images: python benchmarks/scale.py DATA"""

import csv
import sys

from common import DETKIT, cold_start, measure, multiplied

from detkit.dataset import read_dataset

data = read_dataset(sys.argv[1]).sample(valid=50)
for times in (1, 10):
    with cold_start() as scratch:
        folder, count = multiplied(data, scratch / "data", train=times, valid=1), times * len(data.train)
        run = measure(
            *DETKIT, "train", folder, "--out", scratch / "m", "--model=fast", "--size=128", "--bs=32", "--epochs=1"
        )
        epoch = float(next(csv.DictReader((scratch / "m/history.csv").read_text().splitlines()))["seconds"])
        each = f"{1000 * run.seconds / count:.1f} ms in all, {1000 * epoch / count:.1f} ms in the epoch"
        print(f"{count:,} images: {run}; for each image {each}", flush=True)
