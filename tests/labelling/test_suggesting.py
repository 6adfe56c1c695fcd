"""Choosing photos, and the folder that they are copied into."""

import json
import shutil
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
from helpers import CAT, labels_in, make, picture, snapshot
from PIL import Image, ImageEnhance

from detkit._support.messages import DetkitError
from detkit.data.duplicates import duplicate_groups, thumbnails
from detkit.data.samples import ImageRecord
from detkit.dataset import read_dataset, training_splits
from detkit.detector import Detector
from detkit.formats.convert import WRITERS
from detkit.labelling import choosing
from detkit.labelling.ranking import best_first, learning, variety
from detkit.labelling.suggesting import suggest
from detkit.models.spec import Architecture, Card, Preprocessing


@pytest.fixture
def quick_looks(monkeypatch, fresh_cache):
    """A few pixels stand in for the backbone. Gives the sizes of the batches that were looked at."""
    batches = []

    def look(images):
        batches.append(len(images))
        return images[:, ::21, ::11].reshape(len(images), -1).astype(np.float32)

    monkeypatch.setattr(choosing, "_looker", lambda: look)
    return batches


def photos(count):
    return make({f"{i}.png": None for i in range(count)}, "photos")


def scripted(score_of):
    """A detector of one box, whose score is a function of the pixels."""
    card = Card("detect", ["cat"], Architecture("test", "none", "", (), {}), Preprocessing(200, 100), threshold=0.3)
    return Detector(card, lambda images: np.array([[[*CAT[1:], score_of(image), 0]] for image in images]))


def unrelated(count):
    return [np.asarray(picture(seed, (16, 16))).ravel() for seed in range(count)]


def test_variety_takes_one_of_each_kind_commonest_first():
    kinds = np.repeat([0, 1, 2, 3], [3, 20, 6, 11])
    looks = np.eye(8)[kinds] + np.random.default_rng(0).normal(0, 0.02, (40, 8))
    assert kinds[list(islice(best_first(variety(looks), unrelated(40), np.arange(40)), 4))].tolist() == [1, 3, 2, 0]
    assert kinds[next(best_first(variety(looks), unrelated(40), np.arange(40), labelled=[5]))] == 3


def test_learning_prefers_the_class_that_is_short_of_examples():
    doubts = np.array([[30, 0], [2, 0], [0, 1], [0, 0]])
    assert list(best_first(learning(np.eye(4), doubts), unrelated(4), np.arange(4), labelled=[0])) == [2, 1, 3]


def test_a_fixed_camera_s_photos_are_not_all_duplicates():
    for i in range(12):
        frame = picture(0)
        frame.paste("white", (15 * i, 40, 15 * i + 10, 50))
        frame.save(f"{i}.png")
    shutil.copy("0.png", "12.png")
    records = [ImageRecord(f"{i}.png") for i in range(13)]
    pictures = thumbnails(records)
    assert len(list(best_first(variety(np.eye(13)), pictures, duplicate_groups(records, pictures)))) == 12


def test_near_duplicates_and_unreadable_photos_are_passed_over(quick_looks, capsys):
    root = make({"junk.jpg": "junk", "clip.mp4": "junk", "more/0.png": None}, photos(3))
    shutil.copy(root / "0.png", root / "0 copy.png")
    Image.open(root / "1.png").resize((100, 50)).save(root / "1 small.jpg")
    ImageEnhance.Brightness(Image.open(root / "2.png").crop((3, 0, 200, 100))).enhance(0.8).save(root / "2 dark.png")
    before = snapshot(root)
    chosen = suggest(root, 10, "out")
    assert sorted(path.name[0] for path in chosen) == ["0", "0", "1", "2"] and snapshot(root) == before
    assert sorted(snapshot("out").values()) == sorted(before[path] for path in chosen)
    notes = capsys.readouterr().err
    assert "1 unreadable photo" in notes and "Found 4 photos only" in notes and "1 file" in notes


@pytest.mark.parametrize("to", [None, *WRITERS])
def test_a_later_round_avoids_an_earlier_one_and_looks_at_no_photo_again(quick_looks, to):
    first = suggest(photos(5), 3, "first", to=to)
    assert len(set(first + suggest("photos", 5, labelled="first"))) == 5
    assert sum(quick_looks) == 5 + 3
    with pytest.raises(DetkitError, match="No photo is left"):
        suggest(first, 1, labelled="first")


def test_a_half_labelled_folder_gives_its_other_half(quick_looks):
    root = make(labels_in("yolo", {"0.png": [CAT], "1.png": [CAT]}), photos(3))
    for labelled in (root, read_dataset(root)):
        assert suggest(root, 3, labelled=labelled) == [root / "2.png"]


def test_the_model_s_doubt_decides(quick_looks):
    doubtful = np.asarray(Image.open(photos(5) / "3.png"))
    assert suggest("photos", 1, model=scripted(lambda image: 0.5 if (image == doubtful).all() else 0.99)) == [
        Path("photos/3.png")
    ]


@pytest.mark.parametrize("format", ["coco", "yolo", "voc", "cvat"])
@pytest.mark.parametrize("score", [0.9, 0.1])
def test_unchecked_labels_stop_everything_until_the_mark_is_deleted(quick_looks, refused, format, score):
    suggest(photos(2), 2, "rounds/1", scripted(lambda image: score), format)
    one_file = {"coco": "annotations/instances_train.json", "yolo": "data.yaml", "cvat": "annotations.xml"}
    for source in ("rounds", "rounds/1", f"rounds/1/{one_file.get(format, 'Annotations')}"):
        with pytest.raises(DetkitError, match="nobody has checked"):
            training_splits(read_dataset(source))
    assert "nobody has checked" in refused("convert", "rounds/1", "copy", "--to", "coco")
    Path("rounds/1/UNCHECKED.md").unlink()
    data = read_dataset("rounds/1", no_label_file="background")
    assert not data.problems and data["all"].objects.boxes.round().tolist() == [CAT[1:]] * 2 * (score > 0.3)


@pytest.mark.parametrize("score", [0.9, 0.1])
def test_label_studio_gets_no_annotation(quick_looks, score):
    suggest(photos(2), 2, "out", scripted(lambda image: score), "label_studio")
    tasks = json.loads(Path("out/train.json").read_text())
    assert [list(task) for task in tasks] == [["data", "predictions"]] * 2


def test_mistakes_are_refused_before_any_work(quick_looks, refused):
    photos(1), make({"notes.txt": ""}, "empty")
    assert "no such file" in refused("suggest", "phtos", "--count", 1, "--out", "out")
    assert "No photos found" in refused("suggest", "empty", "--count", 1, "--out", "out")
    assert "1 or more" in refused("suggest", "photos", "--count", 0, "--out", "out")
    assert "already exists" in refused("suggest", "photos", "--count", 1, "--out", "empty")
    assert "no such file" in refused("suggest", "photos", "--count", 1, "--out", "out", "--labelled", "gone")
    assert not quick_looks and not Path("out").exists()


def test_the_command_with_a_real_backbone_and_model(cli, scenes, model):
    status, out, _ = cli("suggest", scenes / "valid", "--count", 2, "--out", "out", "--model", model)
    data = read_dataset("out", valid_fraction=0)
    assert status == 0 and [Path(line).name for line in out.splitlines()] == [sample.path.name for sample in data]
    for sample, found in zip(data, Detector.load(model).predict(out.splitlines())):
        assert sample.objects.labels == found.labels and np.allclose(sample.objects.boxes, found.boxes, atol=0.01)
