"""Cutting images into tiles, and deciding to."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from detkit.all import Detector, DetkitError, Objects, detection_dls, make_scenes
from detkit.boxes import area, clip, iou
from detkit.data.samples import ImageRecord, Sample, Split
from detkit.data.tiles import merge_tiles, plan_tiles, windows


@given(st.integers(0, 10**6), st.integers(300, 1500), st.integers(300, 1500))
def test_merging_perfect_tiles_gives_each_object_once(seed, width, height):
    rng, parts = np.random.default_rng(seed), windows((width, height), (300, 300))
    corners = np.array([(x, y) for x in range(5, width - 140, 140) for y in range(5, height - 140, 140)])
    sides = rng.uniform(8, 120, corners.shape)
    boxes = np.hstack([corners, corners + sides])
    found = []
    for x1, y1, x2, y2 in parts:
        seen = clip(boxes - [x1, y1, x1, y1], (x2 - x1, y2 - y1))
        found.append(Objects.of(seen, ["a"] * len(seen), rng.uniform(0.6, 1, len(seen)))[area(seen) > 0])
    merged = merge_tiles(found, parts)
    assert len(merged) == len(boxes) and (iou(boxes, merged.boxes).max(1) > 0.5).all()


def test_training_turns_tiles_on_for_specks_and_the_model_remembers(data, cli):
    specks = make_scenes(1, 1, size_wh=(1000, 800), things=(6, 6), sides=(16, 22))
    assert detection_dls(data).task.tile is None and detection_dls(specks, tile=False).task.tile is None
    assert cli("train", specks, "--out=m", "--model=fast", "--size=96", "--epochs=1")[0] == 0
    detector = Detector.load("m")
    assert 96 <= detector.card.preprocessing.tile < 200 and len(detector.predict(specks / "valid", threshold=0)[0]) > 10


def split_of(*groups):
    """From groups of a count, an image size and an object's side."""
    samples = [
        Sample(ImageRecord(f"{size_wh}.jpg", known_wh=size_wh), Objects.of([[9, 9, 9 + side, 9 + side]], ["a"]))
        for count, size_wh, side in groups
        for _ in range(count)
    ]
    return Split.of(samples, ["a"])


@pytest.mark.parametrize(
    ("large", "small"),
    [
        ((10, (8000, 400), 40), (30, (400, 600), 40)),
        ((10, (8000, 400), 90), (30, (400, 600), 90)),
        ((10, (400, 8000), 25), (30, (600, 400), 25)),
        ((1, (8000, 400), 40), (99, (400, 600), 40)),
        ((4, (4000, 3000), 40), (36, (640, 480), 90)),
    ],
)
def test_only_the_images_that_need_tiles_are_cut(large, small, capsys):
    split = split_of(large, small)
    train, valid, tile = plan_tiles(split, split, 400, None)
    assert f"{large[0]} largest of {len(split)} images" in capsys.readouterr().err
    assert large[2] * 400 / tile >= 12 and len(windows(large[1], (tile, tile))) > 4
    for part in (train, valid):
        assert [each.window for each in part.records if each.path == f"{small[1]}.jpg"] == [(0, 0, *small[1])] * small[
            0
        ]


@pytest.mark.parametrize(
    "groups",
    [
        [(20, (640, 480), 8)],
        [(20, (4000, 3000), 400)],
        [(10, (768, 1024), 60), (10, (1024, 768), 60), (1, (1024, 768), 12)],
        [(99, (1500, 1000), 300), (1, (6000, 4000), 30)],
    ],
)
def test_tiles_stay_off_where_they_would_only_cost(groups):
    split = split_of(*groups)
    assert plan_tiles(split, split, 400, None) == (split, split, None)
    assert plan_tiles(split, split, 400, True)[2] >= 32


def test_a_given_side_is_used_as_it_is():
    split = split_of((1, (1000, 400), 100))
    train, _, tile = plan_tiles(split, split, 128, 400)
    assert tile == 400 and [each.window for each in train.records][:2] == [(0, 0, 1000, 400), (0, 0, 400, 400)]
    with pytest.raises(DetkitError, match="32 pixels"):
        plan_tiles(split, split, 128, 8)


def test_ordinary_photos_lying_and_standing_get_no_tiles_at_half_their_length():
    specks = Objects.of([[0, 0, 15, 15]], ["fish"])
    sizes = [(480, 640)] * 3 + [(640, 480)]
    split = Split.of([Sample(ImageRecord("a.jpg", known_wh=size), specks) for size in sizes], ["fish"])
    assert plan_tiles(split, split, side=320, tile=None)[2] is None
    assert plan_tiles(split, split, side=224, tile=None)[2] is not None
