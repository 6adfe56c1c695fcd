"""Transforms of every origin keep boxes on their objects, and data can come from a DataBlock."""

import albumentations as A
import numpy as np
import pytest
import torch
from fastai.vision import all as fv
from helpers import TINY
from learners import MAKE_LEARNER, learner
from matplotlib import pyplot
from PIL import Image
from torchvision import transforms as v1
from torchvision.transforms import v2

from detkit.all import (
    DetectionInterpretation,
    Detector,
    DetkitError,
    Mirror,
    WithBoxes,
    default_augmentation,
    detection_dls,
    detection_learner,
    largest_object_dls,
    read_dataset,
)
from detkit.box_ops import BOX, OBJECT, PADDING, STATE, TRUE_CLASS


@pytest.fixture
def red_box():
    """One grey image with a red box off its centre, and one without objects."""
    image = Image.new("RGB", (192, 128), (114,) * 3)
    image.save("empty.png")
    image.paste((255, 0, 0), (50, 30, 100, 70))
    image.save("a.png")
    rows = [{"image": "a.png", "label": "x", "box": [50, 30, 100, 70]}, {"image": "empty.png"}]
    data = read_dataset(rows, valid_fraction=0)
    data.splits["valid"] = data.train
    return data


def boxes_seen(loader, passes=6):
    """The distinct boxes in some batches, after checking that each lies on its red pixels."""
    seen = set()
    for _ in range(passes):
        for image, (row,) in zip(*loader.one_batch()):
            red = (image[..., 0].int() - image[..., 1] > 80).nonzero().flip(1)
            assert (row[STATE] != PADDING) == bool(len(red))
            if len(red):
                assert torch.allclose(row[BOX], torch.cat([red.amin(0), red.amax(0) + 1]).float(), atol=2)
                seen.add(tuple(row[BOX].round().tolist()))
    return seen


def upside_down(images, targets):
    height = images.shape[1]
    targets[..., [1, 3]] = height - targets[..., [3, 1]]
    return images.flip(1), targets


YOLO_BOXES = A.BboxParams("yolo", label_fields=["classes"])
TRANSFORMS = {
    "function": {"batch_tfms": upside_down},
    "function as augment": {"augment": upside_down},
    "function of items": {"item_tfms": upside_down, "augment": False},
    "ours on items": {"item_tfms": default_augmentation(), "augment": False},
    "fastai": {"batch_tfms": [*fv.aug_transforms(max_rotate=0, max_warp=0, pad_mode="zeros"), fv.Normalize()]},
    "fastai with a size": {"batch_tfms": fv.aug_transforms(size=(64, 96), max_rotate=0, max_warp=0, pad_mode="zeros")},
    "fastai dihedral": {"batch_tfms": fv.Dihedral(p=1, pad_mode="zeros")},
    "fastai items": {"item_tfms": [fv.FlipItem(p=1), fv.RandomResizedCrop(96, min_scale=0.6)], "augment": False},
    "fastai dihedral items": {"item_tfms": fv.DihedralItem(), "augment": False},
    "torchvision": {"batch_tfms": WithBoxes(v2.Compose([v2.RandomZoomOut(114, (1, 2), p=1), v2.ToDtype(torch.float32, scale=True)]))},
    "torchvision items": {"item_tfms": v2.Compose([v2.RandomCrop(110), v2.SanitizeBoundingBoxes()]), "augment": False},
    "albumentations": {"batch_tfms": WithBoxes(A.Compose([A.VerticalFlip(p=1), A.RandomCrop(56, 80)], YOLO_BOXES))},
    "albumentations items": {"item_tfms": A.Compose([A.Transpose(p=1)]), "augment": False},
}  # fmt: skip


@pytest.mark.parametrize("name", TRANSFORMS)
def test_boxes_follow_any_transform_and_validation_stays_plain(red_box, name):
    dls = detection_dls(red_box, size=96, **TRANSFORMS[name])
    assert boxes_seen(dls.valid, 1) == {(25, 15, 50, 35)} and boxes_seen(dls.train) - {(25, 15, 50, 35)}
    again = [detection_dls(red_box, size=96, **TRANSFORMS[name]).one_batch() for _ in range(2)]
    assert again[0][0].shape == (2, 64, 96, 3) and all(map(torch.equal, *again))


@pytest.mark.parametrize(("model", "views", "most"), [("fast", None, 12), ("accurate", 2, 2), ("accurate", 4, 4)])
def test_a_frozen_backbone_gets_fixed_views_and_augmentation_can_be_off(red_box, model, views, most):
    for augment in (True, False):
        seen = boxes_seen(learner(red_box, model=model, views=views, augment=augment).dls.train, 12)
        assert 1 < len(seen) <= most if augment else len(seen) == 1


