"""The second stage, the plan that buys it with time, and teaching."""

import json
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from fastai.callback.core import Callback
from helpers import TINY
from learners import learner

from detkit.all import Detector, DetkitError, Mirror, Mosaic, detection_dls, largest_object_dls, train_model
from detkit.models.presets import PRESETS, ample_size
from detkit.training import time_plan, train
from detkit.training.building import Blueprint
from detkit.training.distilling import Distil, unexplained
from detkit.training.loaders import _partner_odds
from detkit.training.time_plan import Plan, Speed


class Watch(Callback):
    """Notes what made each training batch, and which layers trained."""

    order = 50  # before the next batch is chosen

    def __init__(self):
        self.seen = []

    def before_batch(self):
        if self.training:
            trains = [any(weight.requires_grad for weight in group) for group in self.opt.param_lists]
            self.seen.append((type(self.dl.augmentation.steps[0]).__name__, len(self.xb[0]), trains))


def test_the_second_stage_has_mosaics_then_whole_images_and_leaves_the_loaders_as_they_were(data):
    learn, watch = learner(data, model="accurate", bs=4), Watch()
    learn.fit_everything(5, frozen=1, cbs=watch)
    assert [name for name, _, _ in watch.seen] == ["Mosaic"] * 8 + ["ZoomAndShift"] * 2
    assert all(count == 4 and trains == [False, True, True] for _, count, trains in watch.seen)
    assert learn.dls.train.augmentation.is_default and learn.dls.train.bs == 4


def test_transforms_of_ones_own_are_never_replaced(data):
    learn, watch = learner(data, model="accurate", bs=4, batch_tfms=[Mirror(p=0.3)]), Watch()
    learn.fit_everything(1, cbs=watch)
    assert {name for name, _, _ in watch.seen} == {"Mirror"}


def test_mosaic_is_a_batch_transform_like_any_other(data):
    images, targets = detection_dls(data, size=96, bs=4, batch_tfms=[Mosaic()]).one_batch()
    assert len(images) == len(targets) == 4 and (targets[..., 5] != 0).sum() > 8
    with pytest.raises(DetkitError, match="several objects"):
        largest_object_dls(data, batch_tfms=[Mosaic()])


def test_images_of_a_rare_class_are_partners_more_often(data):
    counts = np.bincount(data.train.objects.ids)
    rarest = np.array([counts[sample.objects.ids].min() for sample in data.train])
    assert _partner_odds(data.train) == pytest.approx(rarest**-0.5 / (rarest**-0.5).sum())


@pytest.mark.parametrize("images", [30, 450, 5000])
@pytest.mark.parametrize("speed", [Speed(0.03, 0.03), Speed(0.2, 0.4)])
def test_more_minutes_never_mean_fewer_images_a_smaller_input_or_fewer_passes(data, monkeypatch, images, speed):
    task = detection_dls(data).task
    task = replace(task, train=task.train.take([i % 8 for i in range(images)]))
    network = Blueprint(task="detect", backbone=TINY, pretrained=False).network(task)
    monkeypatch.setattr(time_plan, "measure_speed", lambda network: speed)
    monkeypatch.setattr(time_plan, "grown_size", lambda *arguments, **options: 500)
    preset, longest = PRESETS["detect"]["accurate"], max(network.card.preprocessing.size_wh)
    plans = [time_plan.plan_time(task, network, preset, s, None, resize=True) for s in np.geomspace(20, 10**7, 40)]
    bought = np.array([(plan.train, plan.size or longest, plan.tuning_epochs, -plan.frozen * bool(plan.tuning_epochs) - 9 * (not plan.tuning_epochs)) for plan in plans])  # fmt: skip
    assert (np.diff(bought, axis=0) >= [0, -0.02 * longest, 0, 0]).all()
    assert not plans[0].tuning_epochs and (plans[-1].size, plans[-1].tuning_epochs, plans[-1].frozen) == (500, 10, 0)


def test_small_objects_get_a_larger_input_but_never_more_than_the_photos_have(data):
    def size(scale, shrink):
        records = [replace(record, known_wh=(160 * scale, 120 * scale)) for record in data.train.records]
        split = replace(data.train, records=records, objects=data.train.objects.with_boxes(data.train.objects.boxes * scale / shrink))  # fmt: skip
        return ample_size(split, torch.device("cpu"), square=True)

    assert (size(10, 1), size(10, 40), size(3, 40)) == (336, 640, round(3 * (160 * 120) ** 0.5))


