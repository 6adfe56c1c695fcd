"""The fastai objects, and what they do when things go wrong."""

import csv
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from fastai.callback.core import Callback
from fastai.callback.progress import CSVLogger
from fastai.callback.tensorboard import TensorBoardCallback
from fastai.callback.tracker import EarlyStoppingCallback, SaveModelCallback
from helpers import TINY, picture, snapshot
from matplotlib import pyplot

from detkit._support.cache import cache_usage
from detkit.all import (
    Detector,
    DetkitError,
    detection_dls,
    detection_learner,
    evaluate,
    largest_object_dls,
    largest_object_learner,
    read_dataset,
)
from detkit.models import devices
from detkit.models.int8 import uses_int8
from detkit.models.network import checksum
from detkit.training import pixels as feed

MODELS = [
    ("detect", "accurate"),
    ("detect", "fast"),
    ("detect", "ssmd"),
    ("largest", "accurate"),
    ("largest", "classic"),
]


def learner(data, task="detect", model="fast", size=96, bs=None, augment=None, **options):
    make_dls, make = (
        (detection_dls, detection_learner) if task == "detect" else (largest_object_dls, largest_object_learner)
    )
    return make(
        make_dls(data, size=size, bs=bs, augment=augment), model, **{"backbone": TINY, "pretrained": False} | options
    )


def scores_of(learn):
    values = learn.validate()
    return dict(zip(learn.recorder.metric_names[2:], values))


@pytest.fixture
def fresh_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DETKIT_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def decoded(monkeypatch):
    """The paths that feeds have decoded."""
    paths, load = [], feed.load_squished
    monkeypatch.setattr(feed, "load_squished", lambda path, size: paths.append(path) or load(path, size))
    return paths


@pytest.mark.parametrize(("task", "model"), MODELS)
def test_each_model_overfits_a_few_images(data, task, model):
    few = replace(data, splits={"train": data.train.take(range(4)), "valid": data.train.take(range(4))})
    learn = learner(
        few,
        task,
        model,
        augment=False,
        backbone=TINY if model in ("fast", "classic") else "resnet18",
        pretrained=model not in ("fast", "classic"),
    )
    learn.dls.train.repeats = 200
    for layer in learn.model.modules():  # dropout is there to prevent just this
        if isinstance(layer, torch.nn.Dropout):
            layer.p = 0
    learn.fit_one_cycle(1, 3e-3 if model == "ssmd" else 1e-2)
    scores = evaluate(Detector.from_learner(learn), few)
    assert scores["ap50" if task == "detect" else "hit_rate"] > 0.9


@pytest.mark.parametrize(("task", "model"), MODELS)
def test_fastai_methods_work_and_the_saved_model_agrees(data, task, model):
    learn = learner(data, task, model, size=64, bs=3)
    learn.dls.show_batch()
    learn.fine_tune(1)
    learn.show_results()
    assert len(learn.plot_terms().axes) >= 7 and len(pyplot.get_fignums()) == 2
    pyplot.close("all")
    preds, targets, losses = learn.get_preds(with_loss=True)
    assert len(preds) == len(targets) == len(losses) == 5 and preds.shape[-1] == (6 if task == "detect" else 10)
    assert len(learn.get_preds(dl=learn.dls.test_dl([data.valid[0].path]))[0]) == 1
    Detector.from_learner(learn).save("model")
    ours, loaded = (
        learn.predict(data.valid[0].path, threshold=0),
        Detector.load("model").predict(data.valid[0].path, threshold=0),
    )
    assert len(ours) and ours.labels == loaded.labels and np.allclose(ours.boxes, loaded.boxes, atol=1e-3)


@pytest.mark.parametrize("task", ["detect", "largest"])
def test_lr_find_leaves_the_weights_alone(data, task):
    learn = learner(data, task, "accurate", size=64)
    before = checksum(learn.network.state_dict())
    assert learn.lr_find(num_it=25, show_plot=False).valley > 0 and checksum(learn.network.state_dict()) == before


def test_largest_metrics_are_right_with_uneven_batches(data):
    learn = learner(data, "largest", "accurate", size=224, bs=2)
    table, (preds, targets) = scores_of(learn), learn.get_preds()
    assert table["l1"] == pytest.approx((preds[:, :4] - targets[:, 0, :4]).abs().mean().item())
    assert table["cross_entropy"] == pytest.approx(-preds[range(5), 4 + targets[:, 0, 4].long()].log().mean().item())
    assert table["valid_loss"] == pytest.approx(table["l1"] + 20 * table["cross_entropy"])
    scores = evaluate(Detector.from_learner(learn), data)
    assert {name: table[name] for name in scores} == pytest.approx(scores, abs=0.01)


