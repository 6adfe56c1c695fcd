"""Splits, what a model is given, and conversion."""

import shutil
import tempfile

import numpy as np
import pytest
from helpers import CAT, DOG, boxes_of, coco, kinds, make, picture, voc
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

from detkit._support.messages import DetkitError
from detkit.data.checks import check_dataset
from detkit.dataset import largest_objects, read_dataset, scaled_boxes, training_splits
from detkit.formats.convert import WRITERS, write_dataset


@pytest.mark.parametrize("seed", range(8))
def test_a_made_split_keeps_twins_together_and_every_class_in_train(seed):
    labels = {f"{i}.png": [CAT] for i in range(12)} | {"rare.png": [DOG]}
    root = make(dict.fromkeys(labels))
    for i in range(4):
        shutil.copy(root / f"{i}.png", root / f"{i}.copy.png")
        Image.open(root / f"{i}.png").resize((180, 90)).save(root / f"{i}.small.jpg", quality=90)
        labels |= {f"{i}.copy.png": [CAT], f"{i}.small.jpg": [CAT]}
    data = read_dataset(make({"labels.json": coco(labels)}), seed=seed)
    train, valid = ({name.split(".")[0] for name in boxes_of(data, split)} for split in ("train", "valid"))
    assert "rare" in train and train.isdisjoint(valid) and valid
    assert boxes_of(read_dataset(root, seed=seed), "valid") == boxes_of(data, "valid")


def test_largest_objects_count_the_images_left_out(capsys):
    data = read_dataset(make({"train.json": coco({"a.jpg": [CAT, DOG], "b.jpg": []})}), valid_fraction=0)
    assert [sample.objects.labels for sample in largest_objects(data.train)] == [["dog"]]
    assert "1 image without objects" in capsys.readouterr().err


def test_the_largest_object_is_scaled_for_each_axis():
    data = read_dataset(make({"a.jpg": None, "a.xml": voc(CAT, DOG)}))
    assert scaled_boxes(largest_objects(data.train)[0]).tolist() == [[112, 67, 201, 201]]
    assert scaled_boxes(data.train[0], 100).tolist() == [[10, 10, 40, 60], [50, 30, 90, 90]]


@pytest.mark.parametrize(("count", "fraction", "all_train"), [(10, 0.2, True), (10, 0.3, False), (16, 0.2, False)])
def test_a_handful_of_photos_all_train(count, fraction, all_train):
    images = {f"{'x' * i}a.png": [CAT] for i in range(count)}
    data = read_dataset(make({"labels.json": coco(images)} | dict.fromkeys(images)), valid_fraction=fraction)
    train, valid = training_splits(data)
    assert (len(train) == count, valid is train) == (all_train, all_train)


def test_a_dataset_with_only_a_valid_split_trains_with_a_note(capsys):
    images = {f"{letter}.png": [CAT] for letter in "abcdefghijklmnop"}
    data = read_dataset(make({"val.json": coco(images)} | dict.fromkeys(images)))
    train, valid = ({sample.path.name for sample in split} for split in training_splits(data))
    assert list(data.splits) == ["valid"] and train | valid == set(images) and train.isdisjoint(valid)
    assert "no train split" in capsys.readouterr().err
    with pytest.raises(DetkitError, match="no train split, only test"):
        training_splits(read_dataset(make({"test.json": coco(images)} | dict.fromkeys(images), "test")))


def test_a_rotated_photo_with_raw_boxes():
    exif = Image.Exif()
    exif[0x0112] = 6
    picture(0).save(make({"a.xml": voc(CAT)}) / "a.jpg", exif=exif)
    assert any("raw_pixels" in problem.message for problem in check_dataset(read_dataset("data")).problems)
    data = read_dataset("data", raw_pixels=True)
    assert boxes_of(data) == {"a.jpg": [["cat", 40, 20, 90, 80]]}
    with Image.open(write_dataset(data, "out", "yolo") / "images/train/a.jpg") as copy:
        assert copy.size == (100, 200) and 0x0112 not in copy.getexif()


NAMES = st.lists(
    st.sampled_from(["no", "007", "a: b", "<&>", "猫", "=1+1", "x y", "background", "#1"]),
    min_size=1,
    max_size=4,
    unique=True,
)
BOXES = st.lists(
    st.tuples(st.integers(0, 3), st.floats(0, 99), st.floats(0, 49), st.floats(0.5, 100), st.floats(0.5, 50)),
    min_size=1,
    max_size=5,
)


@given(NAMES, BOXES, st.permutations(list(WRITERS)))
def test_round_trips_keep_every_box(names, boxes, formats):
    objects = [[names[i % len(names)], x, y, x + w, y + h] for i, x, y, w, h in boxes]
    files = {
        "train.json": coco({"x/a.jpg": objects, "y/A.png": []}, names),
        "val.json": coco({"z/a.jpg": objects[:1]}, names),
    }
    with tempfile.TemporaryDirectory() as folder:
        first = data = read_dataset(make(files | dict.fromkeys(["x/a.jpg", "y/A.png", "z/a.jpg"]), f"{folder}/data"))
        for format in formats:
            data = read_dataset(write_dataset(data, f"{folder}/{format}", format))
            assert (data.format, data.classes, data.problems) == (format, names, [])
            for split in ("train", "valid"):
                assert sorted(data[split].counts) == sorted(first[split].counts)
                assert data[split].objects.labels == first[split].objects.labels
                assert np.allclose(data[split].objects.boxes, first[split].objects.boxes, atol=0.01, rtol=0)


def test_pycocotools_opens_the_result_and_nothing_is_overwritten(cli, refused):
    root = make({"a.jpg": None, "a.xml": voc(CAT, DOG).replace("<name>dog", "<difficult>1</difficult><name>dog")})
    assert cli("convert", root, "out", "--to", "coco")[0] == 0
    annotations = COCO("out/annotations/instances_train.json").loadAnns([1, 2])
    assert [(each["bbox"], each["iscrowd"]) for each in annotations] == [([20, 10, 60, 50], 0), ([100, 30, 80, 60], 1)]
    assert "already exists" in refused("convert", root, "out", "--to", "voc")
    assert kinds(read_dataset("out").problems) == []
