"""The real exports and datasets beside the checkout. These skip where they are absent."""

import json

import numpy as np
import pytest
from helpers import boxes_of, make, picture

from detkit._support.messages import DetkitError
from detkit.dataset import largest_objects, read_dataset, scaled_boxes, training_splits
from detkit.formats.convert import write_dataset


def assert_same(a, b, tolerance, scale=1):
    assert a.keys() == b.keys()
    for name in a:
        assert sorted(row[0] for row in a[name]) == sorted(row[0] for row in b[name])
        for label, *box in a[name]:
            assert min(np.abs(scale * np.array(row[1:]) - box).max() for row in b[name] if row[0] == label) <= tolerance


def test_cases(shared):
    for case, expected in json.loads((shared / "formats/cases/expected.json").read_text()).items():
        assert boxes_of(read_dataset(shared / "formats/cases" / case)) == expected, case


def test_reported(shared):
    refusals = {"encoding-gbk-labelme": "encoding", "yolo-pixel-values": "not pixels"}
    for case in sorted((shared / "formats/reported").iterdir()):
        if not case.is_dir() or case.name.startswith("image-"):
            continue
        for source in [*case.glob("data/*.zip")] or [case / "data", *case.glob("data/*.yaml")]:
            if case.name in refusals:
                with pytest.raises(DetkitError, match=refusals[case.name]):
                    training_splits(read_dataset(source))
                continue
            data = read_dataset(source)
            assert len(training_splits(data)[0]), case.name
            if case.name == "convert-crowd-to-yolo":
                data = read_dataset(write_dataset(data, "out", "yolo"))
            assert boxes_of(data) == json.loads((case / "expected.json").read_text("utf-8")), case.name


def test_eight_exports_of_the_same_labels_agree(shared):
    exports = shared / "formats/public/review_metrics/database/gts"
    voc = read_dataset(exports / "pascalvoc_format")
    assert (len(voc["all"]), len(voc["all"].objects), voc["all"].objects.ignored.sum()) == (100, 273, 38)
    images = make({"notes.txt": ""}, "images")  # only 12 photos are there, and fractions need sizes
    for sample in voc["all"]:
        picture(0, sample.size_wh).save(images / sample.path.name)
    wanted = boxes_of(voc)
    for export in exports.iterdir():
        found = boxes_of(read_dataset(export, images=images, valid_fraction=0))
        assert len(found) == (12 if export.name == "labelme_format" else 100)
        assert_same(found, {name: wanted[name] for name in found}, 0.011)


def test_roboflow_exports_agree(shared):
    folder = shared / "formats/public/roboflow_python"
    yolo, createml, coco = (
        {name.split(".rf.")[0]: rows for name, rows in boxes_of(read_dataset(folder / f"sharks-tiny-{kind}")).items()}
        for kind in ("yolov9", "createml", "coco")
    )
    assert (len(yolo), sum(map(len, yolo.values()))) == (10, 60)
    assert_same(yolo, createml, 0.011)
    assert_same(yolo, coco, 1.23, scale=2.5)
    chess = read_dataset(folder / "chess")
    assert (len(chess["all"]), len(chess["all"].objects)) == (11, 180) and chess.problems[0].file.endswith("5c1.jpg")


def test_labelme_agrees_with_its_own_conversion(shared):
    folder = shared / "formats/public/labelme/bbox_detection"
    assert_same(*(boxes_of(read_dataset(folder, format=format)) for format in ("labelme", "voc")), 0.011)


@pytest.mark.parametrize(
    ("folder", "options", "counts"),
    [
        ("data/bccd", {}, {"train": (205, 2804), "valid": (87, 1137), "test": (72, 945)}),
        ("data/aquarium", {}, {"train": (448, 3324), "valid": (127, 909)}),
        ("formats/public/raccoon", {"format": "csv"}, {"train": (160, 173), "test": (40, 44)}),
        ("formats/public/datumaro/cvat_dataset/for_video", {"valid_fraction": 0}, {"train": (3, 1)}),
        (
            "formats/public/datumaro/cvat_dataset/for_images/export_project",
            {},
            dict.fromkeys(["train", "valid", "test"], (2, 2)),
        ),
        *(
            (f"formats/public/datumaro/roboflow_dataset/{kind}", {}, {"train": (2, 2), "valid": (1, 2)})
            for kind in ("coco", "voc", "yolo", "createml")
        ),
    ],
)
def test_counts(shared, folder, options, counts):
    splits = read_dataset(shared / folder, **options).splits
    assert {name: (len(split), len(split.objects)) for name, split in splits.items()} == counts


def test_pascal(shared):
    data = read_dataset(shared / "data/pascal_2007")
    assert [(~data[name].objects.ignored).sum() for name in ("train", "valid")] == [6301, 6307]
    horse = largest_objects(data.train)[1]
    assert (horse.path.name, horse.objects.labels) == ("000017.jpg", ["horse"])
    assert scaled_boxes(horse).tolist() == [[41, 47, 188, 206]]
