"""The Labeller, with the true labels playing the user: python benchmarks/labelling.py DATA... [--seeds 3]

work:  the boxes to draw or mend, and the proposals to delete, as shares of all true boxes
speed: retraining on 50 photos, and the time from accepting a photo to the page's next one
few:   `detkit train` on 5 and 10 photos, with and without holding some out, scored on the validation split
"""

import argparse
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image

from detkit.analysis.evaluation import predict_split
from detkit.boxes import Objects, iou
from detkit.data.samples import Dataset, Split
from detkit.data.splits import with_valid
from detkit.dataset import read_dataset
from detkit.detector import Detector
from detkit.labelling.agenda import Trail
from detkit.labelling.assistant import AHEAD, Assistant, Job
from detkit.labelling.labeller import Labeller
from detkit.labelling.proposer import Proposer
from detkit.memory import reuse_freed_memory
from detkit.metrics import rank, score_detections
from detkit.training.train import train_model


def shuffled(split: Split, seed: int) -> Split:
    return split.take(np.random.default_rng(seed).permutation(len(split)))


def paired(overlaps: np.ndarray, least: float) -> list[tuple[int, int]]:
    """Rows and columns that overlap by at least so much, each used once, the best first."""
    pairs, overlaps = [], overlaps.copy()
    while overlaps.size and overlaps.max() >= least:
        row, column = np.unravel_index(overlaps.argmax(), overlaps.shape)
        overlaps[row], overlaps[:, column] = 0, 0
        pairs.append((row, column))
    return pairs


def corrections(truth: Objects, proposed: Objects) -> np.ndarray:
    """The true boxes, those to draw or mend, and the proposals to delete. One with an IoU of 0.3 can be mended."""
    overlaps = iou(truth.boxes, proposed.boxes)
    right = paired(overlaps * (truth.ids[:, None] == proposed.ids), 0.7)
    for row, column in right:
        overlaps[row], overlaps[:, column] = 0, 0
    return np.array([len(truth), len(truth) - len(right), len(proposed) - len(right) - len(paired(overlaps, 0.3))])


def work(split: Split, seed: int, photos: int, every: int) -> np.ndarray:
    """The model retrains after `every` photos, as for a user who labels so many in the time that takes."""
    samples = {sample.record.path: sample for sample in shuffled(split, seed)}
    trail, assistant, counts = Trail([], list(samples)), Assistant(1000 * seed), np.zeros(3)
    for number in range(min(photos, len(split))):
        if number % every == 0:
            advice = assistant(Job(Split.of(map(samples.get, trail.shown[:-1]), split.classes), trail.ahead[:AHEAD]))
            trail.reorder(advice.first, advice.last)
        truth = samples[trail.photo].objects
        counts += corrections(truth, advice.proposals.get(trail.photo, truth[:0]))
        trail.forward()
    return 100 * counts[1:] / counts[0]


def retraining_seconds(split: Split) -> float:
    proposer, fifty = Proposer(), split.sample(50)
    proposer.learn_from(fifty)
    start = time.monotonic()
    proposer.learn_from(fifty)
    return time.monotonic() - start


def accepting_seconds(split: Split, scratch: Path) -> list[float]:
    """On copies of 12 megapixels, with a second for each photo, so that the model is always retraining."""
    truth, exif, seconds = {}, Image.Exif(), []
    exif[0x0112] = 6
    for number, sample in enumerate(split.sample(25)):
        path, scale = scratch / f"{number}.jpg", np.tile(np.divide((3024, 4032), sample.size_wh), 2)
        sample.load().resize((3024, 4032)).transpose(Image.Transpose.ROTATE_90).save(path, quality=95, exif=exif)
        truth[path] = sample.objects.with_boxes(sample.objects.boxes * scale)
    with Labeller(list(truth), scratch / "labels", split.classes) as labeller:
        for _ in range(10):
            labeller.accept(truth[labeller.photo])
        labeller.wait()
        while labeller.photo:
            start = time.monotonic()
            labeller.accept(truth[labeller.photo])
            seconds.append(time.monotonic() - start)
            time.sleep(1)
        assert "has learned" in labeller.widget.status, labeller.widget.status
    return seconds


def few(data: Dataset, photos: int, seed: int, hold_out: bool) -> list[float]:
    """AP50, AP, and F1 at the model's own threshold."""
    small = with_valid(replace(data, splits={"train": shuffled(data.train, seed).take(range(photos))}))
    with tempfile.TemporaryDirectory() as out:
        train_model(replace(small, made_split=None) if hold_out else small, out, seed=seed)
        detector = Detector.load(out)
    truth, found = predict_split(detector, data.valid)
    scores, ranking = score_detections(truth, found), rank(truth, found)
    hits = ranking.hits[ranking.scores >= detector.threshold]
    return [100 * scores["ap50"], 100 * scores["ap"], 200 * hits.sum() / (len(hits) + ranking.wanted.sum())]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="+", type=Path)
    parser.add_argument("--parts", nargs="+", choices=["work", "speed", "few"], default=["work", "speed"])
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--photos", type=int, default=100)
    parser.add_argument("--every", type=int, default=5)
    args = parser.parse_args()
    reuse_freed_memory()
    for folder in args.data:
        data, seeds = read_dataset(folder), range(args.seeds)
        if "work" in args.parts:
            mend, delete = np.median([work(data.train, seed, args.photos, args.every) for seed in seeds], 0)
            print(f"{folder.name}: draw or mend {mend:.0f}%, delete {delete:.0f}%", flush=True)
        if "speed" in args.parts:
            print(f"{folder.name}: retraining on 50 photos {retraining_seconds(data.train):.1f} s", flush=True)
            with tempfile.TemporaryDirectory() as scratch:
                seconds = accepting_seconds(data.train, Path(scratch))
            print(f"{folder.name}: accepting {np.median(seconds):.3f} s, at most {max(seconds):.3f} s", flush=True)
        for photos, hold_out in [(5, True), (5, False), (10, True), (10, False)] if "few" in args.parts else []:
            ap50, ap, f1 = np.median([few(data, photos, seed, hold_out) for seed in seeds], 0)
            print(f"{folder.name}, {photos=}, {hold_out=}: AP50 {ap50:.1f}, AP {ap:.1f}, F1 {f1:.0f}", flush=True)


if __name__ == "__main__":
    main()
