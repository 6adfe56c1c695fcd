import json

import numpy as np
import pytest
from helpers import CAT, coco, make
from hypothesis import given
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detkit.analysis.evaluation import score_file
from detkit.boxes import CROWD, DIFFICULT, Objects
from detkit.data.samples import ImageRecord, Sample, Split
from detkit.dataset import read_dataset
from detkit.metrics import best_threshold, match, rank, score_detections

FIGURES = [
    "ap",
    "ap50",
    "ap75",
    "ap_small",
    "ap_medium",
    "ap_large",
    "ar1",
    "ar10",
    "ar100",
    "ar_small",
    "ar_medium",
    "ar_large",
]


def one_image(objects):
    return Split.of([Sample(ImageRecord("a.jpg"), objects)], objects.classes)


@given(seed=st.integers(0, 10**6))
def test_coco_figures_equal_pycocotools(tmp_path_factory, seed):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("coco")
    image_ids, annotations, results = rng.permutation(50)[:5].tolist(), [], []
    for number in range(30):
        where = {"image_id": image_ids[rng.integers(4)], "category_id": int(rng.choice([0, 7, 90]))}
        box = np.concatenate([rng.uniform(0, 100, 2), rng.uniform(5, 150, 2)]).round(2)
        annotations.append(
            {
                **where,
                "id": number,
                "bbox": box.tolist(),
                "area": 0.7 * box[2] * box[3],
                "iscrowd": int(rng.random() < 0.15),
            }
        )
        for _ in range(rng.integers(1, 4)):  # scores of one decimal, so that many tie
            results.append(
                {**where, "bbox": (box * rng.uniform(0.85, 1.15, 4)).tolist(), "score": round(rng.random(), 1)}
            )
    truth = {
        "images": [{"id": i, "file_name": f"{i}.jpg"} for i in image_ids],
        "categories": [{"id": i, "name": f"c{i}"} for i in (90, 0, 7, 3)],
        "annotations": annotations,
    }
    make({"truth.json": truth, "found.json": results}, folder)
    ours = score_file(read_dataset(folder / "truth.json", valid_fraction=0), folder / "found.json")
    oracle = COCO()
    # pycocotools takes annotation id 0 for "unmatched".
    oracle.dataset = {**truth, "info": {}, "annotations": [{**each, "id": each["id"] + 1} for each in annotations]}
    oracle.createIndex()
    evaluation = COCOeval(oracle, oracle.loadRes(results), "bbox")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert [ours[name] for name in FIGURES] == pytest.approx(evaluation.stats, abs=1e-6)


@pytest.mark.parametrize(
    ("truth", "found", "wanted"),
    [
        (
            "tests/test_coco_eval/gts/sampled_gts_bbox_area.json",
            "../cocoapi/instances_val2014_fakebbox100_results.json",
            "0.503647 0.696973 0.571667 0.593252 0.557991 0.489363 0.386813 0.593680 0.595353 0.654764 0.603130 0.553744",
        ),
        (
            "database/gts/coco_format_v1",
            "database/dets/coco_format",
            "0.346958 0.610030 0.353714 0.075181 0.339482 0.497881 0.373505 0.520647 0.522570 0.158333 0.446662 0.580923",
        ),
        ("toyexample/gts_coco_format", "toyexample/dets_coco_format/coco_dets.json", "0.597923 0.890264"),
    ],
)
def test_known_pairs(shared, cli, truth, found, wanted):
    folder, wanted = shared / "formats/public/review_metrics", [float(value) for value in wanted.split()]
    scores = json.loads(cli("score", folder / truth, folder / found, "--json")[1])
    assert [scores[name] for name in FIGURES[: len(wanted)]] == pytest.approx(wanted, abs=1e-6)


def test_no_detections_score_zero_and_strangers_are_refused(cli, refused):
    stranger = {"image_id": 5, "category_id": 1, "bbox": [0, 0, 1, 1], "score": 1}
    root = make({"truth.json": coco({"a.jpg": [CAT]}), "none.json": [], "other.json": [stranger]})
    scores = json.loads(cli("score", root / "truth.json", root / "none.json", "--json")[1])
    assert (scores["ap"], scores["ar100"], scores["voc_map"], scores["per_class"]) == (0, 0, 0, {"cat": 0})
    assert "image id 5" in refused("score", root / "truth.json", root / "other.json")
    assert "no scores" in refused("score", root / "truth.json", root / "truth.json")


def test_dense_scenes_are_not_cut_at_100():
    boxes = np.arange(300)[:, None] * 20 + [0, 0, 10, 10]
    found = Objects.of(boxes, ["cell"] * 300, np.linspace(1, 0.5, 300))
    scores = score_detections(one_image(Objects.of(boxes, ["cell"] * 300)), [found])
    assert (scores["ap"], scores["max_detections"]) == (pytest.approx(1), 300)


def test_voc_rules_and_the_best_threshold():
    boxes = np.arange(4)[:, None] * 20 + [0, 0, 10, 10]
    truth = Objects.of(boxes[:3], ["a"] * 3)
    truth.flags[2] = DIFFICULT
    # On a difficult object, a hit, its duplicate, a false alarm, a second hit, another false alarm.
    found = [Objects.of(boxes[[2, 0, 0, 3, 1, 3]], ["a"] * 6, [0.9, 0.8, 0.7, 0.6, 0.5, 0.4])]
    assert score_detections(one_image(truth), found)["voc_map"] == pytest.approx((6 * 1 + 5 * 0.5) / 11)
    assert best_threshold(rank(one_image(truth), found)) == pytest.approx(0.75)


def test_a_crowd_excuses_only_detections_of_its_class_that_lie_in_it():
    truth = Objects.of([[0, 0, 50, 50]], ["a"], classes=["a", "b"])
    truth.flags[0] = CROWD
    found = Objects.of([[40, 0, 60, 10], [41, 0, 61, 10], [0, 0, 9, 9], [80, 80, 80, 90]], list("aaba"), [0.5] * 4)
    assert match(truth, found)[1].tolist() == [False, True, True, True]
