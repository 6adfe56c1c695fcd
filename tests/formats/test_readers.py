"""What is particular to one reader: tools' dialects of COCO and YOLO, KITTI, VIA, image folders and lists."""

import json
from math import pi

import numpy as np
import pandas as pd
import pytest
from helpers import CAT, DOG, boxes_of, coco, kinds, labels_in, make

from detkit._support.messages import DetkitError
from detkit.boxes import CROWD
from detkit.data.checks import check_dataset
from detkit.dataset import read_dataset, training_splits


def read(files, root="data", **options):
    return read_dataset(make(files, root), valid_fraction=0, **options)


def test_cvats_coco_has_turned_boxes_and_masks_marked_as_crowds():
    file, mask = (
        coco({"a.jpg": [CAT, DOG, DOG, DOG]}),
        {"iscrowd": 1, "segmentation": {"counts": [5, 5], "size": [100, 200]}},
    )
    extras = [{"attributes": {"occluded": False, "rotation": 90.0}}, mask | {"attributes": {"occluded": False}}, mask]
    extras.append(mask | {"attributes": {"occluded": False, "is_crowd": True}})
    file["annotations"] = [each | extra for each, extra in zip(file["annotations"], extras)]
    data = read({"a.jpg": None, "a.json": file})
    assert boxes_of(data)["a.jpg"][0] == ["cat", 25, 5, 75, 65]
    assert data.train.objects.flags.tolist() == [0, 0, CROWD, CROWD]


@pytest.mark.parametrize("folder", ["labels", "annotations", "txt"])
@pytest.mark.parametrize(
    "rows",
    [
        "0,0.25,0.35,0.3,0.5\n1,0.7,0.6,0.4,0.6",
        "0, 0.25, 0.35, 0.3, 0.5\n1;0,7;0,6;0,4;0,6",
        "0.000000000000000000e+00 2.5e-01 .35 .3 .5\n1.000000000000000000e+00 7e-01 .6 .4 .6",
        "0 .25 .35 .3 .5 .2 .3 2\n1 .7 .6 .4 .6 0 0 0",
        "0 .25 .35 .3 .5 .2 .3 2 .3 .4 1\n1 .7 .6 .4 .6 .6 .5 2 0 0 0",
        "0 .25 .35 .3 .5 .2 .3 .3 .4\n1 .7 .6 .4 .6 .6 .5 0 0\n1 .7 .6 .4 .6 .8 .5 .6 .7",
        "0 .1 .1 .4 .1 .4 .6 .1 .6\n1 .5 .3 .9 .3 .9 .9 .5 .9\n1 .5 .3 .9 .3 .9 .9 .5 .9",
    ],
)
def test_yolo_gives_the_same_boxes_by_folder_or_yaml(folder, rows):
    files = {"images/train/a.jpg": None, f"{folder}/train/a.txt": rows}
    root = make(files | {"data.yaml": "train: images/train\nnames: [cat, dog]"})
    for source in (root, root / "data.yaml"):
        data = read_dataset(source)
        assert boxes_of(data)["a.jpg"][:2] == [CAT, DOG] and not data.problems


@pytest.mark.parametrize("names", ["", "names: {0: cat, 99999: '99999'}"])
def test_only_the_classes_that_occur_cost_anything(names):
    data = read({"a.jpg": None, "a.txt": "0 .25 .35 .3 .5\n99999 .7 .6 .4 .6", "data.yaml": names})
    assert list(training_splits(data)[0].classes) == ["cat" if names else "0", "99999"]
    assert not check_dataset(data).problems
    assert read({"a.txt": "2 .25 .35 .3 .5", "a.jpg": None}, "few").classes == ["0", "1", "2"]


