"""Figures at a threshold, choosing one, and comparing models."""

import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detkit.analysis.interpret import DetectionInterpretation
from detkit.analysis.thresholds import score_at, threshold_for
from detkit.boxes import DIFFICULT, Objects
from detkit.data.samples import ImageRecord, Sample, Split
from detkit.detector import DetkitError
from detkit.metrics import rank

CLASSES = ["a", "b", "c"]


def at(places, labels, scores=None):
    return Objects.of([[x, 0, x + 20, 20] for x in places], labels, scores, CLASSES)


def split_of(objects):
    return Split.of([Sample(ImageRecord(f"{i}.jpg"), each) for i, each in enumerate(objects)], CLASSES)


def muddle(seed):
    """Crowded labels, and detections near them with tied scores."""
    random = np.random.default_rng(seed)
    truth = [at(random.integers(0, 90, n), list(random.choice(CLASSES, n))) for n in (6, 0, 3)]
    truth[0].flags[0] = DIFFICULT
    found = [at(random.integers(0, 90, n), list(random.choice(CLASSES, n)), random.integers(1, 9, n) / 9) for n in (14, 2, 8)]  # fmt: skip
    return split_of(truth), found


def test_each_figure_by_hand():
    truth = split_of([at([0, 30, 60], "aaa"), at([0, 30], "ab"), at([], [])])
    truth.objects.flags[2] = DIFFICULT
    found = [at([0, 30, 60], "aaa", [0.9, 0.2, 0.9]), at([0, 60], "aa", [0.8, 0.7]), at([0], "c", [0.5])]
    assert score_at(truth, found, 0.5) == {
        "threshold": 0.5,
        "precision": 2 / 4,
        "recall": 2 / 4,
        "count_error": 4 / 3,
        "per_class_objects": {"a": 3, "b": 1, "c": 0},
        "per_class_found": {"a": 3, "b": 0, "c": 1},
        "per_class_precision": {"a": 2 / 3, "b": -1, "c": 0},
        "per_class_recall": {"a": 2 / 3, "b": 0, "c": -1},
        "per_class_count_error": {"a": 2 / 3, "b": 1 / 3, "c": 1 / 3},
    }


@given(st.integers(0, 999), st.sampled_from([("precision", "recall"), ("recall", "precision")]), st.floats(0.05, 0.6))
def test_the_chosen_threshold_meets_the_goal_and_none_does_better(seed, names, goal):
    (asked, other), (truth, found) = names, muddle(seed)
    tried = [score_at(truth, found, ninths / 9) for ninths in range(1, 9)]
    if good := [each[other] for each in tried if each[asked] >= goal]:
        chosen = score_at(truth, found, threshold_for(rank(truth, found), **{asked: goal}))
        assert chosen[asked] >= goal and chosen[other] == max(good)
    else:
        with pytest.raises(DetkitError, match=f"No threshold gives a {asked}"):
            threshold_for(rank(truth, found), **{asked: goal})


@given(st.integers(0, 999))
def test_the_errors_the_matrix_and_the_figures_tell_one_story(seed):
    seen = DetectionInterpretation(*muddle(seed), 0.4)
    matrix, counts = seen.confusion_matrix(), {kind: each["count"] for kind, each in seen.errors().items()}
    hits, wrong = np.trace(matrix), sum(count for _, count in seen.worst_images())
    assert wrong == sum(counts.values()) + counts["class"]
    assert counts.pop("missed") == matrix[:, -1].sum() and counts.pop("class") == matrix[:-1, :-1].sum() - hits
    assert sum(counts.values()) == matrix[-1].sum()
    assert (seen.scores["precision"], seen.scores["recall"]) == (hits / matrix[:, :-1].sum(), hits / matrix[:-1].sum())


def test_the_printed_threshold_gives_those_answers_in_predict(model, scenes, cli, refused):
    lines = cli("eval", model, scenes, "--split=train", "--recall=0.5")[1].splitlines()
    figures = dict(line.split() for line in lines[: lines.index("")])
    assert (figures["precision"], figures["recall"]) == ("100.0", "50.0")
    out = cli("predict", model, scenes / "train", "--json", "--threshold", figures["threshold"])[1]
    assert sum(len(json.loads(line)["objects"]) for line in out.splitlines()) == 8
    assert "No threshold gives a recall of 1" in refused("eval", model, scenes, "--recall=1")
    with pytest.raises(SystemExit):
        cli("eval", model, scenes, "--precision=95")


def test_several_models_give_one_table_and_one_report(model, scenes, cli):
    models = [str(model), str(model.with_name("model_v2"))]
    both = json.loads(cli("eval", *models, scenes, "--json", "--report=r.html")[1])
    assert list(both) == models and both[models[1]] == json.loads(cli("eval", models[1], scenes, "--json")[1])
    assert cli("eval", *models, scenes)[1].split()[:3] == ["figure", *models]
    page = Path("r.html").read_text("utf-8")
    assert page.count("<h2>Scores") == 1 and page.count("<h2>Worst") == 2 and "model_v2 on valid_" in page