@pytest.mark.parametrize(("model", "views"), [("fast", None), ("accurate", 1), ("accurate", 4)])
def test_batches_keep_boxes_on_their_objects_and_augmentation_can_be_off(model, views):
    image = picture(0, (96, 96)).point(lambda _: 114)
    image.paste((0, 0, 0), (30, 36, 50, 60))
    image.save("a.png")
    data = read_dataset([{"image": "a.png", "label": "x", "box": [30, 36, 50, 60]}])
    for augment in (True, False):
        loader, seen = learner(data, model=model, views=views, augment=augment).dls.train, set()
        for _ in range(6):
            images, *_, targets = loader.one_batch()
            dark = (images[0, ..., 1] < 55).nonzero().flip(1)
            assert torch.allclose(targets[0, 0, :4], torch.cat([dark.amin(0), dark.amax(0) + 1]).float(), atol=2)
            seen.add(tuple(targets[0, 0].tolist()))
        assert (len(seen) > 1) == augment


def test_fast_keeps_the_start_of_a_pretrained_backbone(data):
    learn = learner(data, size=64, backbone=None, pretrained=True)
    state = learn.network.body.net.state_dict()
    before = {name: value.clone() for name, value in state.items() if name.endswith(("conv.weight", "running_var"))}
    learn.fine_tune(1)
    same = {name: torch.equal(state[name], value) for name, value in before.items()}
    assert same == {name: name.startswith(("conv_stem", "bn1", "blocks.0", "blocks.1")) for name in same}


@pytest.mark.skipif(not uses_int8("vit_small_patch14_dinov2", torch.device("cpu")), reason="needs an x86 processor")
def test_only_training_features_are_in_8_bits_and_they_stay_close(data, monkeypatch):
    monkeypatch.setenv("DETKIT_BF16", "0")
    learn = learner(data, model="accurate", size=140, augment=False, backbone=None, pretrained=True)
    errors = []
    for loader in learn.dls.loaders:
        images, *_, cached, _ = next(loader.dataset.batches(range(3), 3, loader.device, None))
        exact = learn.network.features(images)[-1]
        errors.append(((cached - exact).norm() / exact.norm()).item())
    assert 0.01 < errors[0] < 0.25 and errors[1] < 0.001
    monkeypatch.setenv("DETKIT_INT8", "0")
    assert Detector.from_learner(learn).network.precision(rough=True) == "fp32"


def test_fastai_callbacks_work_unchanged(data):
    learn = learner(data, size=64)
    stop = EarlyStoppingCallback("ap", min_delta=1, patience=1)
    learn.fit(5, cbs=[stop, SaveModelCallback("ap"), CSVLogger(), TensorBoardCallback("board", log_preds=False)])
    rows = list(csv.DictReader(Path("history.csv").read_text().splitlines()))
    assert len(rows) == 2 and {"focal", "giou", "ap50", "ap"} <= rows[0].keys() and os.listdir("board")


def test_one_image_an_empty_batch_and_a_class_absent_from_validation_all_train(data):
    bare = data.train.keep_objects(data.train.owners == 0)
    for task, model, train in [
        ("largest", "classic", data.train.take([0])),
        ("detect", "fast", bare.take(range(5))),
        ("detect", "ssmd", bare),
    ]:
        learn = learner(
            replace(data, splits={"train": train, "valid": data.valid.take([0])}), task, model, size=64, bs=2
        )
        learn.fit(1)
        assert np.isfinite(learn.recorder.values[0]).all()


class Poison(Callback):
    def __init__(self, batches):
        self.batches = batches

    def before_batch(self):
        if self.training and self.train_iter in self.batches:
            self.learn.xb = (self.xb[0] * float("nan"),)


def test_a_loss_that_is_not_finite_changes_nothing(data):
    learn = learner(data, size=64, bs=2)
    learn.fit(1, cbs=Poison([1]))
    assert learn.finite_steps.skipped == 1 and np.isfinite(learn.recorder.values[0]).all()
    before = [weight.clone() for weight in learn.network.parameters()]
    with pytest.raises(DetkitError, match="^Training stopped: the focal.*not finite for 10 batches"):
        learn.fit(5, cbs=Poison(range(99)))
    assert all(map(torch.equal, before, learn.network.parameters()))
    assert all(value.isfinite().all() for value in learn.network.state_dict().values())


def test_out_of_memory_means_smaller_pieces_with_the_same_gradient(data, capsys):
    def gradients(most):
        learn, seen = learner(data, "largest", "accurate", size=64, bs=8), []

        def allocate(module, inputs):
            if len(inputs[0]) > most:
                raise torch.OutOfMemoryError

        class Record(Callback):
            def before_batch(self):
                self.model.eval()  # batch norm and dropout would differ between pieces

            def before_step(self):
                seen.append(self.model.head.out.weight.grad.clone())

        learn.model.register_forward_pre_hook(allocate)
        learn.fit(1, cbs=Record())
        return seen, learn.recorder.values[0][1]

    (whole, loss), (pieces, loss_in_pieces) = gradients(8), gradients(3)
    assert (
        len(pieces) == 1
        and torch.allclose(whole[0], pieces[0], atol=1e-4)
        and loss == pytest.approx(loss_in_pieces, rel=0.01)
    )
    assert "4 pieces" in capsys.readouterr().err
    with pytest.raises(DetkitError, match="even with one image"):
        gradients(0)