def test_kitti():
    rest = "1.5 1.6 3.2 0.1 1.7 40.2 -1.5"
    rows = f"Car 0.00 0 -1.5 20 10 80 60 {rest}\ntraffic light 0 1 0 100 30 180 90 {rest} 0.5\n"
    rows += "DontCare -1 -1 -10 5 5 15 15 -1 -1 -1 -1000 -1000 -1000 -10\nCar 0 0 0 1 2 3\n"
    images = [
        f"{part}/00000{i}.png" for part in ("training/image_2", "training/image_3", "testing/image_2") for i in "012"
    ]
    files = {
        "training/label_2/000000.txt": rows,
        "training/label_2/000001.txt": "",
        "training/calib/000000.txt": "P0:" + " 1.0" * 12,
    }
    lists = {"ImageSets/train.txt": "000000", "ImageSets/val.txt": "000001", "ImageSets/test.txt": "000000\n000001"}
    data = read(dict.fromkeys(images) | files | lists)
    sample = data.train[0]
    assert (data.format, data.classes, list(data.splits)) == ("kitti", ["Car", "traffic light"], ["train", "valid"])
    assert sample.path.parts[-3:] == ("training", "image_2", "000000.png") and boxes_of(data, "valid") == {
        "000001.png": []
    }
    assert sample.objects[~sample.objects.ignored].boxes.tolist() == [CAT[1:], DOG[1:]]
    assert sample.objects[sample.objects.ignored].labels == data.classes and sample.objects.scores[1] == 0.5
    assert kinds(data.problems) == ["bad_label", "unlabelled_image"]
    numbered = read({"a.png": None, "a.txt": f"3 0.00 0 -1.5 20 10 80 60 {rest}"}, "numbered")
    assert boxes_of(numbered) == {"a.png": [["3", *CAT[1:]]]}


SHAPES = [
    {"name": "polygon", "all_points_x": [20, 80, 40], "all_points_y": [10, 30, 60]},
    {"name": "circle", "cx": 50, "cy": 50, "r": 5},
    {"name": "ellipse", "cx": 50, "cy": 50, "rx": 30, "ry": 10, "theta": pi / 2},
    {"name": "point", "cx": 5, "cy": 5},
]


@pytest.mark.parametrize("kind", ["version 1", "project", "csv", "no attributes"])
def test_via(kind):
    attributes = {
        "version 1": {"animal": "cat"},
        "project": {"type": "1", "blur": {"no": True}},
        "csv": {"pet": {"cat": True}},
    }
    regions = [{"shape_attributes": shape, "region_attributes": attributes.get(kind, {})} for shape in SHAPES]
    entries = {"a.jpg9": {"filename": "a.jpg", "regions": dict(enumerate(regions)) if kind == "version 1" else regions}}
    files = {"via.json": entries}
    if kind == "project":
        files = {
            "via.json": {
                "_via_img_metadata": entries,
                "_via_attributes": {"region": {"type": {"options": {"1": "cat"}}}},
            }
        }
    elif kind == "csv":
        rows = [["a.jpg", *map(json.dumps, region.values())] for region in regions]
        files = {
            "via.csv": pd.DataFrame(rows, columns=["#filename", "region_shape_attributes", "region_attributes"]).to_csv(
                index=False
            )
        }
    data, name = read({"a.jpg": None} | files), "object" if kind == "no attributes" else "cat"
    assert boxes_of(data) == {"a.jpg": [[name, *CAT[1:]], [name, 45, 45, 55, 55], [name, 40, 20, 60, 80]]}
    assert (data.format, kinds(data.problems)) == ("via", ["unsupported_shape"])


def test_via_asks_which_attribute_is_the_class():
    region = {"shape_attributes": SHAPES[0], "region_attributes": {"pet": "cat", "pose": "lying"}}
    with pytest.raises(DetkitError, match="pet, pose may be the class"):
        read({"via.json": {"a": {"filename": "a.jpg", "regions": [region]}}})


