import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from helpers import TINY

from detkit.all import Detector, DetkitError, evaluate, export_onnx
from detkit.inference import onnx_export as export
from detkit.models.network import Network
from detkit.models.presets import RECIPES
from detkit.models.spec import Architecture, Card, Preprocessing


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    return export_onnx(Detector.load(model), tmp_path_factory.mktemp("onnx") / "model.onnx")


@pytest.mark.parametrize(
    ("task", "name"),
    [("detect", "accurate"), ("detect", "fast"), ("detect", "ssmd"), ("largest", "accurate"), ("largest", "classic")],
)
def test_every_model_exports_with_a_dynamic_batch(task, name):
    recipe = RECIPES[task][name]
    architecture = Architecture(
        name, recipe.head, "test_vit" if name == "accurate" else TINY, recipe.strides, recipe.options
    )
    network = Network(card := Card(task, ["a", "b"], architecture, Preprocessing(96, 64), 0.25)).eval()
    network.full_precision = True
    loaded = Detector.load(export_onnx(Detector(card, network.detect, network), "m.onnx"))
    images = np.random.default_rng(0).integers(0, 255, (5, 64, 96, 3), np.uint8)
    assert loaded.card == card and np.allclose(loaded.run(images)[:, 0, 4], network.detect(images)[:, 0, 4], atol=1e-3)


def test_the_file_alone_scores_like_the_model(model, exported, data, scenes, cli):
    scores = json.loads(cli("eval", exported, scenes, "--split=train", "--json")[1])
    assert scores["ap"] > 0.5 and scores["ap"] == pytest.approx(
        evaluate(Detector.load(model), data, "train")["ap"], abs=0.003
    )
    assert sys.prefix.encode() not in exported.read_bytes() and b"dense.py" not in exported.read_bytes()


def test_a_stream_gives_each_image_its_own_detections_in_order(exported, data):
    detector, paths = Detector.load(exported), [sample.path for sample in data.train] * 3
    for found, path in zip(detector.stream(paths), paths, strict=True):
        assert found.source == path and np.allclose(found.boxes, detector.predict(path).boxes, atol=0.01)
    assert detector.predict([]) == []


def test_the_manuals_script_needs_only_onnxruntime_numpy_and_pillow(exported, data):
    page = (Path(__file__).parents[2] / "nbs/manual/deployment.qmd").read_text()
    script = next(block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "onnxruntime" in block)
    guard = "import sys; sys.modules.update(torch=None, detkit=None)\n"
    lines = subprocess.check_output(
        [sys.executable, "-c", guard + script, exported, data.train[0].path], text=True
    ).splitlines()
    wanted = Detector.load(exported).predict(data.train[0].path)
    assert [line.split()[0] for line in lines] == wanted.labels
    assert np.allclose([json.loads(line.split(maxsplit=2)[2]) for line in lines], wanted.boxes, atol=0.1)


def test_a_file_that_differs_from_the_model_is_not_written(model, exported, monkeypatch):
    monkeypatch.setattr(export, "_traced", lambda network, images: onnx.load(exported))
    monkeypatch.setattr(export, "Detector", type("Loader", (), {"load": lambda path: Detector.load(exported)}))
    detector = Detector.load(model)
    detector.network.head.out.bias.data += 0.3
    with pytest.raises(DetkitError, match="does not match"):
        export_onnx(detector, "m.onnx")
    assert not list(Path().iterdir())


def test_damaged_and_foreign_files(exported, model, refused):
    Path("cut.onnx").write_bytes(exported.read_bytes()[:5000])
    foreign = onnx.load(exported)
    del foreign.metadata_props[:]
    onnx.save(foreign, "foreign.onnx")
    assert "damaged" in refused("predict", "cut.onnx", "a.jpg") and "not a detkit model" in refused(
        "predict", "foreign.onnx", "a.jpg"
    )
    assert "already exists" in refused("export", model, "cut.onnx")
