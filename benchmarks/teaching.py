"""The gain from a teacher when most training images lack labels. `fast` takes as many steps with it as without."""

import argparse
import shutil
from dataclasses import replace

from common import cold_start, percents, train_and_score

from detkit.dataset import read_dataset
from detkit.formats.convert import write_dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("--labelled", type=int, default=100, help="images that keep their labels")
parser.add_argument("--epochs", type=int, default=30, help="over all images")
parser.add_argument("--size", type=int, default=384)
args = parser.parse_args()
data = read_dataset(args.data)
with cold_start() as scratch:
    few = replace(data, splits={"train": data.train.sample(args.labelled), "valid": data.valid})
    folder = write_dataset(few, scratch / "data", "coco")
    (scratch / "photos").mkdir()
    for number, sample in enumerate(data.train):  # detkit leaves out those that the dataset has
        shutil.copy(sample.path, scratch / f"photos/{number}{sample.path.suffix}")
    teaching = ["--teacher", scratch / "teacher", "--unlabelled", scratch / "photos"]
    for name, options in {
        "teacher": ["--epochs", 20, "--views", 1],
        "alone": ["--model", "fast", "--epochs", round(args.epochs * len(data.train) / len(few.train))],
        "taught": ["--model", "fast", "--epochs", args.epochs, *teaching],
    }.items():
        trained, scores = train_and_score(folder, scratch / name, "--size", args.size, *options)
        print(f"{name}: {trained}; {percents(scores)}", flush=True)
