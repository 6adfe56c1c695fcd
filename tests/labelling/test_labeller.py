import json
import os
import shutil
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detkit._support.messages import DetkitError
from detkit.analysis.suspects import Suspect
from detkit.boxes import CROWD, Objects
from detkit.dataset import read_dataset
from detkit.formats.unchecked import mark_unchecked
from detkit.labelling import page, store
from detkit.labelling.assistant import Advice
from detkit.labelling.background import Background
from detkit.labelling.labeller import Labeller
from detkit.metrics import match

CLASSES = ["pear", "apple"]
APPLE, NOTHING = Objects.of([[2, 3, 20, 25]], ["apple"]), Objects.of([], [])


@pytest.fixture
def photos(tmp_path):
    """Five files of one size, of which two share a name."""
    for number, name in enumerate(["a.bmp", "b.bmp", "c.bmp", "more/a.bmp", "more/é <b>.bmp"]):
        (path := tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (40, 30), (50 * number, 0, 0)).save(path)
    return tmp_path / "photos"


def opened(photos, classes=CLASSES):
    return Labeller(photos, "out", classes, assist=False)


def saved(folder="out"):
    """Each photo's bytes, with its labels."""
    return {s.path.read_bytes(): (s.objects.labels, s.objects.boxes.tolist()) for s in read_dataset(folder)["all"]}


def contents(folder):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in Path(folder).rglob("*") if path.is_file()}


def press(labeller, action, **more):
    labeller._on_message(None, {"action": action, "turn": labeller.widget.view["turn"], **more}, [])


def test_only_accepted_photos_are_saved_and_empty_differs_from_unseen(photos):
    before, labeller, seen = contents(photos), opened(photos), []
    for step in (lambda: labeller.accept(APPLE), labeller.skip, lambda: labeller.accept(NOTHING)):
        seen.append(labeller.photo.read_bytes())
        step()
    assert saved() == {seen[0]: (["apple"], [[2, 3, 20, 25]]), seen[2]: ([], [])}
    assert read_dataset("out").classes == CLASSES and not read_dataset("out").problems
    assert contents(photos) == before


@pytest.mark.parametrize("seed", range(4))
def test_any_walk_with_reopenings_saves_the_last_word_on_each_photo(photos, seed):
    rng, labeller, expected = np.random.default_rng(seed), opened(photos), {}
    for step in rng.choice(["accept", "accept", "skip", "back", "back", "reopen"], 30):
        if step == "reopen":
            labeller = opened(photos, [])
            assert labeller.photo is None or labeller.photo.read_bytes() not in expected
        elif step == "back" or labeller.photo is None:
            labeller.back()
            assert labeller.boxes.boxes.tolist() == expected.get(labeller.photo.read_bytes(), ([], []))[1]
        elif step == "skip":
            labeller.skip()
        else:
            labels = rng.choice(CLASSES, rng.integers(3)).tolist()
            boxes = [[1, 2, 10 + int(rng.integers(20)), 20] for _ in labels]
            expected[labeller.photo.read_bytes()] = labels, boxes
            labeller.accept(Objects.of(boxes, labels))
    assert saved() == expected


def test_reopening_goes_on_with_moved_photos_and_more_classes(photos):
    first = opened(photos)
    first.accept(APPLE)
    skipped = first.photo
    first.skip()
    on_screen, second = first.photo, opened(photos, ["plum"])
    assert (
        second.photo == on_screen and second.classes == [*CLASSES, "plum"] and second._trail.ahead[-1] == str(skipped)
    )
    with pytest.raises(DetkitError, match="closed"):
        first.accept(APPLE)
    assert len(opened(photos.rename("moved"))._trail.ahead) == 4


def test_labels_among_the_photos_are_not_offered_again(photos):
    Labeller(photos, photos / "labels", CLASSES, assist=False).accept(APPLE)
    assert Labeller(photos, photos / "labels", assist=False).widget.view["title"].startswith("2 of 5")


