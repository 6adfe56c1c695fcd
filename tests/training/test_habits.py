"""What a fastai user does with a learner, on every preset and both tasks."""

from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from fastai.callback.core import Callback
from learners import MODELS, learner, scores_of
from torch import nn

from detkit.all import Detector, DetkitError, detection_dls, detection_learner, export_onnx
from detkit.box_ops import BOX, OBJECT, SCORE, STATE, candidates, cell_corners, detections, take
from detkit.heads import Head, LargestHead
from detkit.models.dense import DenseHead
from detkit.models.network import checksum, parameter_groups


def changed_by(learn, train):
    """Which parameter groups training changes, and whether it changes anything in the backbone."""
    groups = parameter_groups(learn.network)
    before = [[weight.clone() for weight in group] for group in groups], checksum(learn.network.body.state_dict())
    train()
    moved = [not all(map(torch.equal, group, old)) for group, old in zip(groups, before[0])]
    return moved, checksum(learn.network.body.state_dict()) != before[1]


@pytest.mark.parametrize(("task", "model"), MODELS)
def test_freezing_does_what_it_says(data, task, model):
    learn = learner(data, task, model, size=64)
    learn.unfreeze()
    assert changed_by(learn, lambda: learn.fit(1)) == ([True, True, True], True)
    rates = [group["lr"] for group in learn.opt.hypers]
    assert rates[0] < rates[1] <= rates[2] / 10
    learn.freeze()
    assert changed_by(learn, lambda: learn.fit(1, wd=0.1)) == ([False, False, True], False)
    learn.freeze_to(-2)
    assert changed_by(learn, lambda: learn.fit(1, slice(1e-5, 1e-3))) == ([False, True, True], True)
    assert [group["lr"] for group in learn.opt.hypers] == pytest.approx([1e-5, 1e-4, 1e-3])


def test_a_transformer_has_four_groups_and_its_head(data):
    learn = learner(data, model="accurate", size=64, backbone="test_vit")
    learn.freeze_to(-3)
    assert changed_by(learn, lambda: learn.fit(1)) == ([False, False, True, True, True], True)


def test_fine_tune_gives_the_head_the_commands_schedule_and_then_trains_everything(data):
    learn, steps = learner(data, model="accurate", size=64), []

    class Count(Callback):
        def after_step(self):
            steps.append(next(self.model.body.parameters()).requires_grad)

    learn.fine_tune(2, cbs=Count())
    assert steps == [False] * learn.preset.default_epochs(8) + [True] * 2 and len(learn.dls.train) == 1


def test_fine_tune_without_a_warm_up_starts_at_its_full_rate(data):
    learn = learner(data, size=64, bs=2)
    learn.fine_tune(1, freeze_epochs=0, pct_start=0)
    assert learn.recorder.lrs[0] == pytest.approx(learn.tuning_rate(1))


@pytest.mark.parametrize(("task", "model"), MODELS)
def test_plain_functions_serve_as_loss_metric_and_splitter(data, task, model):
    losses = []

    def my_loss(raw, targets):
        losses.append(2 * theirs(raw, targets))
        return losses[-1]

    def objects(preds, targets):
        assert preds.shape[-1] == (6 if task == "detect" else 4 + len(data.classes))
        return (targets[..., STATE] == OBJECT).sum() / len(targets)

    def in_two(network):
        return [list(network.body.parameters()), list(network.head.parameters())]

    learn = learner(data, task, model, size=64, bs=3, loss_func=my_loss, metrics=objects, splitter=in_two)
    theirs = learn.model.head.make_loss()
    learn.fine_tune(1, freeze_epochs=1)
    wanted = len(data.valid.objects) / 5 if task == "detect" else 1
    assert len(losses) == 8 and len(learn.opt.hypers) == 2 and scores_of(learn)["objects"] == pytest.approx(wanted)
    assert learn.get_preds(with_loss=True)[2].shape == (5,) and learn.loss_func is my_loss


@pytest.mark.parametrize(("task", "model"), MODELS)
def test_summary_tta_and_a_test_loader(data, task, model):
    learn = learner(data, task, model, size=64)
    assert "Total trainable params" in learn.summary() and "Conv2d" in learn.summary()
    test = learn.dls.test_dl(data.valid[0].path.parent)
    preds, joined = learn.get_preds(dl=test)[0], learn.tta(dl=test)[0]
    assert len(joined) == 5 and joined.shape[-1] == preds.shape[-1] and joined.isfinite().all()
    found, wanted = test.in_original_pixels(preds)[0], learn.predict(data.valid[0].path, threshold=0)
    assert found.scores[0] == pytest.approx(wanted.scores[0], abs=0.01)
    assert np.abs(found.boxes - wanted.boxes[0]).max(1).min() < 1