def test_the_lists_can_be_edited_and_views_end_with_the_freezing(red_box):
    learn = learner(red_box, model="accurate")
    learn.dls.batch_tfms[:] = [Mirror(p=1)]
    assert boxes_seen(learn.dls.train) == {(46, 15, 71, 35)}
    learn.dls.add_tfms([upside_down], "after_batch")
    assert boxes_seen(learn.dls.train) == {(46, 29, 71, 49)}
    learn.dls.batch_tfms[:] = default_augmentation()
    learn.unfreeze()
    assert len(boxes_seen(learn.dls.train, 8)) == 8


def test_the_largest_object_is_never_cropped_away(red_box):
    dls = largest_object_dls(red_box, size=96, item_tfms=v2.RandomCrop(30), augment=False)
    assert all((dls.one_batch()[1][..., STATE] == OBJECT).all() for _ in range(10))


def test_resize_sets_the_size_and_show_batch_takes_a_figsize(red_box):
    dls = detection_dls(red_box, item_tfms=fv.Resize((64, 128)))
    assert detection_learner(dls, backbone=TINY, pretrained=False).dls.one_batch()[0].shape[1:3] == (64, 128)
    dls.show_batch(figsize=(5, 3), nrows=1, unique=True)
    assert pyplot.gcf().get_size_inches().tolist() == [5, 3]
    pyplot.close("all")


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        (lambda images: images, "must take images and targets"),
        (lambda images, targets: images, "must return two tensors"),
        (lambda images, targets: (images / 255, targets), "bytes"),
        (v1.RandomHorizontalFlip(), "torchvision.transforms.v2"),
        (v2.Compose([v2.ToDtype(torch.float32, scale=True), v2.Normalize([0.9] * 3, [0.2] * 3)]), "normalisation"),
        ("flip", "not a transform"),
    ],
)
def test_a_transform_that_cannot_work_is_named(red_box, transform, cause):
    with pytest.raises(DetkitError, match=cause):
        detection_dls(red_box, size=96, batch_tfms=transform).one_batch()


def test_learners_can_share_loaders(data):
    dls = detection_dls(data, size=100)
    first, second = (detection_learner(dls, backbone=name, pretrained=False) for name in (TINY, "test_vit"))
    assert dls.train.bs == 8 and dls.one_batch()[0].shape[1] == 80
    for learn, height in [(first, 64), (second, 80), (first, 64)]:
        learn.fit(1)
        assert learn.dls is dls and dls.one_batch()[0].shape[1] == height


def test_a_learner_takes_other_loaders_of_its_own_classes_and_size(data):
    learn = learner(data, size=64)
    learn.dls = detection_dls(data.sample(valid=2), bs=2)
    assert len(learn.get_preds()[0]) == 2 and learn.dls.one_batch()[0].shape == (2, 64, 64, 3)
    with pytest.raises(DetkitError, match="keeps its size"):
        learn.dls = detection_dls(data, size=128)


def datablock(data, **options):
    truth = {sample.path: sample.objects for sample in data["all"]}
    block = fv.DataBlock(
        (fv.ImageBlock, fv.BBoxBlock, fv.BBoxLblBlock),
        get_y=[lambda path: truth[path].boxes.tolist(), lambda path: truth[path].labels],
        splitter=fv.FuncSplitter(lambda path: path.parent.name == "valid"),
        item_tfms=fv.Resize(64, method="squish"),
        n_inp=1,
        **options,
    )
    return block.dataloaders(list(truth), bs=4, num_workers=0, device="cpu")


@pytest.mark.parametrize("task", ["detect", "largest"])
def test_a_datablock_goes_straight_to_the_learner(data, task):
    dls = datablock(data, batch_tfms=[fv.Flip(), fv.Normalize.from_stats(*fv.imagenet_stats, cuda=False)])
    learn = MAKE_LEARNER[task](dls, backbone=TINY, pretrained=False)
    learn.fine_tune(1, freeze_epochs=1)
    assert learn.dls is dls and np.isfinite(learn.recorder.values).all() and "Total params" in learn.summary()
    (images, preds, targets), (our_images, our_targets) = learn.get_preds(with_input=True), learn.box_dls.valid.new(bs=5).one_batch()  # fmt: skip
    assert len(preds) == len(learn.tta()[0]) == 5 and (images.int() - our_images).abs().float().mean() < 4
    assert torch.allclose(targets, our_targets, atol=0.01)
    assert len(DetectionInterpretation.from_learner(learn).truth) == 5
    unlabelled = learn.get_preds(dl=dls.test_dl([sample.path for sample in data.valid]))[0]
    assert torch.allclose(unlabelled, preds, atol=1e-3)
    Detector.from_learner(learn).save("model")
    assert Detector.load("model").classes == sorted({*data["all"].objects.labels})


def test_detection_dls_takes_over_a_datablock(data):
    dls = detection_dls(datablock(data, batch_tfms=fv.Flip(p=1)))
    images, targets = dls.one_batch()
    assert images.shape == (4, 64, 64, 3) and [type(each) for each in dls.batch_tfms] == [fv.Flip]
    assert dls.task.valid.objects.labels == data.valid.objects.labels and targets[..., TRUE_CLASS].max() < dls.c
    assert np.allclose(dls.task.train.objects.boxes, data.train.objects.boxes)