def test_an_image_folder_with_splits():
    lines = [
        {
            "file_name": "x/a.png",
            "objects": {"bbox": [[20, 10, 60, 50], [100, 30, 80, 60]], "categories": [10, 2], "id": [1, 2]},
        },
        {"file_name": "empty.png", "objects": {"bbox": [], "categories": []}},
        {"file_name": "new.png", "text": "not labelled"},
    ]
    other = [{"file_name": "a.png", "objects": [{"bbox": [20, 10, 60, 50], "category": 2}]}]
    images = dict.fromkeys(["train/x/a.png", "train/empty.png", "train/new.png", "validation/a.png"])
    data = read(
        images | {"train/metadata.jsonl": "\n".join(map(json.dumps, lines)), "validation/metadata.jsonl": other}
    )
    assert boxes_of(data, "train") == {"a.png": [["10", *CAT[1:]], ["2", *DOG[1:]]], "empty.png": []}
    assert boxes_of(data, "valid") == {"a.png": [["2", *CAT[1:]]]} and data.valid[0].path.parent.name == "validation"
    assert (data.classes, kinds(data.problems)) == (["2", "10"], ["unlabelled_image"])


def test_a_table_without_a_class_column():
    table = 'image_id,bbox,animal\na,"[20, 10, 60, 50]",cat\na,"[100, 30, 80, 60]",cat\n'
    data = read({"a.jpg": None, "a.csv": table})
    assert boxes_of(data) == {"a.jpg": [["object", *CAT[1:]], ["object", *DOG[1:]]]} and not data.problems
    assert "'animal'" in read({"a.csv": table + 'a,"[1, 1, 9, 9]",dog\n'}).problems[0].message


def test_predictions_without_any_object():
    line = {"image": "a.jpg", "width": 200, "height": 100, "objects": []}
    assert boxes_of(read({"a.jpg": None, "found.jsonl": json.dumps(line)})) == {"a.jpg": []}


NAMES, BOXES, LABELS = ["a.jpg", "b.jpg", "c.jpg"], [[CAT[1:], DOG[1:]], [DOG[1:]], []], [["cat", "dog"], ["dog"], []]
FRAME = pd.DataFrame({"image": NAMES, "boxes": BOXES, "labels": LABELS})


@pytest.mark.parametrize(
    "source",
    [
        (NAMES, BOXES, LABELS),
        [np.array(NAMES), [np.array(each, "float32").reshape(-1, 4) for each in BOXES], pd.Series(LABELS)],
        (NAMES, list(zip(BOXES, LABELS))),
        list(zip(NAMES, BOXES, LABELS)),
        {"path": NAMES, "bboxes": BOXES, "labels": LABELS},
        FRAME,
        FRAME.set_index("image"),
        FRAME.to_dict("records"),
        FRAME.explode(["boxes", "labels"]),
    ],
)
def test_lists_and_frames(source):
    data = read_dataset(source, images=make(dict.fromkeys(NAMES)), valid_fraction=0)
    assert boxes_of(data) == {"a.jpg": [CAT, DOG], "b.jpg": [DOG], "c.jpg": []} and not data.problems


def test_a_saved_frame_and_boxes_without_labels():
    assert boxes_of(read(dict.fromkeys(NAMES) | {"a.csv": FRAME.to_csv()})) == {
        "a.jpg": [CAT, DOG],
        "b.jpg": [DOG],
        "c.jpg": [],
    }
    assert read_dataset((NAMES, BOXES), images="data", valid_fraction=0).train.objects.labels == ["object"] * 3


def test_what_fastai_reads():
    from fastai.vision.core import get_annotations

    root = make(labels_in("coco", {"a.jpg": [CAT, DOG], "b.jpg": [DOG]}) | dict.fromkeys(NAMES))
    data = read_dataset(get_annotations(root / "labels.json", prefix=f"{root}/"))
    assert boxes_of(data) == {"a.jpg": [CAT, DOG], "b.jpg": [DOG]} and not data.problems


def test_lists_that_do_not_line_up():
    with pytest.raises(DetkitError, match="images: 3, boxes: 3, labels: 2"):
        read_dataset((NAMES, BOXES, LABELS[:2]))
    for source in (7, None, [1, 2]):
        with pytest.raises(DetkitError, match="parallel lists"):
            read_dataset(source)
    data = read_dataset((NAMES, BOXES, [["cat"], ["dog"], []]), images=make(dict.fromkeys(NAMES)))
    assert (
        set(boxes_of(data)) == {"b.jpg", "c.jpg"}
        and "record 1: 'boxes' has 2 and 'labels' has 1" in data.problems[0].message
    )
