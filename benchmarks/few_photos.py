"""What the pretrained head adds on 20 photos: python benchmarks/few_photos.py DATA...

Each score is that of the last epoch of the default schedule, on the whole validation split.
"""

import argparse
from pathlib import Path

from common import percents

from detkit.all import detection_dls, detection_learner, read_dataset

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="+", type=Path)
parser.add_argument("--photos", type=int, default=20)
args = parser.parse_args()
for folder in args.data:
    dls = detection_dls(read_dataset(folder).sample(train=args.photos))
    for pretrained_head in (False, True):
        learn = detection_learner(dls, pretrained_head=pretrained_head)
        dls.train.repeats = learn.preset.default_epochs(args.photos)  # as one epoch, so as to validate once
        with learn.no_bar(), learn.no_logging():
            learn.fit_recipe(1)
        print(f"{folder.name}, {pretrained_head=}: {percents(learn.scorer.scores)}", flush=True)
