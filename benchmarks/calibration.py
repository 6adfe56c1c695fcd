"""How reliable scores are, and what one label does to AP: python benchmarks/calibration.py MODEL DATA

The curve is fitted on every other validation image and judged on the rest, and then the other way round.
"""

import sys

import msgspec
import numpy as np

from detkit.analysis.calibration import calibrate, rescore, stacked_classes
from detkit.analysis.evaluation import choose_split, predict_split
from detkit.analysis.thresholds import score_at
from detkit.boxes import Objects, iou
from detkit.dataset import read_dataset
from detkit.detector import Detector
from detkit.metrics import best_threshold, rank, score_detections

BINS = [0.1, 0.3, 0.5, 0.7, 0.85, 0.95, 1]
detector, data = Detector.load(sys.argv[1]), read_dataset(sys.argv[2])
card = detector.network.card = detector.card = msgspec.structs.replace(detector.card, calibration=None, one_label=None)
truth, plain = predict_split(detector, choose_split(data))
stacked = stacked_classes(data.train)


def on_other_images(most: int) -> list[Objects]:
    """Each half's answers, after calibrating on at most this many images of the other."""
    answers = list(plain)
    for half in (0, 1):
        images = np.random.default_rng(0).permutation(np.arange(1 - half, len(truth), 2))[:most]
        fitted, _ = calibrate(card, truth.take(images), [plain[i] for i in images], stacked)
        answers[half::2] = rescore(plain[half::2], fitted)
    return answers


def print_reliability(title: str, found: list[Objects]) -> None:
    ranking, cells, error = rank(truth, found), [], 0.0
    for low, high in zip(BINS, BINS[1:]):
        if (among := (low < ranking.scores) & (ranking.scores <= high)).any():
            score, right = ranking.scores[among].mean(), ranking.hits[among].mean()
            cells.append(f"{score:.2f}: {right:.2f} of {among.sum()}")
            error += abs(score - right) * among.sum() / (ranking.scores > BINS[0]).sum()
    print(f"{title}: mean gap {error:.3f}. Mean score: share right; {'; '.join(cells)}")


def print_answers(title: str, found: list[Objects]) -> None:
    threshold, doubled = best_threshold(rank(truth, found)) or 1, 0
    for each in (objects.over(threshold) for objects in found):
        doubled += ((iou(each.boxes, each.boxes) > 0.7) & (each.ids[:, None] < each.ids)).sum()
    ap, count_error = score_detections(truth, found)["ap"], score_at(truth, found, threshold)["count_error"]
    print(f"{title}: AP {100 * ap:.2f}, count error {count_error:.2f}, {doubled} pairs of labels on one object")


print_reliability("The head's scores", plain)
for most in (3, 10, len(truth) // 2):
    print_reliability(f"Calibrated on {most} images", on_other_images(most))
fitted, answers = calibrate(card, truth, plain, stacked)
print_answers("The head's scores", plain)
print_answers("Calibrated", rescore(plain, msgspec.structs.replace(fitted, one_label=None)))
print_answers("With one label", answers)
