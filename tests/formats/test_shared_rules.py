"""What must hold in every reader: finding images, losing rows, units, sizes and encodings."""

import json
import re
import zipfile
from dataclasses import replace
from pathlib import Path

import pytest
from helpers import CAT, DOG, boxes_of, coco, kinds, labels_in, make, picture, voc
from PIL import Image

from detkit._support.messages import DetkitError
from detkit.data import samples
from detkit.data.checks import check_dataset
from detkit.dataset import read_dataset, training_splits
from detkit.formats.convert import write_dataset
from detkit.formats.detect import FORMATS

IN_PIXELS = [name for name in FORMATS if name not in ("yolo", "label_studio")]
PYTHON_WORDS = re.compile(
    r"could not convert|invalid literal|unpack|NoneType|Expected `|float\(\)|Traceback|object at 0x"
)


def read(files, root="data", **options):
    return read_dataset(make(files, root), valid_fraction=0, **options)


def assert_stops(data, cause):
    """Training and converting both stop with this cause, and `check` reports it."""
    for work in (training_splits, lambda data: write_dataset(data, "out", "coco")):
        with pytest.raises(DetkitError, match=cause) as error:
            work(data)
        assert not PYTHON_WORDS.search(str(error.value))
    assert not Path("out").exists()
    assert re.search(cause, check_dataset(data).to_json()["stops"][0]["message"])


@pytest.mark.parametrize("format", FORMATS)
def test_labels_find_images_whose_names_changed_on_the_way(format):
    files_by_label = {
        "%C3%A9cran%201.png": "écran 1.png",
        "0a1b2c3d-b_2.png": "b (2).png",
        "9f8e7d6c__c.png": "c.png",
        "d.png": "11aa22bb-d.png",
        "e at 9 AM.png": "e at 9\u202fAM.png",
        "f.png.png": "f.png",
        "猫.png": "猫.png".encode().decode("cp437"),
    }
    objects = [["cat", 20 + i, 10, 80, 60] for i in range(len(files_by_label))]
    labels = labels_in(format, {name: [each] for name, each in zip(files_by_label, objects)})
    data = read(labels | dict.fromkeys(files_by_label.values()))
    assert boxes_of(data) == {name: [each] for name, each in zip(files_by_label.values(), objects)}
    assert (data.format, data.problems) == (format, [])


@pytest.mark.parametrize(("label", "image"), [("20240131-gate", "gate"), ("0a1b2c3d-a", "9f8e7d6c-a"), ("a_1", "a 1")])
def test_a_label_takes_no_image_that_only_looks_like_its_own(label, image):
    data = read(labels_in("voc", {f"{label}.png": [CAT]}) | {f"{image}.png": None})
    assert not data.train[0].record.found


def test_a_zip_with_utf8_names_and_no_flag():
    root = make({"猫.png": None})
    with zipfile.ZipFile("set.zip", "w") as archive:
        archive.write(root / "猫.png", "XYZ.png")
        archive.writestr("labels.json", json.dumps(coco({"猫.png": [CAT]})))
    Path("set.zip").write_bytes(Path("set.zip").read_bytes().replace(b"XYZ.png", "猫.png".encode()))
    assert boxes_of(read_dataset("set.zip")) == {"猫.png": [CAT]}


@pytest.mark.parametrize("choice", [None, "background"])
def test_boxes_that_found_no_image_leave_no_image_as_background(choice):
    labels = {"a.png": [CAT], "b.png": [DOG], "renamed.png": [DOG]}
    yolo = read(labels_in("yolo", labels) | dict.fromkeys(["a.png", "b.png", "c.png"]), no_label_file=choice)
    file = coco({"a.png": [CAT], "b.png": [DOG], "c.png": [DOG]})
    file["annotations"][2]["image_id"] = "c.png"
    by_id = read({"labels.json": file} | dict.fromkeys(["a.png", "b.png", "c.png"]), "ids", no_label_file=choice)
    for data in (yolo, by_id):
        assert boxes_of(data) == {"a.png": [CAT], "b.png": [DOG]}
        assert kinds(data.problems) == ["label_without_image", "unlabelled_image"]


