"""Datasets as values: merging and editing."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import CAT, DOG, boxes_of, coco, kinds, labels_in, make, voc
from matplotlib import pyplot
from PIL import Image

from detkit._support.messages import DetkitError
from detkit.boxes import area
from detkit.data.checks import check_dataset
from detkit.dataset import read_dataset, training_splits
from detkit.formats.convert import WRITERS, write_dataset

BIRD = ["bird", 5, 5, 25, 25]


def folder(root, images, classes=("cat", "dog"), labels="labels.json"):
    """A COCO dataset. Images of one name are the same file in any folder."""
    return make({labels: coco(images, classes)} | dict.fromkeys(images), root)


def numbered(prefix, count, objects=(CAT,)):
    return {f"{prefix}{'x' * i}.png": list(objects) for i in range(count)}


def with_own_valid(root, train, valid):
    folder(root, train, labels="train.json")
    return folder(root, valid, labels="valid.json")


def names(data, split):
    return sorted(boxes_of(data, split))


def test_classes_are_matched_by_name_across_formats(capsys):
    a = folder("a", {"a.png": [CAT, DOG]})
    b = make(labels_in("yolo", {"b.png": [BIRD, DOG]}, ("dog", "bird")) | {"b.png": None}, "b")
    for data in (read_dataset([a, b]), read_dataset(a) + read_dataset(b), read_dataset(iter([read_dataset(a), b]))):
        assert data.classes == ["cat", "dog", "bird"] and data.format == "coco+yolo"
        assert boxes_of(data) == {"a.png": [CAT, DOG], "b.png": [BIRD, DOG]}
    assert "Not every dataset has these classes: cat, bird" in capsys.readouterr().err
    assert (read_dataset(b).train + read_dataset(a).train).objects.labels == ["bird", "dog", "cat", "dog"]


def test_both_spellings_of_an_accent_are_one_class():
    a, b = (folder(root, {f"{root}.png": [[name, *CAT[1:]]]}, [name]) for root, name in ["aé", ("b", "e\u0301")])
    data = read_dataset([a, b])
    assert data.classes == ["é"] and data["all"].objects.ids.tolist() == [0, 0]


@pytest.mark.parametrize("seed", range(3))
def test_unsplit_sources_are_split_as_one_folder_would_be(seed):
    parts = [numbered(letter, 6) for letter in "abc"]
    roots = [folder(f"part{i}", part) for i, part in enumerate(parts)]
    whole = read_dataset(folder("whole", parts[0] | parts[1] | parts[2]), seed=seed)
    a, b, c = (read_dataset(root, seed=seed) for root in roots)
    for data in (read_dataset(roots, seed=seed), a + b + c):
        assert names(data, "valid") == names(whole, "valid") and len(data) == 18
    assert list(read_dataset(roots, valid_fraction=0).splits) == ["train"]


def test_own_splits_stay_and_an_unsplit_source_gives_its_share():
    a, b = with_own_valid("a", numbered("t", 3), numbered("v", 2)), folder("b", numbered("b", 12))
    assert names(read_dataset([a, b]), "valid") == sorted(names(read_dataset(b), "valid") + list(numbered("v", 2)))
    assert names(read_dataset(a) + read_dataset(b, valid_fraction=0), "valid") == sorted(numbered("v", 2))


def test_sources_that_are_named_after_splits_are_those_splits():
    data = read_dataset([folder(f"d/{name}", numbered(name, 8)) for name in ("train", "val", "test")])
    assert {name: len(split) for name, split in data.splits.items()} == {"train": 8, "valid": 8, "test": 8}


def test_splits_made_with_other_seeds_or_edited_keep_their_sides():
    a, b = read_dataset(folder("a", numbered("a", 12))), read_dataset(folder("b", numbered("b", 12)), seed=1)
    assert names(a + b, "valid") == sorted(names(a, "valid") + names(b, "valid"))
    assert names(a[1:] + a[:1], "valid") == names(a, "valid")


def test_a_dataset_plus_itself_is_itself(data):
    twice = data + data
    assert all(boxes_of(twice, name) == boxes_of(data, name) for name in data.splits)
    assert len(twice) == len(data) and not twice.problems


def test_a_later_source_corrects_the_classes_that_it_knows():
    moved = ["cat", 30, 10, 80, 60]
    old = with_own_valid("old", {"a.png": [CAT, DOG], "b.png": [CAT]}, {"c.png": [CAT]})
    new = folder("new", {"a.png": [moved], "b.png": [], "c.png": [CAT, BIRD]}, ("cat", "bird"))
    data = read_dataset([old, new])
    assert boxes_of(data, "train") == {"a.png": [DOG, moved], "b.png": [CAT]}
    assert boxes_of(data, "valid") == {"c.png": [CAT, BIRD]}
    assert kinds(data.problems) == ["conflicting_labels"] * 3


@pytest.mark.parametrize("resized", [False, True])
@pytest.mark.parametrize("labels", ["train", "unsplit"])
def test_no_image_validates_while_its_copy_trains(resized, labels):
    a = with_own_valid("a", numbered("t", 4), numbered("v", 3))
    b = with_own_valid("b", numbered("b", 4) | {"copy.png": [CAT]}, numbered("w", 1))
    shutil.copy(a / "v.png", b / "copy.png")
    if resized:
        Image.open(a / "v.png").resize((100, 50)).save(b / "copy.png")
    if labels == "unsplit":
        (b / "valid.json").unlink()
    data = read_dataset([a, b])
    assert not {"split_overlap", "split_leak"} & set(kinds(check_dataset(data).problems))
    assert len(data) == 11 + resized + (labels == "train")
    assert bool({"v.png", "copy.png"} & set(names(data, "valid"))) == (labels == "unsplit")


@pytest.mark.parametrize("format", WRITERS)
def test_clashing_names_and_ids_lose_nothing_when_written(format):
    a, b = folder("a", {"a.png": [CAT]}), folder("b", {"b.png": [DOG]}, ("dog", "cat"))
    (b / "b.png").rename(b / "A.png")
    (b / "labels.json").write_text((b / "labels.json").read_text().replace("b.png", "A.png"))
    data = read_dataset([a, b], valid_fraction=0)
    assert [record.id for record in data.train.records] == [None, None] and not data.category_ids
    again = read_dataset(write_dataset(data, "out", format), valid_fraction=0)
    assert boxes_of(again) == {"a.png": [CAT], "A-2.png": [DOG]}


def test_a_source_that_would_stop_training_still_does():
    cropped = make({"a.jpg": None, "a.xml": voc(CAT, size=(100, 100))}, "cropped")
    with pytest.raises(DetkitError, match="cannot be placed"):
        training_splits(read_dataset([folder("fine", numbered("a", 3)), cropped]))
    with pytest.raises(DetkitError, match="gone: no such file"):
        read_dataset(["fine", "gone"])


@pytest.fixture
def pets():
    return read_dataset(with_own_valid("pets", {"a.png": [CAT, DOG], "b.png": [], "c.png": [DOG]}, {"d.png": [CAT]}))


def test_indexing_keeps_each_image_in_its_split(pets):
    assert len(pets) == 4 and [pets[i].path.name for i in (0, np.int64(2), -1)] == ["a.png", "c.png", "d.png"]
    assert (names(pets[1:], "train"), names(pets[1:], "valid")) == (["b.png", "c.png"], ["d.png"])
    assert list(pets[[True, False, False, False]].splits) == ["train"]
    assert [sample.path.name for sample in pets.train[::-2]] == ["c.png", "a.png"]
    assert pets.train[pets.train.counts > 0].counts.tolist() == [2, 1] and len(pets.train[[]]) == 0


def test_filters(pets):
    assert list(boxes_of(pets.filter(lambda sample: "cat" in sample.objects.labels))) == ["a.png", "d.png"]
    assert len(pets.train.filter(lambda sample: len(sample.objects))) == 2
    small = pets.filter_boxes(lambda objects: area(objects.boxes) < 4000)
    assert boxes_of(small) == {"a.png": [CAT], "b.png": [], "c.png": [], "d.png": [CAT]}


def test_renaming_swaps_and_joins_and_dropping_keeps_images(pets):
    before = boxes_of(pets)
    assert pets.rename({"cat": "dog", "dog": "cat"}).train.objects.labels == ["dog", "cat", "cat"]
    assert pets.train.rename(str.upper).classes == ["CAT", "DOG"]
    joined = pets.rename({"cat": "dog"})
    assert joined.classes == ["dog"] and joined.train.objects.ids.tolist() == [0, 0, 0]
    dogs = pets.drop("cat")
    assert boxes_of(dogs) == {"a.png": [DOG], "b.png": [], "c.png": [DOG], "d.png": []}
    assert pets.drop(["cat", "dog"]).classes == [] and boxes_of(pets) == before
    written = json.loads(Path(write_dataset(dogs, "out", "coco"), "annotations/instances_train.json").read_text())
    assert written["categories"] == [{"id": 2, "name": "dog"}]


def test_mistakes_are_named(pets):
    nothing = pets.filter(lambda sample: False)
    for work, cause in [
        (lambda: pets.drop("Cat"), "no class 'Cat'"),
        (lambda: pets.rename({"cow": "pet"}), "no class 'cow'"),
        (lambda: pets.rename({"cat": None}), "use drop"),
        (nothing.show, "no images"),
        (lambda: check_dataset(nothing), "no images"),
        (lambda: training_splits(nothing), "no images"),
        (lambda: write_dataset(nothing, "out", "yolo"), "no images"),
    ]:
        with pytest.raises(DetkitError, match=cause):
            work()
    assert len(nothing.to_df()) == 0 and len(nothing + nothing) == 0 and len(nothing + pets) == 4


def test_the_table_reads_back(pets):
    flagged = replace(pets.train, objects=replace(pets.train.objects, flags=np.array([0, 1, 2], np.uint8)))
    data = replace(pets, splits=pets.splits | {"train": flagged})
    table = data.to_df()
    assert table["split"].tolist() == ["train"] * 4 + ["valid"] and table["label"].isna().tolist().index(True) == 2
    assert table.loc[0, ["width", "height", "label", "xmin", "ymin", "xmax", "ymax"]].tolist() == [200, 100, *CAT]
    again = read_dataset(table)
    assert all(boxes_of(again, name) == boxes_of(data, name) for name in data.splits)
    assert again.train.objects.flags.tolist() == [0, 1, 2] and not again.problems


def test_show_draws_a_grid(pets):
    pets.show(max_n=3, ncols=2)
    assert pyplot.gcf().axes[0].images[0].get_array().shape == (2 * 180 + 6, 2 * 320 + 6, 3)
    pyplot.close("all")
