"""Using a saved model: prediction, outputs, tiles, video and damaged files."""

import csv
import json
import shutil
import subprocess
import sys
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import make, picture
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from detkit.all import Detector, DetkitError, Objects, detection_dls, draw, evaluate, make_scenes, read_dataset
from detkit.boxes import area, clip, iou
from detkit.data.tiles import merge_tiles, windows
from detkit.video import Frame, read_frames, video_writer
from detkit.viz import class_colour


@pytest.mark.parametrize("threads", [1, 2, 3, 9])
def test_a_batch_shared_among_cores_gives_each_image_its_own_detections(model, data, threads):
    detector, before = Detector.load(model), torch.get_num_threads()
    images = [picture(0), *(sample.load() for sample in data.train)][:7]
    torch.set_num_threads(threads)
    try:
        together = detector.predict(images, threshold=0.05)
        assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert len({len(found) for found in together}) > 1
    for found, image in zip(together, images, strict=True):
        alone = detector.predict(image, threshold=0.05)
        assert found.labels == alone.labels and np.allclose(found.boxes, alone.boxes, atol=1)


def test_a_model_of_format_version_1_gives_its_recorded_detections(model):
    found, wanted = (
        Detector.load(model).predict(model.parent / "scene.png"),
        json.loads((model.parent / "scene.json").read_text()),
    )
    assert len(found) > 1 and found.labels == [each["label"] for each in wanted]
    assert np.allclose(found.boxes, [each["box"] for each in wanted], atol=1)


def test_any_kind_of_image_gives_boxes_in_its_own_pixels(model, data):
    detector, sample = Detector.load(model), data.train[0]
    wanted, image = detector.predict(sample.path), sample.load()
    assert (iou(sample.objects.boxes, wanted.boxes).max(1) > 0.6).all()
    for found in detector.predict([str(sample.path), image, np.asarray(image), np.asarray(image) / 255]):
        assert found.labels == wanted.labels and np.allclose(found.boxes, wanted.boxes, atol=0.01)
    assert np.allclose(detector.predict(image.resize((480, 240))).boxes, wanted.boxes * [3, 2, 3, 2], atol=6)
    assert len(detector.predict(sample.path.parent)) == 8 and len(detector.predict(image, threshold=1)) == 0


def test_streaming_reads_only_a_little_ahead(model):
    taken = []
    next(Detector.load(model).stream(taken.append(i) or picture(i) for i in range(1000)))
    assert len(taken) < 30


def test_one_bad_file_is_reported_and_names_do_not_collide(model, cli, refused):
    root = make({"a/x.jpg": None, "b/x.jpg": None, "b/X.png": None, "b/bad.jpg": "junk", "b/bad.mp4": "junk"})
    status, out, err = cli("predict", model, root, "missing.jpg", "--json", "--out", "out")
    lines = [json.loads(line) for line in out.splitlines()]
    assert status == 1 and all(name in err for name in ("bad.jpg", "bad.mp4", "missing.jpg"))
    assert len(lines) == len(list(Path("out").glob("*.jpg"))) == 3 and list(lines[0]) == [
        "image",
        "width",
        "height",
        "objects",
    ]
    assert "already exists" in refused("predict", model, root / "a", "--out", "out")


def test_every_output_reads_back_and_names_stay_text(model, scenes, cli):
    detector = Detector.load(model)
    detector.classes[:] = [f"={name}()" for name in detector.classes]
    wanted = detector.predict(scenes / "train")
    kinds = ["jsonl", "csv", "coco", "yolo", "voc"]
    assert (
        cli("predict", detector.save("m"), scenes / "train", "--out", "out", *(f"--to={kind}" for kind in kinds))[0]
        == 0
    )
    for name in ("predictions.jsonl", "predictions.csv", *kinds[2:]):
        objects = read_dataset(f"out/{name}", valid_fraction=0)["all"].objects
        assert objects.labels == [label for each in wanted for label in each.labels]
        assert np.allclose(objects.boxes, np.vstack([each.boxes for each in wanted]), atol=0.011)
    assert all(
        row["label"].startswith("'=")
        for row in csv.DictReader(Path("out/predictions.csv").read_text("utf-8-sig").splitlines())
    )


def test_scoring_predictions_equals_eval(model, scenes, cli):
    Path("found.jsonl").write_text(cli("predict", model, scenes / "train", "--json", "--threshold=0")[1])
    scored = json.loads(cli("score", scenes, "found.jsonl", "--split=train", "--json")[1])
    assert scored["ap50"] > 0.9 and scored["ap"] == pytest.approx(
        json.loads(cli("eval", model, scenes, "--split=train", "--json")[1])["ap"], abs=1e-3
    )


