"""Calibrated scores, and one label for each object."""

from dataclasses import replace

import msgspec
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from detkit.all import Detector, detection_dls, detection_learner, evaluate
from detkit.analysis.calibration import calibrate, fit_calibration, rescore, stacked_classes
from detkit.boxes import Objects, iou
from detkit.data.samples import ImageRecord, Sample, Split
from detkit.detector import _one_label_between_tiles
from detkit.metrics import Ranking
from detkit.models.rescoring import calibrated, rescored
from detkit.models.spec import Architecture, Calibration, Card, OneLabel, Preprocessing, parse_card

CLASSES = ["a", "b", "c"]
CARD = Card("detect", CLASSES, Architecture("", "", "", (), {}), Preprocessing(64, 64), 0.3)
slopes = st.floats(0.1, 20)


def at(places, labels, scores=None):
    return Objects.of([[x, 0, x + 20, 20] for x in places], list(labels), scores, CLASSES)


def split_of(*objects):
    return Split.of([Sample(ImageRecord(f"{i}.jpg"), each) for i, each in enumerate(objects)], CLASSES)


def stacks(found):
    """The pairs of labels that one object has."""
    rows, columns = np.nonzero((iou(found.boxes, found.boxes) > 0.7) & (found.ids[:, None] < found.ids))
    return {(found.labels[row], found.labels[column]) for row, column in zip(rows, columns)}


@given(slopes, slopes, st.floats(-20, 20))
def test_any_curve_keeps_the_order_in_fp32(low, high, shift):
    chances = calibrated(torch.linspace(0, 1, 5000), Calibration(low, high, shift))
    assert (chances.diff() > 0).all() and chances[0] == 0 and chances[-1] <= 1


def modest(count, seed):
    """The detections of a model whose chance of a hit is nearly twice its score."""
    random = np.random.default_rng(seed)
    scores = np.sort(random.uniform(0.01, 0.55, count))[::-1]
    return Ranking(scores, np.zeros(count, int), random.random(count) < 1.8 * scores, np.array([count]))


def test_calibrated_scores_are_right_on_other_detections():
    other = modest(20_000, seed=1)
    chances = calibrated(torch.tensor(other.scores.copy()), fit_calibration(modest(5000, seed=0))).numpy()
    for low in (0.1, 0.4, 0.8):
        among = (low < chances) & (chances < low + 0.2)
        assert other.hits[among].mean() == pytest.approx(chances[among].mean(), abs=0.05)


def test_one_lucky_hit_makes_no_certainty_and_none_makes_no_curve():
    lucky = Ranking(np.array([0.4, 0.1]), np.zeros(2, int), np.array([True, False]), np.array([1]))
    assert 0.4 < calibrated(torch.tensor(0.4), fit_calibration(lucky)) < 0.8
    assert fit_calibration(lucky._replace(hits=np.zeros(2, bool))) is None


@given(st.integers(0, 999), st.sampled_from([(), (("a", "c"),)]), st.sampled_from([1, 0.05]), st.booleans())
def test_at_the_threshold_no_object_has_two_labels_that_do_not_stack(seed, stacked, strength, is_held_out):
    random = np.random.default_rng(seed)
    found = at(random.integers(0, 60, 20), random.choice(CLASSES, 20), strength * random.integers(1, 10, 20) / 9)
    truth = split_of(at(random.integers(0, 60, 8), random.choice(CLASSES, 8)))
    card, (answers,) = calibrate(CARD, truth, [found], stacked, is_held_out)
    assert stacks(answers.over(card.threshold)) <= set(stacked) and (card.calibration is None or is_held_out)
    assert len(answers) == 20 and (np.diff(answers.scores) <= 0).all() and parse_card(card.to_json(), "") == card


@given(st.integers(0, 999))
def test_tiles_and_the_network_follow_one_rule(seed):
    random, rule = np.random.default_rng(seed), OneLabel(stacked=(("a", "b"),))
    found = at(random.uniform(0, 40, 12), random.choice(CLASSES, 12), random.uniform(0.1, 1, 12))
    (wanted,) = rescore([found], msgspec.structs.replace(CARD, one_label=rule))
    assert _one_label_between_tiles(found, rule).scores == pytest.approx(wanted.scores, abs=1e-6)


def test_two_tiles_that_disagree_give_one_answer():
    def run(images):  # a class that depends on where the object lies in the tile
        boxes = [Image.fromarray(image.max(2) > 128).getbbox() for image in images]
        return np.array([[[*box, 0.9 - box[0] / 200, box[0] > 20]] for box in boxes])

    picture = Image.new("RGB", (112, 64))
    picture.paste("white", (51, 20, 61, 40))
    with_rule = msgspec.structs.replace(CARD, one_label=OneLabel())
    assert [len(Detector(card, run).predict(picture, tile=64)) for card in (CARD, with_rule)] == [2, 1]


def test_padding_stays_padding():
    card = msgspec.structs.replace(CARD, calibration=Calibration(0.1, 1, 5), one_label=OneLabel())
    rows = torch.tensor([[[0, 0, 9, 9, 0, 1], [0, 0, 9, 9, 0.5, 0]], [[0] * 6] * 2])
    assert (rescored(rows, card)[..., 4] > 0).tolist() == [[True, False], [False, False]]
    assert rows[0, 1, 4] == 0.5 and len(rescore([at([], [], [])], card)[0]) == 0


def test_a_slip_is_not_a_stack():
    apart, together = at([0, 30, 60], "abc"), at([0, 1, 60], "abc")
    assert stacked_classes(split_of(*[apart] * 20, together)) == ()
    assert stacked_classes(split_of(*[apart] * 20, *[together] * 3)) == (("a", "b"),)
    assert stacked_classes(split_of(*[apart] * 400, *[together] * 3)) == ()


def test_every_way_of_asking_a_learner_gives_the_same_calibrated_scores(data, model):
    learn, photo = detection_learner(detection_dls(data), model), data.valid[0].path
    test = learn.dls.test_dl([photo])
    (from_preds,), wanted = test.in_original_pixels(learn.get_preds(dl=test)[0]), learn.predict(photo, threshold=0)
    saved = Detector.load(Detector.from_learner(learn).save("new"))
    assert saved.card.calibration and saved.card == learn.current_card()
    assert abs(wanted.scores[0] - Detector.load(model).predict(photo, threshold=0).scores[0]) > 0.01
    for found in (from_preds, saved.predict(photo, threshold=0)):
        assert found.scores[:5] == pytest.approx(wanted.scores[:5], abs=1e-4)
    assert learn.validate()[-1] == pytest.approx(evaluate(saved, data)["ap"], abs=1e-6)

    again = detection_learner(detection_dls(data), "new")
    assert again.current_card() == saved.card  # the curve is fitted to the head's scores, not to its own
    again.fit(1, 1e-3)
    assert again.current_card(validate=False).calibration != saved.card.calibration


def test_training_images_give_no_curve(data, model):
    learn = detection_learner(detection_dls(replace(data, splits={"train": data.train, "valid": data.train})), model)
    assert learn.current_card().calibration is None and learn.current_card().one_label
