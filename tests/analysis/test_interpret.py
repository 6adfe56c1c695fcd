import os
import re
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import make

from detkit.all import (
    DetectionInterpretation,
    Detector,
    Objects,
    detection_dls,
    detection_learner,
    evaluate,
    write_report,
)
from detkit.boxes import CROWD
from detkit.data.samples import ImageRecord, Sample, Split

NASTY = ["<img src=x onerror=document.title='run'>", "$\\frac$ & co"]


@pytest.fixture
def seen():
    """One mistake of each kind, on a 200 x 100 image."""
    a, b = NASTY
    path = make({"<b>&.jpg": None}).resolve() / "<b>&.jpg"
    truth = Objects.of([[x, 0, x + 20, 20] for x in (0, 30, 60, 90, 120)], [a] * 5, classes=NASTY)
    truth.flags[4] = CROWD
    rows = [(0, 0, a, 0.7), (1, 0, a, 0.6), (30, 0, b, 0.9), (70, 0, a, 0.8), (0, 60, a, 0.95), (120, 0, a, 0.9)]
    found = Objects.of(
        [[x, y, x + 20, y + 20] for x, y, *_ in rows], [row[2] for row in rows], [row[3] for row in rows], NASTY
    )
    return DetectionInterpretation(Split.of([Sample(ImageRecord(str(path)), truth)], NASTY), [found], 0.5)


def test_each_kind_of_mistake_is_counted(seen):
    errors = seen.errors()
    assert {kind: each["count"] for kind, each in errors.items()} == dict.fromkeys(errors, 1) | {
        "class and location": 0,
        "missed": 2,
    }
    assert all(errors[kind]["ap50"] > 0 for kind in ("class", "location", "background", "missed"))
    assert seen.confusion_matrix().tolist() == [[1, 1, 2], [0, 0, 0], [3, 0, 0]]
    assert seen.most_confused()[0] == ("background", NASTY[0], 3) and seen.worst_images() == [(0, 7)]
    assert [(each.kind, each.found.boxes[0, 0]) for each in seen.suspect_labels()] == [
        ("missing", 0),
        ("wrong class", 30),
        ("misplaced", 70),
    ]


def test_hits_misses_and_false_alarms_have_their_colours(seen):
    picture = np.asarray(seen.draw_image(0, 400))
    hit, miss, false_alarm = (61, 220, 85), (255, 225, 25), (255, 59, 59)
    shown = [[(side == colour).all(2).any() for colour in (hit, miss, false_alarm)] for side in np.hsplit(picture, 2)]
    assert shown == [[True, True, False], [True, False, True]]


def test_the_threshold_is_marked_at_its_precision_and_recall(seen):
    axis = seen.plot_precision_recall().axes[0]
    assert (axis.texts[0].get_text(), axis.texts[0].xy) == ("0.50", (1 / 4, 1 / 4))


def test_cost_follows_the_classes_that_occur(seen):
    """Tables over all of these classes would take 10 GB for the scores, and 80 GB for the confusions."""
    classes = [*map(str, range(99_998)), *NASTY]
    found = [replace(each, ids=each.ids + 99_998, classes=classes) for each in seen.found]
    many = DetectionInterpretation(seen.truth.renumbered(classes), found, 0.5)
    assert (many.scores, many.errors(), many.most_confused()) == (seen.scores, seen.errors(), seen.most_confused())
    assert write_report(many, "report.html").read_text("utf-8").count("<img") == 7


def test_nothing_labelled_and_nothing_found(seen):
    empty = DetectionInterpretation(seen.truth.keep_objects(seen.truth.objects.ids < 0), [seen.found[0][:0]], 0.5)
    assert (empty.scores["ap"], empty.scores["per_class"], empty.most_confused()) == (-1, {}, [])
    assert not empty.confusion_matrix().any() and write_report(empty, "report.html").exists()


def test_from_learner_agrees_with_eval_and_finds_a_removed_label(data, model):
    labels = data.train.keep_objects(data.train.places != 1)
    data = replace(data, splits={"train": data.train, "valid": labels})
    seen = DetectionInterpretation.from_learner(detection_learner(detection_dls(data), model))
    assert seen.scores["ap"] == pytest.approx(evaluate(Detector.load(model), data)["ap"], abs=1e-6)
    seen = DetectionInterpretation.from_detector(Detector.load(model), labels)
    assert [(each.kind, each.sample.path) for each in seen.suspect_labels()] == [("missing", data.train[0].path)]


def test_eval_writes_a_report_once(model, scenes, cli, refused):
    assert cli("eval", model, scenes, "--report=r.html")[0] == 0 and "Confusion matrix" in Path("r.html").read_text()
    assert "already exists" in refused("eval", model, scenes, "--report=r.html")


def test_the_report_stands_alone_and_names_stay_text_in_chromium(seen, tmp_path):
    if not (browser := next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)):
        pytest.skip("needs Chromium on the PATH")
    page = write_report(seen, tmp_path / "report.html")
    flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
    ]
    flags += [
        f"--user-data-dir={tmp_path / 'profile'}",
        *["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0),
    ]
    dom = subprocess.run(
        [browser, *flags, "--dump-dom", page.as_uri()], capture_output=True, text=True, timeout=120, check=True
    ).stdout
    sources = re.findall(r'<img alt="[^"]*" src="([^"]{10})', dom)
    assert sources == ["data:image"] * dom.count("<img") and len(sources) == 7
    assert "<title>detkit report</title>" in dom and "<td>&lt;img src=x" in dom and "<td>&lt;b&gt;&amp;.jpg</td>" in dom