@pytest.mark.parametrize("writes", range(3))
def test_a_kernel_that_dies_while_saving_loses_at_most_that_photo(photos, monkeypatch, writes):
    labeller = opened(photos)
    labeller.accept(APPLE)
    before, real, left = saved(), Path.replace, iter(range(writes))
    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr(Path, "replace", lambda *paths: sys.exit() if next(left, None) is None else real(*paths))
        labeller.accept(APPLE)
    assert before.items() <= saved().items()
    labeller = opened(photos)
    while labeller.photo:
        labeller.accept(APPLE)
    assert len(saved()) == len(list(Path("out/images/train").iterdir())) == 5


def test_another_kernel_is_refused_until_this_one_is_killed(photos):
    program = "from detkit.labelling.labeller import *\nl = Labeller('photos', 'out', ['apple'], assist=False)\nl.accept(l.boxes)\nimport sys\nprint('torch' in sys.modules, flush=True)\ninput()"
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as kernel:
        assert kernel.stdout.readline().strip() == b"False"
        with pytest.raises(DetkitError, match="open in another notebook"):
            opened(photos)
        kernel.kill()
    assert opened(photos).widget.status.startswith("1 accepted") and len(saved()) == 1


def test_bad_input_is_refused_before_anything_is_written(photos):
    before = contents(photos)
    for arguments, message in [
        ((photos, "out"), "Name the things"),
        ((photos, "out", "apple"), "list of names"),
        ((photos, "out", ["apple", " "]), "list of names"),
        (("nowhere", "out", CLASSES), "no such file"),
        (([Image.new("RGB", (9, 9))], "out", CLASSES), "image files"),
        ((photos, photos, CLASSES), "another folder"),
        ((photos, photos / "more", CLASSES), "overwrites nothing"),
    ]:
        with pytest.raises(DetkitError, match=message):
            Labeller(*arguments)
    assert contents(photos) == before and not Path("out").exists()
    labeller = opened(photos)
    for box, label in [([1, 1, 9, 9], "plum"), ([50, 1, 60, 9], "pear"), ([1, 1, np.nan, 9], "pear")]:
        with pytest.raises(DetkitError, match="not among the classes|no area"):
            labeller.accept(Objects.of([box], [label]))
    assert not Path("out/images").exists()


def test_without_the_extra_it_says_what_to_install(photos, monkeypatch):
    monkeypatch.setitem(sys.modules, "anywidget", None)
    monkeypatch.setattr(page, "_widget_class", page._widget_class.__wrapped__)
    with pytest.raises(DetkitError, match='"label" extra'):
        opened(photos)


def test_an_unreadable_photo_is_passed_over_and_a_failed_save_keeps_the_photo_on_screen(photos, monkeypatch):
    (photos / "b.bmp").write_bytes(b"BM broken")
    labeller = opened(photos)
    for _ in range(4):
        labeller.skip()
    assert labeller.photo is None and "b.bmp" in labeller.widget.warning
    labeller.back()
    view = labeller.widget.view

    def full(*paths):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(store.shutil, "copyfile", full)
    press(labeller, "accept", boxes=page.to_page(APPLE))
    assert "No space left" in labeller.widget.warning and labeller.widget.view is view


def test_proposals_are_saved_only_by_accepting_them_and_a_second_press_does_nothing(photos):
    labeller, proposal = opened(photos), replace(APPLE, scores=np.array([0.9]))
    labeller._take_advice(Advice([], [], dict.fromkeys(labeller._trail.ahead, proposal), 3))
    assert labeller.widget.late["boxes"][0]["proposed"]
    press(labeller, "skip")
    view = labeller.widget.view
    assert view["boxes"][0]["proposed"] and not Path("out/annotations").exists()
    for _ in range(2):
        press(labeller, "accept", boxes=view["boxes"], turn=view["turn"])
    assert list(saved().values()) == [(["apple"], [[2, 3, 20, 25]])]
    assert "score" not in Path("out/annotations/instances_train.json").read_text()


