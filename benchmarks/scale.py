"""Time for each image and peak memory with ten times the training images: python benchmarks/scale.py DATA"""

import csv
import sys
from dataclasses import replace

from common import DETKIT, cold_start, measure

from detkit.all import read_dataset, write_dataset
from detkit.samples import Split

data = read_dataset(sys.argv[1]).sample(valid=50)
for times in (1, 10):
    with cold_start() as scratch:
        train = sum([data.train] * times, Split.of([], data.classes))
        folder = write_dataset(replace(data, splits={"train": train, "valid": data.valid}), scratch / "data", "coco")
        for number, path in enumerate((folder / "images/train").iterdir()):
            with open(path, "ab") as file:
                file.write(number.to_bytes(4))  # so that the cache takes each copy for another image
        run = measure(
            *DETKIT, "train", folder, "--out", scratch / "m", "--model=fast", "--size=128", "--bs=32", "--epochs=1"
        )
        epoch = float(next(csv.DictReader((scratch / "m/history.csv").read_text().splitlines()))["seconds"])
        each = f"{1000 * run.seconds / len(train):.1f} ms in all, {1000 * epoch / len(train):.1f} ms in the epoch"
        print(f"{len(train):,} images: {run}; for each image {each}", flush=True)
