"""Writing predictions."""

import csv
import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from helpers import make, picture

from detkit.all import Detector, DetkitError, read_dataset
from detkit.inference import outputs
from detkit.inference.outputs import write_predictions


def test_one_bad_file_is_reported_and_names_do_not_collide(model, cli, refused):
    root = make({"a/x.jpg": None, "b/x.jpg": None, "b/X.png": None, "b/bad.jpg": "junk", "b/bad.mp4": "junk"})
    status, out, err = cli("predict", model, root, "missing.jpg", "--json", "--out", "out")
    lines = [json.loads(line) for line in out.splitlines()]
    assert status == 1 and all(name in err for name in ("bad.jpg", "bad.mp4", "missing.jpg"))
    assert len(lines) == len(list(Path("out").glob("*.jpg"))) == 3 and list(lines[0]) == [
        "image",
        "width",
        "height",
        "objects",
    ]
    assert "already exists" in refused("predict", model, root / "a", "--out", "out")


def test_every_output_reads_back_and_names_stay_text(model, scenes, cli):
    detector = Detector.load(model)
    detector.classes[:] = [f"={name}()" for name in detector.classes]
    wanted = detector.predict(scenes / "train")
    kinds = ["jsonl", "csv", "coco", "yolo", "voc"]
    assert (
        cli("predict", detector.save("m"), scenes / "train", "--out", "out", *(f"--to={kind}" for kind in kinds))[0]
        == 0
    )
    for name in ("predictions.jsonl", "predictions.csv", *kinds[2:]):
        objects = read_dataset(f"out/{name}", valid_fraction=0)["all"].objects
        assert objects.labels == [label for each in wanted for label in each.labels]
        assert np.allclose(objects.boxes, np.vstack([each.boxes for each in wanted]), atol=0.011)
    assert all(
        row["label"].startswith("'=")
        for row in csv.DictReader(Path("out/predictions.csv").read_text("utf-8-sig").splitlines())
    )


def test_scoring_predictions_equals_eval(model, scenes, cli):
    Path("found.jsonl").write_text(cli("predict", model, scenes / "train", "--json", "--threshold=0")[1])
    scored = json.loads(cli("score", scenes, "found.jsonl", "--split=train", "--json")[1])
    assert scored["ap50"] > 0.9 and scored["ap"] == pytest.approx(
        json.loads(cli("eval", model, scenes, "--split=train", "--json")[1])["ap"], abs=1e-3
    )


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_odd_file_names_reach_every_output(model, data, cli):
    Path("in").mkdir()
    for name in (os.fsdecode(b"caf\xe9.jpg"), "two\nlines.jpg", "x" * 251 + ".jpg"):
        data.train[0].load().save(Path("in", name))
    status, _, err = cli("predict", model, "in", "--out=out", *(f"--to={kind}" for kind in outputs.OUTPUTS))
    assert status == 0, err
    assert len(list(Path("out").glob("*.jpg"))) == 3
    for kind in ("coco", "yolo", "voc"):
        again = read_dataset(f"out/{kind}", valid_fraction=0)["all"]
        assert len(again) == 3 and again.counts.all() and all(record.found for record in again.records)


def test_a_class_name_that_a_format_cannot_hold_is_refused_before_any_work():
    work = (pytest.fail("a prediction was asked for") for _ in range(1))
    with pytest.raises(DetkitError, match="(?i)voc"):
        write_predictions(work, ["a\x01b"], "out", ["jsonl", "voc"])
    assert not Path("out").exists()


@pytest.mark.parametrize("kinds", [["coco", "images", "yolo", "csv"], ["csv", "yolo", "images", "coco"]])
def test_one_failed_output_loses_no_other(model, data, monkeypatch, kinds):
    def write_dataset(data, out, format, write=outputs.write_dataset):
        if format == "coco":
            raise OSError(28, "No space left on device")
        write(data, out, format)

    def draw_only_files(found, longest, draw=outputs.Prediction.draw):
        if found.path is None:
            raise ValueError("too wide")
        return draw(found, longest)

    monkeypatch.setattr(outputs, "write_dataset", write_dataset)
    monkeypatch.setattr(outputs.Prediction, "draw", draw_only_files)
    detector = Detector.load(model)
    with pytest.raises(DetkitError, match=r"too wide.*coco \(No space left.*whole in .*yolo"):
        write_predictions(detector.stream([picture(0), data.train[0].path]), detector.classes, "out", kinds)
    assert len(read_dataset("out/yolo")["all"]) == 2 and len(list(Path("out").glob("*.jpg"))) == 1
    assert data.train[0].path.name in Path("out/predictions.csv").read_text("utf-8-sig")
    assert not list(Path("out").glob(".*"))
