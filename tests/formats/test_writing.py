"""Writers hold what they are given, or refuse before any work."""

import json
import os
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import pytest
from helpers import CAT, DOG, boxes_of, coco, make, picture

from detkit._support.messages import DetkitError
from detkit.boxes import Objects
from detkit.data.checks import check_dataset
from detkit.data.samples import Dataset, ImageRecord, Sample, Split
from detkit.dataset import read_dataset
from detkit.formats.convert import WRITERS, check_writable, write_dataset


def dataset(names, label="cat"):
    """An image of each name, whose box tells which it is."""
    samples = []
    for i, name in enumerate(names):
        picture(i).save(name, "PNG")
        samples.append(Sample(ImageRecord(os.path.abspath(name)), Objects.of([[i, 10, 80, 60]], [label])))
    return Dataset([label], {"train": Split.of(samples, [label])})


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
@pytest.mark.parametrize("format", WRITERS)
def test_odd_file_names_lose_no_image(format):
    names = [
        "a\nb.png",
        "a%0Ab.png",
        "a\rb.png",
        "bell\x07.png",
        "a\u2028b.png",
        "a\x85b.png",
        os.fsdecode(b"caf\xe9.png"),
    ]
    names += [
        " a .png",
        "a.png",
        "a.png.png",
        "b.xml.png",
        "..png",
        ". x.png",
        "~$a.png",
        "back\\slash.png",
        "no suffix",
    ]
    names += ["classes.png", "train.png", "#1.png", "é" * 125 + ".png", "\n" * 200 + ".png"]
    data = read_dataset(write_dataset(dataset(names), "out", format), valid_fraction=0)
    assert not data.problems and len(data.train) == len(names)
    for sample in data.train:
        assert sample.load().tobytes() == picture(round(sample.objects.boxes[0, 0])).tobytes()


@pytest.mark.parametrize("format", WRITERS)
@pytest.mark.parametrize(
    "name", ["a\nb", "a\rb", "a\tb", "a\x00b", "a\x85b", "a\u2028b", "a\uffffb", "caf\udce9", "a:b:::c"]
)
def test_a_class_name_is_kept_or_refused_at_once(format, name):
    data = dataset(["a.png"], name)
    if "\udce9" in name or (WRITERS[format].is_xml and ":" not in name):
        for work in (lambda: check_writable([name], format), lambda: write_dataset(data, "out", format)):
            with pytest.raises(DetkitError, match="class name"):
                work()
        assert os.listdir() == ["a.png"]
    else:
        assert read_dataset(write_dataset(data, "out", format)).classes == [name]


@pytest.mark.parametrize("splits", [["train"], ["valid"], ["test"], ["train", "test"]])
def test_yolo_without_both_splits_does_not_overlap(splits):
    data = dataset([f"{letter}.png" for letter in "abcd"])
    data = replace(data, splits={name: data.train.take([2 * i, 2 * i + 1]) for i, name in enumerate(splits)})
    out = write_dataset(data, "out", "yolo")
    assert "\nval: images/" in (out / "data.yaml").read_text()  # which Ultralytics needs
    for source in (out, out / "data.yaml"):
        again = read_dataset(source, valid_fraction=0)
        assert {name: len(split) for name, split in again.splits.items()} == dict.fromkeys(splits, 2)
        assert not check_dataset(again).problems


@pytest.mark.parametrize("format", ["yolo", "label_studio", "cvat"])
def test_a_crowd_becomes_no_object(format, capsys):
    file = coco({"a.jpg": [CAT, DOG, DOG]})
    file["annotations"][1]["iscrowd"], file["annotations"][2]["ignore"] = 1, 1
    write_dataset(read_dataset(make({"a.jpg": None, "a.json": file})), "out", format)
    assert "1 crowd region left out" in capsys.readouterr().err
    assert boxes_of(read_dataset(Path("out"))) == {"a.jpg": [CAT, DOG]}


def test_label_studio_gets_a_model_s_boxes_as_predictions(capsys):
    file = coco({"a b.jpg": [["cat", -20, 10, 80, 60]], "empty.jpg": [], "checked.jpg": [DOG]})
    file["annotations"][0]["score"] = 0.75
    data = read_dataset(
        make({"a.json": file} | dict.fromkeys(["a b.jpg", "empty.jpg", "checked.jpg"])), valid_fraction=0
    )
    guessed, empty, checked = json.loads((write_dataset(data, "out", "label_studio") / "train.json").read_text())
    assert "1 box clipped" in capsys.readouterr().err
    assert guessed["data"] == {"image": "/data/local-files/?d=images/train/a%20b.jpg"}
    (box,) = guessed["predictions"][0]["result"]
    assert box["value"] == {"x": 0, "y": 10, "width": 40, "height": 50, "rotation": 0, "rectanglelabels": ["cat"]}
    control = ElementTree.parse("out/labeling_config.xml").find("RectangleLabels")
    assert (box["from_name"], box["to_name"], box["score"]) == (control.get("name"), control.get("toName"), 0.75)
    assert "annotations" not in guessed | empty and "predictions" not in checked
    assert boxes_of(read_dataset("out")) == {"checked.jpg": [DOG]}


def test_cvat_gets_a_project_with_a_subset_for_each_split():
    data = dataset(["b.png", "a.png", "c.png"])
    data = replace(data, splits={"train": data.train[:2], "valid": data.train[2:]})
    xml = ElementTree.parse(write_dataset(data, "out", "cvat") / "annotations.xml")
    assert xml.findtext("meta/project/subsets") == "train\nvalid"
    assert [task.findtext("subset") for task in xml.iterfind("meta/project/tasks/task")] == ["train", "valid"]
    frames = [(image.get("subset"), image.get("id"), image.get("name")) for image in xml.iterfind("image")]
    assert frames == [("train", "0", "a.png"), ("train", "1", "b.png"), ("valid", "0", "c.png")]
    assert all(Path("out/images", subset, name).is_file() for subset, _, name in frames)


@pytest.mark.parametrize("format", ["label_studio", "cvat"])
def test_labelling_tools_get_images_that_they_can_show(format):
    data = read_dataset(make({"a.tif": None, "a.json": coco({"a.tif": [CAT]})}))
    assert boxes_of(read_dataset(write_dataset(data, "out", format))) == {"a.tif.png": [CAT]}