@pytest.mark.parametrize("format", FORMATS)
def test_a_bad_value_costs_its_row_and_is_named(format):
    bad = ["dog", 100, "n/a", 180, 90]
    labels = labels_in(format, {"a.jpg": [CAT, bad, DOG], "b.jpg": [bad], "c.jpg": [CAT]})
    data = read(labels | dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"]))
    assert boxes_of(data) == {"a.jpg": [CAT, DOG], "c.jpg": [CAT]}  # b.jpg is no image without objects
    assert [bool(re.match(r"[a-z]+ \d.*'n/a' is not a number", p.message)) for p in data.problems] == [True, True]
    assert len(training_splits(data)[0]) >= 1


@pytest.mark.parametrize("format", FORMATS)
def test_losing_most_rows_stops_the_work(format):
    bad = ["dog", 100, "n/a", 180, 90]
    data = read(labels_in(format, {"a.jpg": [CAT, bad, bad]}) | {"a.jpg": None})
    assert_stops(data, "'n/a' is not a number.*2 of 3 rows")


@pytest.mark.parametrize(
    "change",
    [
        {"bbox": [1, 2, 3, 4, 5]},
        {"bbox": "1,2,3,4"},
        {"bbox": [1, None, 3, 4]},
        {"bbox": [[1, 2], [3, 4]]},
        {"bbox": None},
    ]
    + [{"bbox": [1, float("nan"), 3, 4]}, {"category_id": [1]}, {"image_id": None}, {"attributes": {"rotation": "x"}}],
)
def test_a_bad_coco_annotation_costs_itself(change):
    file = coco({"a.jpg": [CAT, CAT, DOG]})
    file["annotations"][1] |= change
    data = read({"labels.json": file, "a.jpg": None})
    assert boxes_of(data) == {"a.jpg": [CAT, DOG]}
    assert [p.message[:13] for p in data.problems] == ["annotation 2:"] and not PYTHON_WORDS.search(str(data.problems))


@pytest.mark.parametrize("format", ["coco", "label_studio", "createml", "via", "cvat", "jsonl", "imagefolder"])
def test_a_record_without_its_image_costs_itself(format):
    ((name, content),) = labels_in(format, {"a.jpg": [CAT], "b.jpg": [DOG], "c.jpg": [CAT]}).items()
    text = content if isinstance(content, str) else json.dumps(content)
    damaged = re.sub(
        r'"id": 1, "file_name"|name="b.jpg"|"\w+": "b.jpg"',
        lambda m: m[0].replace("b.jpg", "b").replace("a", "x").replace("i", "x"),
        text,
    )
    data = read({name: damaged} | dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"]))
    assert boxes_of(data) == {"a.jpg": [CAT], "c.jpg": [CAT]}
    assert data.problems and not PYTHON_WORDS.search(str(data.problems))


def test_most_files_broken_stops_the_work():
    files = {"a.xml": voc(CAT, DOG, CAT), "b.xml": voc(CAT)[:-9], "c.xml": voc(CAT)[:-9]}
    assert_stops(read(files | dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"])), "broken XML.*2 of 3 images")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("0 50 35 60 50", "not pixels"),
        ("0.25 0.35 0.3 0.5 0", "must start with its class number"),
        ("cat 0.25 0.35 0.3 0.5", "must start with its class number"),
    ],
)
def test_yolo_rows_in_another_unit_or_order(rows, cause):
    files = {"images/a.jpg": None, "labels/a.txt": rows, "data.yaml": "train: images\nnames: [cat]"}
    assert_stops(read(files), cause)


@pytest.mark.parametrize("format", IN_PIXELS)
def test_fractions_are_scaled_and_a_row_in_the_other_unit_is_lost(format):
    cat, dog = ["cat", 0.1, 0.1, 0.4, 0.6], ["dog", 0.5, 0.3, 0.9, 0.9]
    for root, rows in {"fractions": [cat, dog, CAT], "pixels": [CAT, DOG, cat]}.items():
        data = read(labels_in(format, {"a.jpg": rows}) | {"a.jpg": None}, root)
        assert boxes_of(data) == {"a.jpg": [CAT, DOG]} and "fractions of the image" in data.problems[0].message


BOXES = [[20, 10, 80, 60], [100, 30, 180, 90], [120, 50, 190, 95], [90, 60, 150, 90], [150, 5, 195, 40]]


@pytest.mark.parametrize("format", ["coco", "imagefolder", "via"])
def test_corners_where_a_size_belongs(format):
    rows = [["cat", x1, y1, x1 + x2, y1 + y2] for x1, y1, x2, y2 in BOXES]
    assert_stops(read(labels_in(format, {"a.jpg": rows}) | {"a.jpg": None}), "all fit as corners")


@pytest.mark.parametrize("format", ["voc", "csv", "kitti", "jsonl"])
def test_a_size_where_corners_belong(format):
    rows = [["cat", x1, y1, x2 - x1, y2 - y1] for x1, y1, x2, y2 in BOXES]
    assert_stops(read(labels_in(format, {"a.jpg": rows}) | {"a.jpg": None}), "another order")


def test_boxes_that_reach_outside_are_no_other_order():
    rows = [["cat", x1 + 60, y1 - 30, x2 + 60, y2] for x1, y1, x2, y2 in BOXES[:4]]
    assert len(training_splits(read(labels_in("coco", {"a.jpg": rows}) | {"a.jpg": None}))[0].objects) == 4


@pytest.mark.parametrize("format", ["coco", "voc", "labelme", "cvat", "label_studio"])
def test_shrunk_images(format):
    root = make(labels_in(format, {"a.png": [CAT, DOG]}))
    picture(0, (100, 50)).save(root / "a.png")
    data = read_dataset(root)
    halved = {"a.png": [["cat", 10, 5, 40, 30], ["dog", 50, 15, 90, 45]]}
    assert boxes_of(data) == boxes_of(check_dataset(data).data) == halved and data.train.areas.round().tolist() == [
        750,
        1200,
    ]
    assert boxes_of(read_dataset(write_dataset(data, "copy", "voc"))) == halved
    if format != "label_studio":  # whose percentages fit any size
        assert [p.message[-24:] for p in check_dataset(data).problems] == ["boxes were scaled to fit"]
        picture(0, (100, 100)).save(root / "a.png")
        assert_stops(read_dataset(root), "declares 200x100 for a.png, which is 100x100")


def test_reading_opens_a_sample_and_training_misses_none(monkeypatch):
    root = make({"train.json": coco({f"{i}.png": [CAT] for i in range(900)}), "0.png": None})
    for i in range(2, 900):
        (root / f"{i}.png").hardlink_to(root / "0.png")
    picture(0, (100, 50)).save(root / "1.png")
    opened, image_size = [], samples.image_size
    monkeypatch.setattr(samples, "image_size", lambda path: opened.append(path) or image_size(path))
    data = read_dataset(root, valid_fraction=0)
    assert len(opened) <= 300
    train, _ = training_splits(replace(data, splits={"train": data.train, "valid": data.train}))
    assert train.objects.boxes[:2].tolist() == [[20, 10, 80, 60], [10, 5, 40, 30]]


def test_a_turned_photo_that_declares_its_stored_size():
    exif = Image.Exif()
    exif[0x0112] = 6
    picture(0, (100, 50)).save(make({"a.xml": voc(DOG)}) / "a.jpg", exif=exif)
    assert_stops(read_dataset("data"), "raw_pixels=True")
    data = read_dataset("data", raw_pixels=True)
    assert boxes_of(data) == {"a.jpg": [["dog", 5, 50, 35, 90]]} and len(training_splits(data)[0].objects) == 1
    data = read({"a.xml": voc(["dog", 20, 110, 80, 180])})  # drawn upright
    assert training_splits(data)[0].objects.boxes.tolist() == [[10, 55, 40, 90]]


@pytest.mark.parametrize(("encoding", "name"), [("GBK", "猫"), ("Shift_JIS", "猫"), ("windows-1251", "кот")])
def test_a_declared_encoding_holds(encoding, name):
    xml = f'<?xml version="1.0" encoding="{encoding}"?>' + voc([name, *CAT[1:]])
    assert read({"a.xml": xml.encode(encoding), "a.jpg": None}).classes == [name]


def test_a_declaration_of_utf16_in_single_bytes():
    for spaces in ("", " "):
        assert read({"a.xml": '<?xml version="1.0" encoding="utf-16"?>' + voc(CAT) + spaces}).classes == ["cat"]


@pytest.mark.parametrize("format", ["labelme", "csv", "yolo", "kitti", "voc"])
@pytest.mark.parametrize(("encoding", "names"), [("gbk", "猫狗"), ("shift_jis", "猫犬"), ("cp1251", ("кот", "пёс"))])
def test_a_guess_that_garbles_names_is_refused(format, encoding, names):
    cat, dog = ([name, *CAT[1:]] for name in names)
    labels = labels_in(format, {"a.jpg": [cat, dog], "b.jpg": [cat]}, tuple(names))
    texts = {
        name: each if isinstance(each, str) else json.dumps(each, ensure_ascii=False) for name, each in labels.items()
    }
    with pytest.raises(DetkitError, match="encoding is not UTF-8"):
        read({name: text.encode(encoding) for name, text in texts.items()} | {"a.jpg": None, "b.jpg": None})


def test_a_plausible_guess_is_shown_and_one_class_stays_one(capsys):
    files = {"a.xml": voc(["café", *CAT[1:]]).encode("cp1252"), "b.xml": voc(["cafe\u0301", *CAT[1:]])}
    assert len(read(files | {"a.jpg": None, "b.jpg": None}).classes) == 1
    assert re.search("a.xml is not UTF-8.*café", capsys.readouterr().err)


def test_garbled_image_names_are_put_down_to_the_encoding():
    with pytest.raises(DetkitError, match="encoding"):
        read({"猫狗.jpg": None, "a.csv": "image,label,x1,y1,x2,y2\n猫狗.jpg,cat,1,1,9,9".encode("gbk")})


def partly_labelled(format, labelled=2, bare=5):
    images = {f"cat{i}.jpg": [CAT] for i in range(labelled)}
    others = {f"new{i}.jpg": [] for i in range(bare)}
    return labels_in(format, images if format == "yolo" else images | others) | dict.fromkeys(images | others)


@pytest.mark.parametrize("format", ["yolo", "cvat", "via"])
def test_a_folder_that_is_mostly_unlabelled_needs_a_choice(format):
    assert_stops(read(partly_labelled(format)), "5 of 7 images.*--no-label-file skip.*--no-label-file background")
    for choice, count in {"skip": 2, "background": 7}.items():
        data = read_dataset("data", no_label_file=choice)
        assert len(read_dataset(write_dataset(data, choice, "yolo"))["all"]) == count
    assert len(read(partly_labelled(format, 3, 2), "few").train) == 5


def test_the_files_may_tell_unlabelled_from_empty():
    data = read(partly_labelled("yolo") | {"new0.txt": ""})
    assert set(boxes_of(data)) == {"cat0.jpg", "cat1.jpg", "new0.jpg"} and training_splits(data)
    files = {"images/train/a.jpg": None, "labels/train/a.txt": "0 .25 .35 .3 .5", "images/test/b.jpg": None}
    files |= {f"images/train/backgrounds/{i}.jpg": None for i in range(3)}
    data = read(files | {"data.yaml": "train: images/train\ntest: images/test\nnames: [cat]"}, "folders")
    assert {name: len(split) for name, split in data.splits.items()} == {"train": 4} and training_splits(data)
    data = read(partly_labelled("coco"), "listed")
    assert len(data.train) == 7 and training_splits(data)
