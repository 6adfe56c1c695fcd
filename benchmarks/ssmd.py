"""What `fine_tune` gives lesson 5's detector: python benchmarks/ssmd.py DATA [--size PX]

The head has the first cycle of its schedule, 20 epochs on a frozen backbone. Each stage is scored at its end.
"""

import argparse
import time

from common import percents

from detkit.all import CyclicalLR, detection_dls, detection_learner, read_dataset
from detkit.memory import reuse_freed_memory

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("--size", type=int, default=416)
parser.add_argument("--epochs", type=int, default=3, help="of everything")
args = parser.parse_args()
reuse_freed_memory()
learn = detection_learner(detection_dls(read_dataset(args.data), size=args.size), "ssmd")

with learn.no_bar(), learn.no_logging():
    start, learn.dls.train.repeats = time.monotonic(), 20  # as one epoch, so as to validate once
    learn.fit(1, cbs=CyclicalLR(step=0.5))
    print(f"frozen: {time.monotonic() - start:.0f} s; {percents(learn.scorer.scores)}", flush=True)

    start, learn.dls.train.repeats = time.monotonic(), 1
    learn.fine_tune(args.epochs, freeze_epochs=0)
    print(f"then fine_tune({args.epochs}): {time.monotonic() - start:.0f} s; {percents(learn.scorer.scores)}")
