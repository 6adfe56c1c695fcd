"""Each format's traps, on files that the tests write."""

import base64
import json
import shutil
import zipfile
from pathlib import Path

import pandas as pd
import pytest
from helpers import CAT, DOG, boxes_of, coco, kinds, make, snapshot, voc

from detkit._support.messages import DetkitError
from detkit.dataset import read_dataset

CAFE = ["café", *CAT[1:]]
PERCENT = {"x": 10, "y": 10, "width": 30, "height": 50, "rectanglelabels": ["café"]}
REGION = {"original_width": 200, "original_height": 100, "value": PERCENT}
CVAT_BOX = '<box label="café" xtl="20" ytl="10" xbr="80" ybr="60"/>'
ONE_BOX = {
    "coco": {"labels.json": coco({"a.jpg": [CAFE]}, ["café"])},
    "voc": {"a.xml": voc(CAFE)},
    "yolo": {"a.txt": "0 0.25 0.35 0.3 0.5\n", "data.yaml": "names: [café]\n"},
    "csv": {"labels.csv": "filename,class,xmin,ymin,xmax,ymax\na.jpg,café,20,10,80,60\n"},
    "labelme": {
        "a.json": {
            "imagePath": "C:\\old\\b.jpg",
            "shapes": [{"label": "café", "shape_type": "rectangle", "points": [[80, 60], [20, 10]]}],
        }
    },
    "cvat": {
        "annotations.xml": f'<annotations><image name="a.jpg" width="200" height="100">{CVAT_BOX}</image></annotations>'
    },
    "label_studio": {
        "export.json": [{"data": {"photo": "/data/upload/1/3f9a2c1e-a.jpg"}, "annotations": [{"result": [REGION]}]}]
    },
    "createml": {
        "all.json": [
            {
                "imagefilename": "a.jpg",
                "annotation": [{"label": "café", "coordinates": {"x": 50, "y": 35, "width": 60, "height": 50}}],
            }
        ]
    },
}
LITTER = {
    ".DS_Store": b"\0\1",
    "._a.xml": b"\0\5",
    "__MACOSX/a.json": "{",
    ".ipynb_checkpoints/a-checkpoint.txt": "0 1 1 1 1",
    "Thumbs.db": b"\0",
    "README.txt": "Notes",
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("format", ONE_BOX)
def test_files_saved_on_windows_read_like_clean_ones(format, encoding):
    texts = {
        name: c if isinstance(c, str) else json.dumps(c, ensure_ascii=False, indent=1)
        for name, c in ONE_BOX[format].items()
    }
    root = make(
        {"A.JPG": None, **LITTER, **{name: text.replace("\n", "\r\n").encode(encoding) for name, text in texts.items()}}
    )
    before, data = snapshot(root), read_dataset(root)
    assert (data.format, boxes_of(data), data.problems) == (format, {"A.JPG": [CAFE]}, [])
    assert snapshot(root) == before


@pytest.mark.parametrize("format", ONE_BOX)
def test_a_zip_or_the_label_file_will_do(format):
    root = make({"a.jpg": None, **ONE_BOX[format]}, "outer/my export")
    for source in (shutil.make_archive("export", "zip", "outer"), root / list(ONE_BOX[format])[-1]):
        assert boxes_of(read_dataset(source)) == {"a.jpg": [CAFE]}


@pytest.mark.parametrize(
    "table",
    [
        "Class;YMax;XMax;YMin;XMin;File Name\ncat;60,0;80,0;10,0;20,0;a.jpg\n;;;;;\n",
        "sep=;\nSurvey of pets;;\n\nimage;label;x1;y1;x2;y2\na.jpg;cat;20;10;80;60",
        "image\tlabel\tleft\ttop\twidth\theight\nimages\\a.jpg\t cat \t20\t10\t60\t50\n",
        "image,label,x_center,y_center,w,h\na,cat,0.25,0.35,0.3,0.5\n",
        'image_id,width,height,bbox,label\na,200,100,"[20.0, 10.0, 60.0, 50.0]",cat\n',
        "a.jpg,20,10,80,60,cat\n",
        "cat,20,10,60,50,a.jpg,200,100\n",
        'ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\na,x,/m/01,1,"0,1","0,4","0,1","0,6",-1\n',
    ],
)
def test_tables(table):
    root = make({"a.jpg": None, "boxes.csv": table, "class-descriptions-boxable.csv": "/m/01,cat\n"})
    assert boxes_of(read_dataset(root)) == {"a.jpg": [CAT]}


def test_thousands_marks_are_settled_by_the_file_or_refused():
    head = "image;label;xmin;ymin;xmax;ymax\n"
    assert boxes_of(read_dataset(make({"a.csv": head + "a.jpg;cat;20,5;10;1.200;60"})))["a.jpg"] == [
        ["cat", 20.5, 10, 1200, 60]
    ]
    with pytest.raises(DetkitError, match="line 2: '1,200'"):
        read_dataset(make({"a.csv": head + "a.jpg;cat;20;10;1,200;60"}))


def test_names_and_ids_stay_as_typed():
    names = ["no", "007", "1.10", "null", "NA", "1e3", "12:30"]
    yolo = make(
        {
            "images/a.jpg": None,
            "labels/a.txt": "1 .5 .5 .2 .2",
            "data.yaml": "names:\n" + "".join(f"  {i}: {n}\n" for i, n in enumerate(names)),
        }
    )
    assert read_dataset(yolo).classes == names
    rows = "".join(f"007,{name},1,1,5,5\n" for name in names)
    table = make({"007.jpg": None, "7.jpg": None, "a.csv": "image,label,x1,y1,x2,y2\n" + rows}, "table")
    assert [row[0] for row in boxes_of(read_dataset(table))["007.jpg"]] == names


def test_dataframes_and_records():
    root = make({"a.jpg": None, "b.jpg": None})
    rows = [{"Image": "a.jpg", "Label": 3, "XMin": 20, "YMin": 10, "XMax": 80, "YMax": 60}, {"Image": "b.jpg"}]
    for source in (rows, pd.DataFrame(rows)):
        assert boxes_of(read_dataset(source, images=root)) == {"a.jpg": [["3", *CAT[1:]]], "b.jpg": []}
    with pytest.raises(DetkitError, match="needs columns"):
        read_dataset([{"image": "a.jpg"}])


def test_yolo_rows():
    rows = "0 0.25 0.35 0.3 0.5\n\n1.0 0.5 0.3 0.9 0.4 0.8 0.9 0.55 0.8\n0 0.5 0.5 0 0\n7 .5 .5 .1 .1\n0 50 35 60 50\n0 .5 .5\n"
    files = {"train/images/a.v2.jpg": None, "train/labels/a.v2.txt": rows, "train/images/empty.jpg": None}
    data = read_dataset(
        make({**files, "data.yaml": "train: /content/x/train/images\nnames: [cat, dog]\ndownload: touch ran"})
    )
    assert boxes_of(data) == {"a.v2.jpg": [CAT, DOG], "empty.jpg": []} and not Path("ran").exists()
    assert sorted(p.message[:6] for p in data.problems if p.kind != "no_label_file") == [
        "line 4",
        "line 5",
        "line 6",
        "line 7",
    ]


@pytest.mark.parametrize(
    "config",
    [
        {},
        {"data.yaml": "path: ../datasets/pets\ntrain: images/train\nval: [images/val]\nnames: {0: cat, 1: dog}"},
        {
            "data.yaml": "train: D:\\pets\\images\\train\nval: val.txt\nnames: [cat, dog]",
            "val.txt": "./images/val/a.jpg",
        },
        {
            "obj.data": "train = data/t.txt\nvalid = data/v.txt\nnames = data/obj.names",
            "obj.names": "cat\ndog",
            "t.txt": "data/images/train/a.jpg",
            "v.txt": "data/images/val/a.jpg",
        },
    ],
)
def test_yolo_layouts_with_one_name_in_two_splits(config):
    files = {
        "images/train/a.jpg": None,
        "images/val/a.jpg": None,
        "labels/train/a.txt": "0 .25 .35 .3 .5",
        "labels/val/a.txt": "1 .7 .6 .4 .6",
    }
    data = read_dataset(make({**files, **(config or {"classes.txt": "cat\ndog\n"})}))
    assert (boxes_of(data, "train"), boxes_of(data, "valid")) == ({"a.jpg": [CAT]}, {"a.jpg": [DOG]})
    assert data.valid[0].path.parent.name == "val" and not data.problems


def test_a_yaml_can_point_elsewhere():
    root = make({"images/train/a.jpg": None, "labels/train/a.txt": "0 .25 .35 .3 .5 1 1 2"}).resolve()
    config = make({"pets.yaml": f"path: {root}\ntrain: images/train\nkpt_shape: [1, 3]\nnames: [cat]"}, "configs")
    assert boxes_of(read_dataset(config / "pets.yaml")) == {"a.jpg": [CAT]}


def test_voc_lists_parts_and_origins():
    part = "<part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part><difficult>1</difficult>"
    files = {f"JPEGImages/{name}.jpg": None for name in "abc"} | {f"Annotations/{name}.xml": voc(CAT) for name in "bc"}
    lists = {"train": "a", "val": "b", "trainval": "a\nb", "cat_train": "a  1"}
    files |= {f"ImageSets/Main/{name}.txt": text for name, text in lists.items()} | {"SegmentationClass/b.png": None}
    root = make({**files, "Annotations/a.xml": voc(DOG, name="IMG_1.png").replace("<object>", "<object>" + part)})
    data = read_dataset(root)
    assert (boxes_of(data, "train"), boxes_of(data, "valid")) == ({"a.jpg": [DOG]}, {"b.jpg": [CAT]})
    assert data.train.objects.ignored.all() and kinds(data.problems) == ["unlisted_image"]
    assert boxes_of(read_dataset(root, voc_origin="devkit"))["b.jpg"] == [["cat", 19, 9, 80, 60]]


def test_one_broken_file_of_many_costs_its_image_alone():
    data = read_dataset(make({"a.jpg": None, "b.jpg": None, "a.xml": voc(CAT), "b.xml": voc(CAT)[:-20]}))
    assert boxes_of(data) == {"a.jpg": [CAT]} and "unreadable_labels" in kinds(data.problems)


def test_coco_splits_join_classes_by_name():
    files = {"train/a.jpg": None, "valid/a.jpg": None, "train/_annotations.coco.json": coco({"a.jpg": [CAT]})}
    data = read_dataset(make({**files, "valid/_annotations.coco.json": coco({"a.jpg": [DOG]}, ("dog", "cat"))}))
    assert data.classes == ["cat", "dog"] and boxes_of(data, "valid") == {"a.jpg": [DOG]}


def test_a_missing_image_does_not_borrow_a_namesake():
    data = read_dataset(make({"left/1.jpg": None, "all.json": coco({"left/1.jpg": [CAT], "right/1.jpg": [DOG]})}))
    assert [sample.objects.labels for sample in data["all"] if sample.record.found] == [["cat"]]
    assert kinds(data.problems) == ["missing_image"]


def test_turned_shapes_become_their_enclosing_box():
    cvat = (
        CVAT_BOX.replace("/>", ' rotation="90"/>')
        + '<ellipse label="e" cx="50" cy="50" rx="30" ry="10" rotation="90"/><points label="p" points="1,1"/>'
    )
    data = read_dataset(
        make({"a.jpg": None, "a.xml": f'<annotations><image name="a.jpg">{cvat}</image></annotations>'})
    )
    assert boxes_of(data)["a.jpg"] == [["café", 25, 5, 75, 65], ["e", 40, 20, 60, 80]] and kinds(data.problems) == [
        "unsupported_shape"
    ]
    turned = {**REGION, "value": {**PERCENT, "x": 50, "rotation": 90}}
    tasks = [
        {"data": {"image": "a.jpg"}, "annotations": [{"result": [turned]}, {"was_cancelled": True, "result": [REGION]}]}
    ]
    assert boxes_of(read_dataset(make({"a.jpg": None, "a.json": tasks}, "studio")))["a.jpg"] == [
        ["café", 50, 10, 100, 70]
    ]


def test_unlabelled_tasks_are_not_negatives():
    tasks = [
        {"image": "a.jpg", "annotation_id": 1, "label": [REGION | PERCENT]},
        {"image": "b.jpg", "annotation_id": ""},
    ]
    data = read_dataset(make({"a.jpg": None, "b.jpg": None, "min.json": tasks}))
    assert boxes_of(data) == {"a.jpg": [CAFE]} and kinds(data.problems) == ["unlabelled_image"]


def test_labelme_circles_groups_and_embedded_images():
    image = base64.b64encode((make({"x.jpg": None}, "elsewhere") / "x.jpg").read_bytes()).decode()
    halves = [
        {"label": "cat", "group_id": 1, "points": points}
        for points in ([[20, 10], [30, 10], [30, 60]], [[70, 20], [80, 20], [80, 30]])
    ]
    shapes = [*halves, {"label": "ball", "shape_type": "circle", "points": [[50, 50], [53, 54]]}]
    data = read_dataset(make({"a.json": {"imagePath": "a.jpg", "imageData": image, "shapes": shapes}}))
    assert boxes_of(data) == {"a.jpg": [CAT, ["ball", 45, 45, 55, 55]]} and data.train[0].load().size == (200, 100)


def test_ambiguity_is_refused_with_the_option_that_settles_it():
    root = make({"a.jpg": None, **ONE_BOX["voc"], **ONE_BOX["csv"]})
    with pytest.raises(DetkitError, match="voc.*csv.*format="):
        read_dataset(root)
    assert read_dataset(root, format="csv").format == "csv"
    root = make({"day/a.jpg": None, "night/a.jpg": None, **ONE_BOX["csv"]}, "two")
    with pytest.raises(DetkitError, match="images="):
        read_dataset(root)
    assert read_dataset(root, images=root / "night").train[0].path.parent.name == "night"


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "No labels found"),
        ({"train.json": coco({"a.jpg": [CAT]}), "valid.json": '{\n"images": [,'}, r"valid.json: line 2: broken JSON"),
        ({"a.json": '{"shapes":' + "[" * 100_000}, "nested"),
        ({"a.xml": "<annotation>" + "<a>" * 5000 + "</a>" * 5000 + "</annotation>"}, "nested"),
        ({"data.yaml": "names: " + "[" * 50_000}, "nested"),
        ({"data.yaml": "names: {999999999: cat}"}, "between 0 and"),
        ({"a.xml": '<!DOCTYPE a [<!ENTITY e SYSTEM "a.jpg">]>' + voc(["&e;", 1, 1, 5, 5])}, "entities"),
        ({"a.csv": "file,kind\na.jpg,cat"}, "needs columns"),
        ({"v1.json": coco({"a.jpg": [CAT]}), "v2.json": coco({"a.jpg": [DOG]})}, "differently"),
    ],
)
def test_bad_files_name_their_cause(files, cause):
    with pytest.raises(DetkitError, match=cause):
        read_dataset(make({"a.jpg": None, **files}))