@pytest.mark.parametrize(("model", "photo_side", "side"), [("accurate", 2000, 448), ("accurate", 300, 300), ("classic", 2000, None)])  # fmt: skip
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_time_or_a_gpu_buys_the_largest_object_a_larger_square(data, monkeypatch, device, model, photo_side, side):
    task = largest_object_dls(data).task
    blueprint = Blueprint(task="largest", model=model, backbone=TINY, pretrained=False)
    network, records = blueprint.network(task), [replace(r, known_wh=(photo_side,) * 2) for r in task.train.records]
    task = replace(task, train=replace(task.train, records=records), device=torch.device(device))
    monkeypatch.setattr(time_plan, "measure_speed", lambda network: Speed(0.1, 0.1))
    end = time.monotonic() + 3600 if device == "cpu" else None
    assert train._plan(task, blueprint, network, train.Options(task="largest"), end).size == side


def test_a_timed_run_gives_the_rest_of_its_time_to_the_backbone_and_resumes_there(data, monkeypatch):
    clock, positions = [1000.0], []

    class Tick(Callback):
        def after_step(self):
            clock[0] += 3
            positions.append((self.pct_train, next(self.model.body.parameters()).requires_grad))
            if len(positions) == 14:
                raise KeyboardInterrupt

    for module in ("detkit.callbacks", "detkit.training.train"):
        monkeypatch.setattr(f"{module}.time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    monkeypatch.setattr(train, "plan_time", lambda *arguments: Plan(8, 5, 64, 1, 2, tuning_epochs=2, tuning_passes=4))
    options = {"backbone": "mobilenetv3_small_100.lamb_in1k", "size": 64, "minutes": 1, "resume": True, "cbs": [Tick()]}
    with pytest.raises(KeyboardInterrupt):
        train_model(data, "m", **options)
    assert [trains for _, trains in positions] == [False] * 2 + [True] * 12
    started = clock[0]
    train_model(data, "m", **options)
    assert positions[14] == (0.5, True) and positions[-1] == (1, True) and 24 <= clock[0] - started <= 36
    assert len(Path("m/history.csv").read_text().splitlines()) == 1 + 4


@pytest.mark.parametrize(("renamed", "first_stage"), [(False, False), (True, True)])
def test_going_on_by_the_clock_skips_the_first_stage_unless_a_class_is_new(data, monkeypatch, renamed, first_stage):
    trains = []

    class Note(Callback):
        def after_step(self):
            trains.append(any(weight.requires_grad for weight in self.model.body.parameters()))
            if len(trains) == 2:
                raise KeyboardInterrupt

    train_model(data, "first", backbone="mobilenetv3_small_100.lamb_in1k", size=64, epochs=1)
    monkeypatch.setattr(time_plan, "measure_speed", lambda network: Speed(0.1, 0.1))
    data = data.rename({data.classes[0]: "novel"}) if renamed else data
    with pytest.raises(KeyboardInterrupt):
        train_model(data, "next", model="first", size=128, minutes=60, cbs=[Note()])
    assert trains == [not first_stage] * 2 and json.loads(Path("next/run.json").read_text())["plan"]["tuning_epochs"]


@pytest.mark.parametrize("plan", [Plan(8, 5, None, 1), Plan(8, 5, None, 1, 0, tuning_epochs=2, tuning_passes=4)])
def test_going_on_by_the_clock_keeps_the_model_that_it_began_with_if_none_is_better(data, model, monkeypatch, plan):
    clock, positions = [1000.0], []

    class Spoil(Callback):
        def after_step(self):
            clock[0] += 5
            positions.append(self.pct_train)
            if len(positions) == 2:
                raise KeyboardInterrupt

        def before_validate(self):
            if len(positions) > 1:
                self.model.head.out.bias.data.fill_(-100)

    for module in ("detkit.callbacks", "detkit.training.train"):
        monkeypatch.setattr(f"{module}.time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    monkeypatch.setattr(train, "plan_time", lambda *arguments: plan)
    options = {"model": model, "minutes": 1, "resume": True, "cbs": [Spoil()]}
    with pytest.raises(KeyboardInterrupt):
        train_model(data, "m", **options)
    kept = train_model(data, "m", **options)
    assert kept["epoch"] == 1 and kept["ap"] > 0 and positions[2] == 0 and positions[-1] == 1
    torch.testing.assert_close(*(Detector.load(path).network.state_dict() for path in ("m", model)), rtol=0, atol=0)


@pytest.mark.parametrize(("bs", "shown"), [(8, 2), (3, 1)])
def test_on_a_cpu_the_teacher_looks_at_a_quarter_of_each_batch(data, model, bs, shown):
    teacher, learn, seen = Detector.load(model).network, learner(data, bs=bs), []
    teacher.register_forward_hook(lambda network, inputs, output: seen.append(len(inputs[0])))
    learn.fit(1, cbs=Distil(teacher))
    assert sum(seen) == shown * len(learn.dls.train)


def test_a_frozen_head_stops_when_it_has_seen_its_views_enough_however_long_it_is_given(data, monkeypatch):
    positions = []

    class Note(Callback):
        def after_step(self):
            positions.append(self.pct_train)

    monkeypatch.setattr(type(PRESETS["detect"]["accurate"]), "default_epochs", lambda preset, images: 10)
    photos = replace(data, splits={"train": data.train})  # too few to validate on, so there is no second stage
    train_model(photos, "m", backbone="mobilenetv3_small_100.lamb_in1k", size=64, views=1, minutes=600, cbs=[Note()])
    assert positions == pytest.approx(np.linspace(0, 1, 21), abs=1e-3)


@pytest.mark.parametrize(("device", "choices", "both"), [("cuda", {}, True), ("cuda", {"epochs": 5}, False), ("cpu", {}, False)])  # fmt: skip
def test_the_default_on_a_gpu_is_both_stages(data, device, choices, both):
    task = replace(detection_dls(data).task, device=torch.device(device))
    plan = train._plan(task, Blueprint(task="detect"), None, train.Options(**choices), None)
    assert bool(plan.tuning_epochs) == both and (plan.size is not None) == both


def test_any_linear_code_explains_a_teacher_and_weights_say_where():
    torch.manual_seed(0)
    ours = torch.randn(400, 6)
    theirs = torch.cat([ours[:200] @ torch.randn(6, 9) + 2, torch.randn(200, 9)])
    first_half = (torch.arange(400) < 200).float()
    assert unexplained(ours, theirs, first_half) < 1e-3 and unexplained(ours, theirs, 1 - first_half) > 0.9


def test_a_student_learns_a_teachers_answers_without_any_labels(data, model):
    teacher, learn = Detector.load(model).network, learner(data, size=128, bs=8, augment=False)
    learn.loss_func = lambda raw, targets: 0 * raw.logits.sum()
    images, _ = learn.dls.valid.new(learn.dls.train.dataset, bs=8).one_batch()
    learn.dls.train.repeats = 40
    learn.fit_one_cycle(1, 0.02, cbs=(distil := Distil(teacher)))
    theirs, ours = distil._lesson(images, learn.model.head.grid_wh).scores, learn.model(images).logits.sigmoid()
    assert torch.corrcoef(torch.stack([ours.flatten(), theirs.flatten()]))[0, 1] > 0.6


def test_one_option_trains_the_teacher_and_then_the_student(data, monkeypatch, capsys):
    monkeypatch.setitem(PRESETS["detect"], "accurate", replace(PRESETS["detect"]["accurate"], backbone="resnet18", epochs=2))  # fmt: skip

    def stop(*arguments, **options):
        raise KeyboardInterrupt

    options = {"model": "fast", "size": 64, "epochs": 1, "teacher": "accurate"}
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(train, "with_teaching", stop)
        train_model(data, "m", **options)
    train_model(data, "m", resume=True, **options)
    assert "has already finished" in (said := capsys.readouterr().err) and "comments on every batch" in said
    assert [Detector.load(path).card.architecture.model for path in ("m", "m/teacher")] == ["fast", "accurate"]
    assert json.loads(Path("m/run.json").read_text())["options"]["teacher"] == "accurate"
