"""Tiny learners, shared by the tests of training."""

from helpers import TINY

from detkit.all import detection_dls, detection_learner, largest_object_dls, largest_object_learner

MODELS = [
    ("detect", "accurate"),
    ("detect", "fast"),
    ("detect", "ssmd"),
    ("largest", "accurate"),
    ("largest", "classic"),
]
MAKE_DLS = {"detect": detection_dls, "largest": largest_object_dls}
MAKE_LEARNER = {"detect": detection_learner, "largest": largest_object_learner}


def learner(data, task="detect", model="fast", size=96, bs=None, **options):
    transforms = {name: options.pop(name) for name in ("augment", "item_tfms", "batch_tfms") if name in options}
    dls = MAKE_DLS[task](data, size=size, bs=bs, **transforms)
    return MAKE_LEARNER[task](dls, model, **{"backbone": TINY, "pretrained": False} | options)


def scores_of(learn):
    values = learn.validate()
    return dict(zip(learn.recorder.metric_names[2:], values))