@pytest.mark.parametrize("name", ["../out.txt", "a/../../out.txt", "..\\out.txt", "C:/out.txt"])
def test_a_zip_cannot_write_outside_its_folder(name):
    with zipfile.ZipFile("bad.zip", "w") as archive:
        archive.writestr(name, "x")
    with pytest.raises(DetkitError, match="outside"):
        read_dataset("bad.zip")


def test_a_zip_past_the_limit_is_refused_before_unpacking():
    with zipfile.ZipFile("bomb.zip", "w") as archive:
        archive.writestr("a.txt", "x")
        archive.filelist[0].file_size = 3 * 10**9
    with pytest.raises(DetkitError, match="past the limit"):
        read_dataset("bomb.zip")


def test_pascal_2007_is_downloaded_through_fastai(monkeypatch):
    root = make({"train/a.jpg": None, "segmentation/a.png": None, "valid.json": coco({"a.jpg": [CAT]})}).resolve()
    monkeypatch.setattr(
        "fastai.data.external.untar_data", lambda url: root if url.endswith("pascal_2007.tgz") else None
    )
    assert boxes_of(read_dataset("pascal_2007"), "valid") == {"a.jpg": [CAT]}


def test_a_label_whose_image_is_gone_takes_none_from_another_split():
    files = {"train/images/1.jpg": None, "valid/images/2.jpg": None, "valid/labels/2.txt": "0 .25 .35 .3 .5"}
    data = read_dataset(make({**files, "valid/labels/1.txt": "0 .25 .35 .3 .5"}))
    assert list(boxes_of(data, "valid")) == ["2.jpg"] and "label_without_image" in kinds(data.problems)


def test_frames_of_many_videos_share_their_names():
    frames = [f"video{video}/{frame}" for video in range(12) for frame in range(3)]
    files = {f"JPEGImages/{name}.jpg": None for name in frames}
    data = read_dataset(make(files | {f"Annotations/{name}.xml": voc([name, 1, 1, 9, 9]) for name in frames}))
    assert len(data["all"]) == 36 and all(s.record.path.endswith(f"{s.objects.labels[0]}.jpg") for s in data["all"])


def test_a_total_row_is_no_image_and_a_null_label_is_no_class():
    table = "image,label,x1,y1,x2,y2\na.jpg,cat,２０．０,10,80,60\nTotal,,20,10,80,60\n"
    data = read_dataset(make({"a.jpg": None, "a.csv": table}))
    assert boxes_of(data) == {"a.jpg": [CAT]} and kinds(data.problems) == ["bad_label"]
    data = read_dataset(
        make({"a.jpg": None, "a.json": {"shapes": [{"label": None, "points": [[1, 1], [9, 9]]}]}}, "null")
    )
    assert data.classes == [] and kinds(data.problems) == ["bad_label"]
