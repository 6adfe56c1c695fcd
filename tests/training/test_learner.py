"""The fastai objects, and what they do when things go wrong."""

import csv
import os
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from fastai.callback.core import Callback
from fastai.callback.fp16 import MixedPrecision
from fastai.callback.progress import CSVLogger
from fastai.callback.tensorboard import TensorBoardCallback
from fastai.callback.tracker import EarlyStoppingCallback, SaveModelCallback
from helpers import TINY
from learners import MODELS, learner, scores_of
from matplotlib import pyplot

from detkit.all import (
    Detector,
    DetkitError,
    detection_dls,
    detection_learner,
    evaluate,
    largest_object_dls,
    largest_object_learner,
)
from detkit.models import devices
from detkit.models.network import checksum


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
    learn.dls.train.repeats = 400 if model == "classic" else 200
    for layer in learn.model.modules():  # dropout is there to prevent just this
        if isinstance(layer, torch.nn.Dropout):
            layer.p = 0
    learn.fit_one_cycle(1, 3e-3 if model == "ssmd" else 1e-2)
    scores = evaluate(Detector.from_learner(learn), few)
    assert scores["ap50" if task == "detect" else "hit_rate"] > 0.9


@pytest.mark.parametrize(("task", "model"), MODELS)
def test_fastai_methods_work_and_the_saved_model_agrees(data, task, model, precision):
    learn = learner(data, task, model, size=64, bs=3)
    learn.dls.show_batch()
    learn.fine_tune(1, freeze_epochs=1)
    learn.show_results()
    train_loss = learn.recorder.values[0][0]
    learn.validate()
    assert learn.plot_terms().axes[0].lines[0].get_ydata()[0] == train_loss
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


def test_fast_keeps_the_start_of_a_pretrained_backbone(data):
    learn = learner(data, size=64, backbone=None, pretrained=True)
    state = learn.network.body.net.state_dict()
    before = {name: value.clone() for name, value in state.items() if name.endswith(("conv.weight", "running_var"))}
    learn.fit_recipe(1)
    same = {name: torch.equal(state[name], value) for name, value in before.items()}
    assert same == {name: name.startswith(("conv_stem", "bn1", "blocks.0", "blocks.1")) for name in same}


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


def test_going_on_from_a_model_keeps_the_classes_that_stay(data, model):
    classes = ["zebra", *data.classes[:0:-1]]
    changed = replace(
        data, classes=classes, splits={name: split.renumbered(classes) for name, split in data.splits.items()}
    )
    network = detection_learner(detection_dls(changed), model).network.eval()
    old, new = Detector.load(model), Detector(network.card, network.detect)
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
    assert learn.opt.hypers[0]["mom"] == 0.9 and learn.preset.default_epochs(500) == 100


def gradients_in_pieces(data, most, error=torch.OutOfMemoryError("CUDA out of memory")):  # noqa: B008
    learn, seen = learner(data, "largest", "accurate", size=64, bs=8), []

    def allocate(module, inputs):
        if len(inputs[0]) > most:
            raise error

    class Record(Callback):
        def before_batch(self):
            self.model.eval()  # batch norm and dropout would differ between pieces
            self.learn.xb = (255 - self.xb[0],)  # every piece must get what a callback has done

        def before_step(self):
            seen.append(self.model.head.out.weight.grad.clone())

    learn.model.register_forward_pre_hook(allocate)
    learn.fit(1, cbs=Record())
    (gradient,) = seen
    return gradient, learn.recorder.values[0][0]


def test_out_of_memory_means_smaller_pieces_with_the_same_gradient(data, precision, capsys):
    (whole, loss), (pieces, loss_in_pieces) = gradients_in_pieces(data, 8), gradients_in_pieces(data, 3)
    # Each piece's gradient is rounded to the layer's type before they add up, and bfloat16 has 8 bits.
    rounding = torch.finfo(torch.bfloat16).eps if precision == "bf16" else 1e-5
    assert (whole - pieces).norm() < rounding * whole.norm() and loss == pytest.approx(loss_in_pieces, rel=rounding)
    assert "4 pieces" in capsys.readouterr().err