@pytest.mark.parametrize(("task", "model"), MODELS)
def test_bf16_gives_an_fp32_loss_close_to_the_plain_one(data, task, model, monkeypatch):
    learn = learner(data, task, model, size=64, augment=False)
    *inputs, targets = learn.dls.valid.one_batch()
    plain = learn.loss_func(learn.model.eval()(inputs[0]), targets)
    monkeypatch.setattr(devices, "has_bf16", lambda device: True)
    monkeypatch.delenv("DETKIT_BF16", raising=False)
    mixed = learn.loss_func(learn.model(inputs[0]), targets)
    assert mixed.dtype == torch.float32 and mixed.item() == pytest.approx(plain.item(), rel=0.05)


def test_images_are_decoded_once_and_the_cache_is_never_stale(scenes, fresh_cache, decoded):
    root = shutil.copytree(scenes, "data")
    before = snapshot(root)
    for _ in range(2):
        learner(read_dataset(root), model="accurate", size=64).fit(2)
    assert len(decoded) == 13 and snapshot(root) == before
    path = read_dataset(root).train[0].path
    status = path.stat()
    picture(1, (160, 120)).save(path)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    learn = learner(read_dataset(root), model="accurate", size=64)
    learn.prepare()
    assert decoded[13:] == [str(path)]
    dls = detection_dls(read_dataset(root), size=64, seed=1)  # other random weights in the backbone
    detection_learner(dls, backbone=TINY, pretrained=False).prepare()
    assert len(decoded) == 27


def test_past_its_budget_the_cache_streams_to_the_same_model(data, fresh_cache, monkeypatch, cli):
    def trained():
        learn = learner(data, model="accurate", size=64)
        learn.fit(2)
        return checksum(learn.network.state_dict())

    cached = trained()
    assert (
        cache_usage()["arrays"] > 100_000 and "0.00 GB" in cli("cache", "--clear")[1] and cache_usage()["arrays"] == 0
    )
    monkeypatch.setenv("DETKIT_MEMORY_GB", "0")
    monkeypatch.setenv("DETKIT_CACHE_GB", "0.0001")
    assert trained() == cached and 0 < cache_usage()["arrays"] <= 100_000


def test_an_image_that_goes_bad_in_mid_run_is_named(scenes, fresh_cache, monkeypatch):
    monkeypatch.setenv("DETKIT_MEMORY_GB", "0")
    monkeypatch.setenv("DETKIT_CACHE_GB", "0")
    data = read_dataset(shutil.copytree(scenes, "data"))
    learn = learner(data, size=64)
    learn.fit(1)
    data.train[3].path.write_text("gone bad")
    with pytest.raises(DetkitError, match=data.train[3].path.name):
        learn.fit(1)


def test_going_on_from_a_model_keeps_the_classes_that_stay(data, model):
    classes = ["zebra", *data.classes[:0:-1]]
    changed = replace(
        data, classes=classes, splits={name: split.renumbered(classes) for name, split in data.splits.items()}
    )
    old, new = Detector.load(model), Detector.from_learner(detection_learner(detection_dls(changed), model))
    before, after = (each.predict(data.train[0].path, threshold=0.3) for each in (old, new))
    before = before[before.ids != 0]
    assert (
        new.classes == classes
        and len(before)
        and after.labels == before.labels
        and np.allclose(after.boxes, before.boxes, atol=0.01)
    )


def test_kmeans_anchors_are_saved_with_the_model(data):
    learn = learner(data, model="ssmd", size=64, anchors="kmeans")
    Detector.from_learner(learn).save("model")
    assert torch.equal(Detector.load("model").network.head.anchors, learn.network.head.anchors)
    assert (learn.network.head.anchors[0] / 64 > 0.15).all()  # these scenes have nothing as small as the usual 0.06


def test_ssmd_follows_the_cyclical_schedule(data):
    learn = learner(data, model="ssmd", size=64)
    learn.dls.train.dataset.split = data.train.take([0, 1])
    learn.dls.train.n = learn.dls.train.bs = 2
    learn.fit_recipe(12)
    assert [learn.recorder.lrs[i] for i in (0, 5, 10, 11)] == pytest.approx([1e-5, 5.05e-4, 1e-3, 9.01e-4])
    assert learn.opt.hypers[0]["mom"] == 0.9 and learn.recipe.default_epochs(500) == 100
