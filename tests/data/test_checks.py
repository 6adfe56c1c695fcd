"""What `check` counts and finds."""

import json
from pathlib import Path

from helpers import CAT, DOG, coco, make, snapshot, voc

from detkit.data.checks import check_dataset
from detkit.dataset import read_dataset


def test_check_names_every_problem_and_its_place(cli):
    labels = {
        "train/a": voc(CAT, CAT, ["cat", 5, 5, 5, 9], ["Cat", 150, 50, 260, 90], ["cat", 1, 1, 1.5, 9]),
        "train/cut": voc(CAT),
        "train/junk": voc(CAT),
        "train/resized": voc(CAT, size=(400, 200)),
        "train/gone": voc(CAT, name="gone.jpg"),
        "valid/twin": voc(DOG),
    }
    root = make(
        {f"{name}.xml": xml for name, xml in labels.items()}
        | dict.fromkeys(["train/a.jpg", "train/resized.jpg", "train/new.jpg"])
    )
    photo = (root / "train/a.jpg").read_bytes()
    make({"train/cut.jpg": photo[:-300], "train/junk.jpg": "junk", "valid/twin.jpg": photo})
    before = snapshot(root)
    status, out, _ = cli("check", root, "--json")
    report = json.loads(out)
    assert status == 0 and snapshot(root) == before
    assert report["splits"] == {"train": {"images": 5, "boxes": 8}, "valid": {"images": 1, "boxes": 1}}
    found = {p["kind"]: f"{Path(p['file']).name} {p['message']}" for p in report["problems"]}
    wanted = {
        "duplicate_box": "a.xml object 2",
        "empty_box": "a.xml object 3",
        "outside_box": "a.xml object 4",
        "tiny_box": "a.xml object 5",
        "class_case": "a.xml object 1",
        "class_not_in_train": "twin.xml object 1",
        "truncated_image": "cut.jpg",
        "unreadable_image": "junk.jpg",
        "size_mismatch": "resized.xml declares 400x200",
        "label_without_image": "gone.xml",
        "unlabelled_image": "new.jpg",
        "split_overlap": "twin.jpg",
    }
    assert {kind: text[: len(wanted.get(kind, ""))] for kind, text in found.items()} == wanted
    assert all(kind in cli("check", root)[1] for kind in wanted)


def test_the_notebook_display_keeps_names_as_text():
    name = "<script>$x^$"
    page = check_dataset(
        read_dataset(make({"a.jpg": None, "a.json": coco({"a.jpg": [[name, 1, 1, 9, 9]]}, [name])}))
    )._repr_html_()
    assert "<script>" not in page and "&lt;script&gt;" in page and page.count("data:image/png") == 2


def test_ignored_boxes_are_counted_apart():
    file = coco({"a.jpg": [CAT, DOG, ["dog", 5, 5, 50, 50]]})
    file["annotations"][1]["iscrowd"], file["annotations"][2]["ignore"] = 1, 1
    check = check_dataset(read_dataset(make({"a.jpg": None, "a.json": file})))
    assert check.to_json()["ignored"] == {"train": 2} and check.class_counts() == {"train": [1, 0]}
    assert "3 boxes (2 of them ignored" in check.summary()
    assert ["(ignored)", "2"] in [line.split() for line in repr(check).splitlines()]


def test_a_folder_that_cannot_train_can_be_checked(cli, refused):
    root = make({"a.txt": "0 .25 .35 .3 .5"} | dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"]))
    status, out, _ = cli("check", root)
    assert status == 0 and "stop at 1 problem" in out.splitlines()[-1] and "2 of 3 images" in out.splitlines()[-1]
    assert "--no-label-file" in refused("convert", root, "out", "--to", "coco")