def test_apple_gpus_run_out_of_memory_in_their_own_words(data, capsys):
    gradients_in_pieces(data, 4, RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)"))
    assert "2 pieces" in capsys.readouterr().err
    with pytest.raises(DetkitError, match="even with one image"):
        gradients_in_pieces(data, 0)
    with pytest.raises(RuntimeError, match="shapes differ"):
        gradients_in_pieces(data, 4, RuntimeError("shapes differ"))


@pytest.mark.parametrize(("task", "model"), MODELS)
def test_to_bf16_gives_an_fp32_loss_close_to_the_plain_one(data, task, model, monkeypatch, capsys):
    learn = learner(data, task, model, size=64, augment=False)
    images, targets = learn.dls.valid.one_batch()
    plain = learn.loss_func(learn.model.eval()(images), targets)
    monkeypatch.setattr(devices, "has_bf16", lambda device: False)
    assert learn.to_bf16().to_fp16() is learn and capsys.readouterr().err.count("stays as it is") == 2
    monkeypatch.setattr(devices, "has_bf16", lambda device: True)
    mixed = learn.to_bf16().loss_func(learn.model(images), targets)
    assert mixed.dtype == torch.float32 and mixed != plain and mixed.item() == pytest.approx(plain.item(), rel=0.05)
    assert learn.to_fp32().loss_func(learn.model(images), targets) == plain


def test_a_gpu_without_bfloat16_gets_fp16(monkeypatch):
    monkeypatch.delenv("DETKIT_BF16")
    for has_it, wanted in [(False, torch.float16), (True, torch.bfloat16)]:
        monkeypatch.setattr(devices, "has_bf16", lambda device, has_it=has_it: has_it)
        assert devices.default_dtype(torch.nn.Linear(2, 2), torch.device("cuda")) == wanted


@pytest.mark.parametrize(("task", "model"), [("detect", "accurate"), ("largest", "accurate")])
def test_fp16_scales_the_loss_and_steps_with_the_true_gradient(data, task, model, monkeypatch):
    monkeypatch.setattr("detkit.training.learner.computes_in", lambda dtype, device: True)

    def step(cbs, scale=None):
        learn, seen = learner(data, task, model, size=64, bs=8, augment=False, cbs=cbs), {}

        class Record(Callback):
            order = 12  # between unscaling and clipping

            def before_train(self):
                if scale:
                    self.learn.scale_loss.scaler._init_scale = scale

            def before_backward(self):
                seen["factor"] = (self.loss_grad / self.loss).item()

            def before_step(self):
                seen["gradient"] = self.model.head.out.weight.grad.norm().item()

        learn.fit(1, cbs=Record())
        return learn, seen

    (_, plain), (_, half) = step([]), step([MixedPrecision()], scale=16.0)
    assert (plain["factor"], half["factor"]) == pytest.approx((1, 16))
    assert half["gradient"] != plain["gradient"] and half["gradient"] == pytest.approx(plain["gradient"], rel=0.05)
    learn, _ = step([MixedPrecision()], scale=2.0**40)
    assert learn.finite_steps.skipped == 1 and learn.scale_loss.scaler.get_scale() == 2.0**39


def test_going_on_at_a_larger_size(data, model):
    larger = Detector.from_learner(detection_learner(detection_dls(data, size=160), model))
    assert larger.card.preprocessing.size_wh == (160, 128) and evaluate(larger, data, "train")["ap50"] > 0.5
    Detector.from_learner(small := learner(data, model="accurate", size=64, backbone="test_vit")).save("vit")
    large = detection_learner(detection_dls(data, size=128), "vit")
    before, after = (each.model.body.net.model.pos_embed for each in (small, large))
    assert after.shape[1] == 1 + 8 * 6 and torch.equal(after[:, 0], before[:, 0])
    Detector.from_learner(learner(data, "largest", "classic", size=64)).save("classic")
    with pytest.raises(DetkitError, match="another size"):
        largest_object_learner(largest_object_dls(data, size=128), "classic/")
