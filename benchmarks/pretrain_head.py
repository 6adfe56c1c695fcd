"""Train the head that `accurate` starts from: python benchmarks/pretrain_head.py pascal_2007 OUT.safetensors

It sees the train split only. Each third of the images has its own size, and batches of the three take turns.
"""

import argparse
from dataclasses import replace

import safetensors.torch
import torch

from detkit._support.files import unused
from detkit._support.messages import progress
from detkit.all import detection_dls, detection_learner, read_dataset
from detkit.memory import reuse_freed_memory
from detkit.models.head_start import without_classes

SIZES = (224, 322, 448)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data")
parser.add_argument("out", type=unused)
parser.add_argument("--epochs", type=int, default=12)
args = parser.parse_args()
reuse_freed_memory()

data, learners = read_dataset(args.data), []
for number, size in enumerate(SIZES):
    third = data.train.take(range(number, len(data.train), len(SIZES)))
    dls = detection_dls(replace(data, splits={"train": third, "valid": third.take([0])}), size=size)
    learners.append(detection_learner(dls, views=1, pretrained_head=False))
    learners[-1].prepare()

# A head's tables of cells depend on the size. Its weights do not, so all three heads can have the same ones.
head, preset = learners[0].model.head, learners[0].preset
for learn in learners[1:]:
    for name, layer in head.named_modules():
        if list(layer.parameters(recurse=False)):
            learn.model.head.set_submodule(name, layer)

kernels, others = [w for w in head.parameters() if w.ndim > 1], [w for w in head.parameters() if w.ndim == 1]
optimiser = torch.optim.AdamW([{"params": kernels, "weight_decay": preset.wd}, {"params": others, "weight_decay": 0}])
steps = args.epochs * len(learners) * min(len(learn.dls.train) for learn in learners)
schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, preset.lr, steps, pct_start=0.15, cycle_momentum=False)
for _ in progress(range(args.epochs), "Training"):
    for batches in zip(*(learn.dls.train for learn in learners)):
        for learn, (images, targets) in zip(learners, batches):
            with learn.feature_cache.serving():
                loss = learn.loss_func(learn.model.train()(images), targets)
            optimiser.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(head.parameters(), preset.clip)
            optimiser.step()
            schedule.step()

safetensors.torch.save_file(without_classes(head), args.out)