def test_tta_finds_what_a_trained_model_knows(data, model):
    learn = detection_learner(detection_dls(data, augment=False), model)
    plain, joined = learn.get_preds(0)[0], learn.tta(0, n=1)[0]
    for rows, others in zip(plain, joined):
        assert 0 < (others[:, BOX] - rows[0, BOX]).abs().amax(1).min() < 6 and others[0, SCORE] > 0.3


class Pooling(LargestHead):
    def __init__(self, body, size_wh, class_count, hidden=8):
        super().__init__(size_wh, class_count)
        self.layers = nn.Sequential(nn.Linear(body.channels[-1], hidden), nn.ReLU(), nn.Linear(hidden, 4 + class_count))

    def forward(self, images, maps):
        return self.layers(maps[-1].mean((2, 3)))


class Squares(Head):
    """A score for a fixed square at each cell."""

    def __init__(self, body, size_wh, class_count):
        super().__init__(size_wh, class_count)
        self.out, stride = nn.Conv2d(body.channels[-1], class_count, 1), body.strides[-1]
        corners = cell_corners(size_wh[0] // stride, size_wh[1] // stride) * stride
        self.register_buffer("squares", torch.cat([corners, corners + stride], 1))

    def forward(self, images, maps):
        return self.out(maps[-1]).flatten(2).transpose(1, 2)

    def decode(self, raw):
        scores, places, classes = candidates(raw.sigmoid())
        return detections(take(self.squares.expand(raw.shape[0], -1, -1), places), scores, classes)


class Narrow(DenseHead):
    def __init__(self, body, size_wh, class_count, depth):
        super().__init__(body, size_wh, class_count, width=8, depth=depth, fine=8, looks=1)


@pytest.mark.parametrize(
    ("task", "model", "head", "options"),
    [
        ("largest", "classic", partial(Pooling, hidden=5), {}),
        ("detect", "ssmd", Squares, {"loss_func": lambda raw, targets: F.softplus(-raw).mean()}),
        ("detect", "accurate", Narrow, {}),
    ],
)
def test_a_head_of_ones_own_trains_saves_loads_and_exports(data, task, model, head, options, refused):
    learn, photo = learner(data, task, model, size=64, head=head, **options), data.valid[0].path
    learn.fine_tune(1, freeze_epochs=1)
    Detector.from_learner(learn).save("model")
    loaded, wanted = Detector.load("model", head=head), learn.predict(photo, threshold=0)
    assert type(loaded.network.head) is getattr(head, "func", head)
    assert np.allclose(loaded.predict(photo, threshold=0).boxes, wanted.boxes)
    assert "needs that class" in refused("predict", "model", photo)
    with pytest.raises(DetkitError, match="does not fit"):
        Detector.load("model", head=Pooling if task == "detect" else Squares)
    if head is not Narrow:  # the dense head's export has its own tests
        exported = Detector.load(export_onnx(loaded, "model.onnx"))
        assert np.allclose(exported.predict(photo, threshold=0).scores, wanted.scores, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"head": Squares}, "loss_func"),
        ({"head": Pooling}, "subclass of detkit.heads.Head"),
        ({"head": nn.Linear(2, 2)}, "a class, not an object"),
        ({"head": partial(Squares, colour="red")}, "must take"),
        ({"head": partial(Narrow, depth=nn.ReLU())}, "JSON"),
    ],
)
def test_a_head_that_cannot_work_is_refused_at_once(data, options, cause):
    with pytest.raises(DetkitError, match=cause):
        learner(data, size=64, **options)


@pytest.mark.parametrize(
    "edit",
    [
        lambda head: head.trunk.append(nn.Conv2d(96, 96, 1)),
        lambda head: head.trunk.append(nn.Tanh()),
        lambda head: setattr(head, "looks", 0),
    ],
)
def test_a_model_that_would_not_load_as_it_is_does_not_save(data, edit, tmp_path):
    learn = learner(data, model="accurate", size=64)
    edit(learn.model.head)
    with pytest.raises(DetkitError, match="^Not saved.*head="):
        Detector.from_learner(learn).save("model")
    assert not list(tmp_path.iterdir())


def test_the_table_follows_a_loss_that_is_set_later(data):
    learn = learner(data, size=64)
    assert "giou" in scores_of(learn)
    theirs, learn.loss_func = learn.loss_func, lambda raw, targets: theirs(raw, targets)
    assert list(scores_of(learn)) == ["valid_loss", "ap50", "ap"]


def test_importing_all_of_detkit_hides_nothing_of_fastais():
    import fastai.vision.all

    import detkit.all

    assert set(detkit.all.__all__) & set(dir(fastai.vision.all)) <= {"load_image"}
