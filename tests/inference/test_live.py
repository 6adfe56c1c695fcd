"""Live sources: generators, and a camera that is a mock."""

import json
import signal
import sys
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import make

from detkit.detector import Detector, DetkitError, Prediction
from detkit.models.spec import Architecture, Card, Preprocessing
from detkit.video import read_frames

CARD = Card("detect", ["a"], Architecture("", "", "", (), {}), Preprocessing(32, 32), 0.5)


def blind(images):
    return np.zeros((len(images), 1, 6))


def shade(number):
    return np.full((32, 32, 3), number, np.uint8)


def test_a_generators_image_is_answered_before_the_next_is_asked_for():
    asked = []
    stream = Detector(CARD, blind).stream(asked.append(number) or shade(number) for number in range(20))
    assert [(found.source.max(), len(asked)) for found in stream] == [(number, number + 1) for number in range(20)]


def test_files_among_a_generators_images_keep_their_places_and_their_batches():
    root, sizes = make({"a.jpg": None, "b.jpg": None}), []
    detector = Detector(CARD, lambda images: sizes.append(len(images)) or blind(images))
    found = detector.predict(iter([shade(1), root / "a.jpg", root / "b.jpg", shade(2)]))
    assert [each.path and each.path.name for each in found] == [None, "a.jpg", "b.jpg", None] and sizes == [1, 2, 1]


def test_a_slow_model_always_gets_the_newest_frame():
    """Five frames arrive, in one buffer, while the model looks at one."""
    busy, arrived = threading.Semaphore(0), threading.Semaphore(0)

    def camera():
        buffer = shade(0)
        for number in range(21):
            buffer[:] = number
            yield buffer
            if number % 5 == 0:
                if number:
                    arrived.release()
                assert busy.acquire(timeout=20)
        arrived.release()

    def slow(images):
        busy.release()
        assert arrived.acquire(timeout=20)
        return blind(images)

    found = list(Detector(CARD, slow).stream(camera(), live=True))
    assert [each.frame.number for each in found] == [np.max(each.image) for each in found] == [0, 5, 10, 15, 20]


def test_a_live_sources_error_comes_after_its_last_frame():
    def camera():
        yield shade(0)
        raise OSError("unplugged")

    stream = Detector(CARD, blind).stream(camera(), live=True)
    assert next(stream).frame.number == 0
    with pytest.raises(OSError, match="unplugged"):
        next(stream)


@pytest.mark.parametrize("source", ["clip.mp4", ["a.jpg"], iter(["a.jpg"]), np.zeros((3, 8, 8, 3), np.uint8)])
def test_files_and_lists_are_never_live(source):
    with pytest.raises(DetkitError, match="live source"):
        list(Detector(CARD, blind).stream(source, live=True))


@pytest.fixture
def released(monkeypatch, data):
    """Plugs in camera 0, which shows a scene, and camera 1, which is busy. Lists the cameras that were let go."""
    pixels, released = np.asarray(data.train[0].load())[..., ::-1], []

    def capture(number):
        def read():
            threading.Event().wait(0.005)
            return (True, pixels) if number == 0 else (False, None)

        return SimpleNamespace(isOpened=lambda: number < 2, read=read, release=lambda: released.append(number))

    monkeypatch.setitem(sys.modules, "cv2", SimpleNamespace(VideoCapture=capture))
    return released


def test_a_camera_gives_rgb_and_is_let_go_when_the_loop_ends(released, data):
    for found in Detector(CARD, blind).stream(0):
        assert np.array_equal(found.image, data.train[0].load())
        break
    assert released == [0]
    with pytest.raises(DetkitError, match="stream"):
        Detector(CARD, blind).predict(0)


def test_ctrl_c_ends_a_camera_and_keeps_its_recording(released, model, cli, monkeypatch):
    described, before = [], signal.getsignal(signal.SIGINT)

    def to_json(found, original=Prediction.to_json):
        described.append(found)
        if len(described) == 3:
            signal.raise_signal(signal.SIGINT)
        return original(found)

    monkeypatch.setattr(Prediction, "to_json", to_json)
    status, out, _ = cli("predict", model, 0, "--json", "--out=out", "--to=images", "--to=counts")
    lines = [json.loads(line) for line in out.splitlines()]
    assert status == 0 and released == [0] and len(lines) == 3 and all(line["objects"] for line in lines)
    assert len(list(read_frames(Path("out/live.mp4")))) == 3
    assert len(Path("out/counts.csv").read_text("utf-8-sig").splitlines()) == 4
    assert signal.getsignal(signal.SIGINT) is before


def test_cameras_that_fail_and_a_folder_with_a_number_for_a_name(released, model, cli, refused):
    assert "gives no pictures" in refused("predict", model, 1)
    assert "Cannot open camera 2" in refused("predict", model, 2, "--out=out") and not Path("out").exists()
    assert "only source" in refused("predict", model, 0, "a.jpg")
    make({"a.jpg": None}, root="0")
    assert "a.jpg" in cli("predict", model, 0)[1]
