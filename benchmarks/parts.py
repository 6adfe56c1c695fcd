"""What each part of `accurate` adds: python benchmarks/parts.py DATA [--size PX]

Each row adds a part to the one before. The head has six epochs on one view, and the last is scored.
"""

import argparse

from common import percents

from detkit.all import detection_dls, read_dataset
from detkit.memory import reuse_freed_memory
from detkit.models.presets import PRESETS
from detkit.training.building import Blueprint, make_learner

ROWS = {  # the head's options that are off, and whether it has the pretrained start
    "a random head": (["finer", "inside"], False),
    "the finer level": (["inside"], False),
    "the look inside": ([], False),
    "the pretrained start": ([], True),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("--size", type=int)
args = parser.parse_args()
reuse_freed_memory()
data, preset = read_dataset(args.data), PRESETS["detect"]["accurate"]
dls = detection_dls(data, size=args.size)
for name, (off, pretrained_head) in ROWS.items():
    options = preset.head_options | dict.fromkeys(off, False)
    blueprint = Blueprint(task="detect", pretrained_head=pretrained_head, parts={"head_options": options})
    learn = make_learner(dls, blueprint.network(dls.task), blueprint.preset, views=1)
    dls.train.repeats = 6  # as one epoch, so as to validate once
    with learn.no_bar(), learn.no_logging():
        learn.fit_recipe(1)
    print(f"{name}: {percents(learn.scorer.scores)}", flush=True)