def test_video(model, data, cli):
    frame = Frame(data.train[0].load(), 0, 0.0, Fraction(10))
    with video_writer(Path("clip.mp4"), frame) as writer:
        for time in (0, 0.1, 0.2, 0.5):
            writer.write(frame.picture, time)
    status, out, _ = cli("predict", model, "clip.mp4", "clip.mp4", "--json", "--out=out", "--to=images", "--to=yolo")
    lines = [json.loads(line) for line in out.splitlines()]
    assert (
        status == 0 and [line["frame"] for line in lines] == [0, 1, 2, 3] * 2 and all(line["objects"] for line in lines)
    )
    assert [each.time for each in read_frames(Path("out/clip-2.mp4"))] == pytest.approx([0, 0.1, 0.2, 0.5])
    assert len(read_dataset("out/yolo")["all"]) == 8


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


def test_tiles_find_small_objects_in_a_large_image(model, data):
    large = Image.new("RGB", (928, 696), "grey")
    large.paste(data.train[0].load(), (384, 288))
    truth, detector = data.train[0].objects.boxes + [384, 288] * 2, Detector.load(model)
    best = [iou(truth, detector.predict(large, tile=tile).boxes).max(1, initial=0) for tile in (False, 160)]
    assert (best[0] < 0.5).all() and (best[1] > 0.6).all()


def test_training_turns_tiles_on_for_specks_and_the_model_remembers(data, cli):
    specks = make_scenes(1, 1, size_wh=(1000, 800), things=(6, 6), sides=(16, 22))
    assert detection_dls(data).task.tile is None and detection_dls(specks, tile=False).task.tile is None
    assert cli("train", specks, "--out=m", "--model=fast", "--size=96", "--epochs=1")[0] == 0
    detector = Detector.load("m")
    assert 96 <= detector.card.preprocessing.tile < 200 and len(detector.predict(specks / "valid", threshold=0)[0]) > 10


@pytest.mark.parametrize(
    ("name", "change", "cause"),
    [
        ("model.safetensors", lambda content: content[:-100], "damaged"),
        ("model.safetensors", lambda content: content[:-1] + bytes([content[-1] ^ 1]), "checksum"),
        ("model.json", lambda content: content[:50], "damaged"),
        ("model.json", lambda content: b'{"architectures": ["Bert"]}', "not a detkit model"),
        ("model.json", lambda content: content.replace(b'"format_version": 1', b'"format_version": 99'), "newer"),
        ("model.json", lambda content: content.replace(b'"boat",', b""), "does not describe"),
        ("model.json", lambda content: content.replace(b"test_resnet", b"local-dir:."), "not a timm model"),
    ],
)
def test_damaged_foreign_and_newer_models(model, name, change, cause):
    path = Path(shutil.copytree(model, "m"), name)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(DetkitError, match=cause):
        Detector.load("m")


def test_saving_and_evaluating_refuse_what_would_mislead(model):
    with pytest.raises(DetkitError, match="already exists"):
        Detector.load(model).save(make({"notes.txt": "mine"}))
    with pytest.raises(DetkitError, match="share no class"):
        evaluate(
            Detector.load(model),
            read_dataset([{"image": model.parent / "scene.png", "label": "yak", "box": [1, 1, 9, 9]}]),
        )


def test_drawing_keeps_the_image_and_a_steady_colour():
    image, classes = Image.new("RGB", (400, 300), "white"), [f"class {i}" for i in range(16)]
    drawn = draw(image, Objects.of([[50, 50, 200, 200]], ["cat"]))
    assert (
        drawn.getpixel((50, 120)) == class_colour("cat")
        and drawn.getpixel((49, 120)) == (0, 0, 0)
        and len(image.getcolors()) == 1
    )
    colours = [class_colour(name, classes) for name in classes]
    assert len(set(colours)) == 16 and colours == [class_colour(name, classes[::-1]) for name in classes]


@pytest.mark.parametrize(
    ("command", "absent"), [("--help", "numpy"), ("check {scenes}", "torch"), ("predict {model} {scenes}", "fastai")]
)
def test_commands_import_no_more_than_they_need(scenes, model, command, absent):
    arguments = [part.format(scenes=scenes, model=model) for part in command.split()]
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "detkit", *arguments], capture_output=True, text=True, check=True
    ).stderr
    assert " detkit.cli\n" in imports and f" {absent}\n" not in imports
