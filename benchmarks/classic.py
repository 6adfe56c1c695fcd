"""The classic largest-object recipe in plain fastai and in detkit, side by side.

Each runs its frozen epoch and `--epochs` more. The time for 20 on all the images is projected, unless that was run.
"""

import argparse
import time
from typing import Any

import timm
import torch
import torch.nn.functional as F
from common import cold_start
from fastai.callback.core import Callback
from fastai.vision import all as fastai
from torch import Tensor, nn

from detkit.all import largest_object_dls, largest_object_learner, largest_objects, read_dataset
from detkit.boxes import squish
from detkit.data.samples import Dataset


def plain_learner(data: Dataset) -> fastai.Learner:
    """The recipe with fastai's own loaders and defaults. detkit only reads the labels."""
    train, valid = largest_objects(data.train), largest_objects(data.valid)
    block = fastai.DataBlock(
        (fastai.ImageBlock, fastai.RegressionBlock, fastai.CategoryBlock(vocab=data.classes)),
        n_inp=1,
        getters=[
            lambda s: s.path,
            lambda s: squish(s.objects.boxes[0], s.size_wh, (224, 224)),
            lambda s: s.objects.labels[0],
        ],
        splitter=fastai.IndexSplitter(range(len(train), len(train) + len(valid))),
        item_tfms=fastai.Resize(224, method="squish"),
        batch_tfms=fastai.Normalize.from_stats(*fastai.imagenet_stats),
    )
    body = nn.Sequential(*list(timm.create_model("resnet34.tv_in1k", pretrained=True).children())[:-2])
    head = nn.Sequential(
        nn.Flatten(),
        nn.ReLU(),
        nn.Dropout(0.5),
        nn.Linear(25_088, 256),
        nn.ReLU(),
        nn.BatchNorm1d(256),
        nn.Dropout(0.5),
        nn.Linear(256, 4 + len(data.classes)),
    )
    fastai.apply_init(head)

    def l1(raw: Tensor, boxes: Tensor, ids: Tensor) -> Tensor:
        return F.l1_loss(raw[:, :4].sigmoid() * 224, boxes)

    def accuracy(raw: Tensor, boxes: Tensor, ids: Tensor) -> Tensor:
        return (raw[:, 4:].argmax(1) == ids).float().mean()

    return fastai.Learner(
        block.dataloaders([*train, *valid], bs=128),
        nn.Sequential(body, head),
        lambda raw, boxes, ids: l1(raw, boxes, ids) + 20 * F.cross_entropy(raw[:, 4:], ids),
        splitter=lambda model: [fastai.params(part) for part in (body[:6], body[6:], head)],
        metrics=[l1, accuracy],
    )


def report(name: str, learn: Any, epochs: int, share: float) -> None:
    """`share` is the part of the dataset that `learn` has."""
    ends = [time.monotonic() / share]

    class Clock(Callback):
        def after_epoch(self) -> None:
            ends.append(time.monotonic() / share)

    with learn.no_bar(), learn.no_logging():
        learn.fine_tune(epochs, base_lr=0.01, cbs=Clock())
    row, each = dict(zip(learn.recorder.metric_names[1:], learn.recorder.values[-1])), (ends[-1] - ends[1]) / epochs
    total = f"{(ends[1] - ends[0] + 20 * each) / 60:.1f} min for 1 + 20" + " (projected)" * ((epochs, share) != (20, 1))
    print(
        f"{name}: {each:.1f} s an epoch, {total}; accuracy {100 * row['accuracy']:.1f}, L1 {row['l1']:.1f}", flush=True
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--epochs", type=int, default=20, help="for detkit")
    parser.add_argument("--plain-epochs", type=int, default=1)
    parser.add_argument("--images", type=int, default=10**9, help="use only this many of each split")
    args = parser.parse_args()
    whole = read_dataset(args.data)
    data = whole.sample(train=args.images, valid=args.images)
    share = len(data.train) / len(whole.train)
    torch.manual_seed(0)
    report("plain fastai", plain_learner(data), args.plain_epochs, share)
    with cold_start():
        report("detkit classic", largest_object_learner(largest_object_dls(data), "classic"), args.epochs, share)