def test_a_corrected_copy_differs_only_where_the_user_says(scenes):
    data = read_dataset(shutil.copytree(scenes, "scenes"))
    data.train.objects.flags[0] = CROWD
    before, (a, b) = contents("scenes"), (data.valid[2], data.train[0])
    other = replace(a.objects[0], ids=(a.objects.ids[:1] + 1) % len(data.classes), scores=np.array([0.9]))
    suspects = [Suspect("wrong class", a, other), Suspect("missing", b, other)]
    labeller = Labeller(data, "out", suspects=suspects)
    assert saved() == saved("scenes") and labeller.photo == a.path
    assert labeller.widget.view["hints"][0]["replaces"] == pytest.approx(a.objects.boxes[0].tolist())
    labeller.accept(other)
    labeller = Labeller("scenes", "out", suspects=suspects)
    assert labeller.photo == b.path
    press(labeller, "accept", boxes=json.loads(json.dumps(labeller.widget.view["boxes"])))
    assert labeller.photo is None and contents("scenes") == before
    assert saved() == saved("scenes") | {a.path.read_bytes(): (other.labels, other.boxes.tolist())}
    copy = read_dataset("out")
    assert (len(copy.train), len(copy.valid), copy.train.objects.flags[0]) == (8, 5, CROWD)
    with pytest.raises(DetkitError, match="another dataset"):
        Labeller(scenes, "elsewhere", suspects=suspects)
    with pytest.raises(DetkitError, match="needs another folder"):
        Labeller(copy, "out")
    Labeller([a.path], "begun", CLASSES, assist=False).accept(APPLE)
    with pytest.raises(DetkitError, match="not a copy of this dataset"):
        Labeller(data, "begun")


def test_a_model_labelled_dataset_is_copied_only_as_it_is_accepted(scenes):
    data = read_dataset(scenes)
    data.train.objects.scores[:] = 0.8
    labeller = Labeller(data, "out")
    labeller.skip()
    labeller.accept(labeller.boxes)
    assert list(saved()) == [data.train[1].path.read_bytes()]
    assert read_dataset("out").train.objects.labels == data.train[1].objects.labels


def test_what_suggest_wrote_stays_unchecked_even_where_it_has_no_scores(scenes):
    mark_unchecked(shutil.copytree(scenes, Path("round")))
    labeller = Labeller(read_dataset("round"), "out")
    labeller.accept(labeller.boxes)
    assert len(saved()) == 1 and not read_dataset("out").problems
    with pytest.raises(DetkitError, match="would count as unchecked"):
        Labeller("round", "round/labels", CLASSES)


def test_the_background_answers_the_latest_job_and_outlives_faults():
    background = Background(eval, (answers := []).append)
    for job in ["print('noise') or 1 / 0", "__import__('os')._exit(1)", "__import__('os').getpid()"]:
        background.send(job)
        assert background.wait(60)
    assert "ZeroDivisionError" in str(answers[0]) and "process ended" in str(answers[1]) and answers[2] != os.getpid()
    for job in ["__import__('time').sleep(0.1)", "1", "2", "3"]:
        background.send(job)
    assert background.wait(60) and answers[-1] == 3 and len(answers) <= 5
    background._process.stdin.close()  # as when the kernel is killed
    assert background._process.wait(60) == 0
    background.close()


def test_after_a_few_photos_the_next_come_with_a_models_boxes(data, capfd):
    import torch

    truth = {sample.path: sample.objects for sample in data["all"]}
    state = torch.get_rng_state(), torch.get_num_threads()
    with Labeller(list(truth), "out", data.classes) as labeller:
        start = time.process_time()
        for _ in range(6):
            labeller.accept(truth[labeller.photo])
        assert not labeller.boxes and labeller.wait(600)
        assert "learned from 6 photos" in labeller.widget.status and time.process_time() - start < 2
        hits = []
        while labeller.photo:
            hits += match(truth[labeller.photo], labeller.boxes)[0].tolist()
            labeller._trail.forward()
    assert sum(hits) >= 3 and len(saved()) == 6
    assert torch.equal(state[0], torch.get_rng_state()) and state[1] == torch.get_num_threads()
    assert capfd.readouterr() == ("", "")
