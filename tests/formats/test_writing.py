"""Writers hold what they are given, or refuse before any work."""

import os
import sys
from dataclasses import replace
from pathlib import Path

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
    if "\udce9" in name or (format == "voc" and ":" not in name):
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


def test_a_crowd_becomes_no_yolo_object(capsys):
    file = coco({"a.jpg": [CAT, DOG, DOG]})
    file["annotations"][1]["iscrowd"], file["annotations"][2]["ignore"] = 1, 1
    write_dataset(read_dataset(make({"a.jpg": None, "a.json": file})), "out", "yolo")
    assert "1 crowd region left out" in capsys.readouterr().err
    assert boxes_of(read_dataset(Path("out"))) == {"a.jpg": [CAT, DOG]}
