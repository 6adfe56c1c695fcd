"""The caches: they save work, and never change what the model gets."""

import os
import shutil

import pytest
import torch
from fastai.callback.core import Callback
from helpers import TINY, picture, snapshot
from learners import learner

from detkit._support.cache import cache_usage
from detkit.all import DetkitError, Mirror, default_augmentation, detection_dls, detection_learner, read_dataset
from detkit.models.int8 import uses_int8
from detkit.models.network import checksum
from detkit.training import pixels


@pytest.fixture
def decoded(monkeypatch):
    """The paths that loaders have decoded."""
    paths, load = [], pixels.load_squished
    monkeypatch.setattr(
        pixels, "load_squished", lambda path, size, **options: paths.append(path) or load(path, size, **options)
    )
    return paths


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
    (other := detection_learner(dls, backbone=TINY, pretrained=False)).prepare()
    assert len(decoded) == 14 and learn.feature_cache.weights != other.feature_cache.weights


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


def watch(learn):
    """Lists how far the maps that the head gets are from the backbone's, and counts the images that it runs on."""
    errors, computed, body = [], [], learn.network.body
    forward = body.forward
    body.forward = lambda images: computed.append(len(images)) or forward(images)

    def compare(head, inputs):
        with torch.no_grad():
            exact = forward(inputs[0])[-1]
            errors.append(((inputs[1][-1] - exact).norm() / exact.norm()).item())

    learn.network.head.register_forward_pre_hook(compare)
    return errors, computed


class Flip(Callback):
    def before_batch(self):
        images, targets = Mirror(p=1)(self.xb[0], self.yb[0])
        self.learn.xb, self.learn.yb = (images,), (targets,)


class ScribbleInPlace(Callback):
    def before_batch(self):
        self.xb[0][0, :20] = self.train_iter


class ChangeTheBackbone(Callback):
    def after_epoch(self):
        next(self.model.body.parameters()).data.mul_(-1)


class UnfreezeForAnEpoch(Callback):
    def before_epoch(self):
        self.learn.freeze_to(0 if self.epoch == 1 else -1)


@pytest.mark.parametrize("cbs", [[], [Flip], [ScribbleInPlace], [ChangeTheBackbone], [UnfreezeForAnEpoch]])
def test_the_head_always_gets_what_the_backbone_would_give(data, cbs):
    learn = learner(data, model="accurate", size=64, bs=4)
    errors, _ = watch(learn)
    learn.fit(3, 0.01, cbs=cbs)
    assert len(errors) == 12 and max(errors) < 0.001


def test_each_picture_that_comes_again_is_computed_once(data, fresh_cache):
    learn = learner(data, model="accurate", size=64, views=2)
    _, computed = watch(learn)
    learn.fit(4)
    assert sum(computed) == 2 * 8 + 5
    learn.fit(4, cbs=Flip())  # mirrored training images are known; the others are stored when seen again
    assert sum(computed) == 2 * 8 + 5 + 2 * 5


def test_other_transforms_run_afresh_except_in_the_first_stage_of_fine_tune(data, fresh_cache, capsys):
    def noise(images, targets):
        return images ^ torch.randint(8, images.shape, dtype=torch.uint8), targets

    learn = learner(data, model="accurate", size=64, batch_tfms=[*default_augmentation(), noise])
    errors, computed = watch(learn)
    learn.fit(3)
    assert sum(computed) == 3 * 8 + 5 and "right, but slow" in capsys.readouterr().err
    learn.fine_tune(0, freeze_epochs=8)
    assert sum(computed) == 3 * 8 + 5 + 4 * 8 and max(errors) < 0.001


def test_a_hook_on_the_backbone_sees_every_batch(data):
    learn, seen = learner(data, model="accurate", size=64), []
    learn.fit(1)
    learn.model.body.net.conv1.register_forward_hook(lambda layer, inputs, output: seen.append(len(output)))
    learn.fit(1)
    assert seen == [8, 5]


def test_computing_features_goes_on_when_memory_runs_out(data, fresh_cache, monkeypatch):
    def prepared(most):
        learn = learner(data, model="accurate", size=64, views=most + 1)

        def maps(backbone, images, rough):
            if len(images) > most:
                raise RuntimeError("MPS backend out of memory")
            return learn.network.features(images)

        monkeypatch.setattr("detkit.training.features.FrozenBackbone.maps", maps)
        learn.prepare()
        return learn.feature_cache.backbone.group_size

    with pytest.raises(DetkitError, match="even with one image"):
        prepared(0)
    assert prepared(3) == 2


@pytest.mark.skipif(not uses_int8("vit_small_patch14_dinov2", torch.device("cpu")), reason="needs an x86 processor")
def test_only_training_features_are_in_8_bits_and_they_follow_the_weights(data, monkeypatch):
    few = data.sample(train=2, valid=2)
    learn = learner(few, model="accurate", size=140, augment=False, backbone=None, pretrained=True)
    errors, _ = watch(learn)
    learn.fit(1)
    learn.model.body.net.model.blocks[5].mlp.fc2.weight.data.mul_(-3)
    learn.fit(1)
    assert all(0.01 < error < 0.25 for error in errors[::2]) and max(errors[1::2]) < 0.001
    monkeypatch.setenv("DETKIT_INT8", "0")
    assert learn.feature_cache.backbone.precision(rough=True) == "torch.float32"
