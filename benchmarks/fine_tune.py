"""`learn.fine_tune` beside `detkit train`, on the same photos. Both are scored by `detkit eval`."""

import argparse
import json
import time

from common import DETKIT, cold_start, measure, percents, train_and_score

from detkit.all import Detector, detection_dls, detection_learner, read_dataset, write_dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("--photos", type=int, default=10**9, help="train on only this many")
parser.add_argument("--epochs", type=int, default=1, help="of everything")
args = parser.parse_args()
with cold_start() as scratch:
    folder = write_dataset(read_dataset(args.data).sample(train=args.photos), scratch / "data", "coco")
    start = time.monotonic()
    learn = detection_learner(detection_dls(read_dataset(folder)))
    with learn.no_bar():
        learn.fine_tune(args.epochs)
    Detector.from_learner(learn).save(scratch / "tuned")
    seconds = time.monotonic() - start
    scores = json.loads(measure(*DETKIT, "eval", scratch / "tuned", folder, "--json").output)
    print(f"fine_tune({args.epochs}), from an empty cache: {seconds:.1f} s; {percents(scores)}", flush=True)
    print(f"detkit train: {percents(train_and_score(folder, scratch / 'command')[1])}")
