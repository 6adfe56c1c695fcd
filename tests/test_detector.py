"""Using a saved model: prediction, streams and damaged files."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import make, picture
from PIL import Image

from detkit.all import Detector, DetkitError, evaluate, read_dataset
from detkit.boxes import iou
from detkit.data.images import Levels
from detkit.models.spec import Architecture, Card, Preprocessing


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


def test_tiles_find_small_objects_in_a_large_image(model, data):
    large = Image.new("RGB", (928, 696), "grey")
    large.paste(data.train[0].load(), (384, 288))
    truth, detector = data.train[0].objects.boxes + [384, 288] * 2, Detector.load(model)
    best = [iou(truth, detector.predict(large, tile=tile).boxes).max(1, initial=0) for tile in (False, 160)]
    assert (best[0] < 0.5).all() and (best[1] > 0.6).all()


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


@pytest.mark.parametrize(
    ("command", "absent"), [("--help", "numpy"), ("check {scenes}", "torch"), ("predict {model} {scenes}", "fastai")]
)
def test_commands_import_no_more_than_they_need(scenes, model, command, absent):
    arguments = [part.format(scenes=scenes, model=model) for part in command.split()]
    imports = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "detkit", *arguments], capture_output=True, text=True, check=True
    ).stderr
    assert " detkit.cli\n" in imports and f" {absent}\n" not in imports


def spy(**plan):
    """A detector that finds nothing, and the inputs that it was given."""
    card, seen = Card("detect", ["a"], Architecture("", "", "", (), {}), Preprocessing(32, 32, **plan), 0.5), []
    return Detector(card, lambda images: seen.extend(images) or np.zeros((len(images), 1, 6))), seen


@pytest.mark.parametrize("tile", [None, 32])
@pytest.mark.parametrize("kind", ["array", "view", "PIL"])
def test_a_camera_may_reuse_its_buffer(kind, tile):
    def camera():
        array, image = np.zeros((32, 32, 3), np.uint8), Image.new("RGB", (32, 32))
        for shade in range(24):
            array[:] = shade
            image.paste((shade,) * 3, (0, 0, 32, 32))
            yield {"array": array, "view": array[..., ::-1], "PIL": image}[kind]

    detector, seen = spy(tile=tile)
    found = list(detector.stream(camera()))
    assert [each.max() for each in seen] == [np.max(each.source) for each in found] == list(range(24))


@pytest.mark.parametrize("tile", [None, 32])
def test_the_saved_range_holds_for_every_image_and_tile(tile, capsys):
    detector, seen = spy(tile=tile, levels=Levels(7000, 7255))
    detector.predict([np.full((64, 64), 7100, kind) for kind in ("u2", "i4", "f4")])
    assert np.unique(seen).tolist() == [100] and not capsys.readouterr().err
    detector.predict([np.full((64, 64), 21.5)] * 2)
    assert capsys.readouterr().err.count("no value between 7000 and 7255") == 1


def test_a_panorama_is_cut_and_a_snapshot_is_not(capsys):
    detector, seen = spy(tile=60)
    detector.predict(picture(0, (40, 60)))
    assert len(seen) == 1
    detector.predict(picture(0, (800, 40)))
    assert len(seen) > 14 and not capsys.readouterr().err
    spy()[0].predict(picture(0, (800, 40)))
    assert "--tile" in capsys.readouterr().err


def test_an_old_model_scales_16_bits_in_full_even_once_saved_again(model):
    old = Detector.load(model)
    again = Detector.load(old.save("again"))
    assert again.card == old.card and json.loads(Path("again/model.json").read_text())["format_version"] == 4
    detector, seen = spy(levels=again.card.preprocessing.levels)
    values = np.random.default_rng(0).integers(400, 4000, (32, 32), np.uint16)
    for name in ("a.png", "a.tif", "a.pgm"):
        Image.fromarray(values).save(name)
    detector.predict([values, "a.png", "a.tif", "a.pgm"])
    assert all(np.array_equal(each[..., 0], (values / 257).round()) for each in seen) and len(seen) == 4


def test_floats_a_little_over_one_and_wide_integers_look_as_they_should(model, data):
    detector, grey = Detector.load(model), data.train[0].load().convert("L")
    floats = np.asarray(grey) / 255
    floats[0, 0] = 1.0001
    wanted, *others = detector.predict([grey, floats, grey.convert("I"), grey.convert("F")], threshold=0.1)
    assert len(wanted) and all(np.allclose(found.boxes, wanted.boxes, atol=0.5) for found in others)


def test_a_folders_other_photos_are_named(capsys):
    root = make({"a.jpg": None, "a.txt": "", "b.CR2": "raw", "sub/c.dng": "raw", "d.jxl": "new", "e": "bare"})
    assert len(spy()[0].predict(root)) == 1
    notes = capsys.readouterr().err
    assert all(name in notes for name in ("b.CR2", "c.dng", "d.jxl", ": e\n", "RAW")) and "a.txt" not in notes
