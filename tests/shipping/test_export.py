import copy
import json
import re
import subprocess
import sys
from pathlib import Path

import imagecodecs
import msgspec
import numpy as np
import onnx
import pytest
import tifffile
import torch
from helpers import TINY

from detkit.all import Detector, DetkitError, evaluate
from detkit.data.images import Levels
from detkit.inference import onnx_runtime
from detkit.models.network import Network
from detkit.models.presets import PRESETS
from detkit.models.spec import Architecture, Card, Preprocessing
from detkit.shipping import agreement, export
from detkit.shipping.export import export_onnx


@pytest.fixture(scope="module")
def exported(model, tmp_path_factory):
    return export_onnx(Detector.load(model), tmp_path_factory.mktemp("onnx") / "model.onnx")


@pytest.mark.parametrize(
    ("task", "name"),
    [("detect", "fast"), ("detect", "ssmd"), ("largest", "accurate"), ("largest", "classic")],
)
def test_every_model_exports_with_a_dynamic_batch(task, name):
    """The default detector is in test_runtimes.py."""
    torch.manual_seed(0)
    preset = PRESETS[task][name]
    architecture = Architecture(
        name, preset.head, "test_vit" if name == "accurate" else TINY, preset.strides, preset.head_options
    )
    network = Network(card := Card(task, ["a", "b"], architecture, Preprocessing(96, 64), 0.25)).eval()
    network.full_precision = True
    loaded = Detector.load(export_onnx(Detector(card, network.detect, network), "m.onnx"))
    images = np.random.default_rng(0).integers(0, 255, (5, 64, 96, 3), np.uint8)
    assert loaded.card == card and np.allclose(loaded.run(images)[:, 0, 4], network.detect(images)[:, 0, 4], atol=1e-3)
    assert [output.name for output in onnx.load("m.onnx").graph.output] == ["detections"]


@pytest.mark.parametrize("seed", range(8))
def test_a_tie_between_cells_does_not_fail_the_check(seed):
    """An untrained head scores a plain image's cells alike, so rounding picks its detections."""
    torch.manual_seed(seed)
    preset = PRESETS["detect"]["fast"]
    architecture = Architecture("fast", preset.head, TINY, preset.strides, preset.head_options)
    network = Network(Card("detect", ["a", "b"], architecture, Preprocessing(96, 64), 0.25)).eval()
    network.full_precision = True
    network.head.out.weight.data *= 1e-3
    rounded = copy.deepcopy(network)
    rounded.head.out.register_forward_hook(lambda layer, _, out: out * (1 + 1e-6 * torch.randn_like(out)))
    images = np.zeros((3, 64, 96, 3), np.uint8)
    assert not np.allclose(rounded.detect(images), network.detect(images), atol=0.5)
    agreement.check_detections(network, rounded.detect, images)


def test_a_head_that_no_card_describes_is_exported_as_it_is(monkeypatch):
    monkeypatch.setattr("detkit.models.devices.has_bf16", lambda device: True)
    torch.manual_seed(0)
    preset = PRESETS["largest"]["classic"]
    architecture = Architecture("classic", preset.head, TINY, preset.strides, preset.head_options)
    network = Network(card := Card("largest", ["a", "b"], architecture, Preprocessing(64, 64), 0)).eval()

    class Halved(type(network.head)):
        def decode(self, raw):
            return super().decode(raw) * self.factors

    network.head.__class__, network.head.factors = Halved, torch.nn.Parameter(torch.tensor([0.5] * 4 + [1, 1]))
    loaded = Detector.load(export_onnx(Detector(card, network.detect, network), "m.onnx"))
    assert not network.full_precision
    network.full_precision, images = True, np.zeros((1, 64, 64, 3), np.uint8)
    assert np.allclose(loaded.run(images), network.detect(images), atol=0.01)


def test_threads_follow_the_core_count(exported, monkeypatch):
    monkeypatch.setattr(onnx_runtime, "core_count", lambda: 3)
    assert Detector.load(exported).run._session.get_session_options().intra_op_num_threads == 3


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


def check_the_manuals_script(exported, path, *absent):
    page = (Path(__file__).parents[2] / "nbs/manual/deployment.qmd").read_text("utf-8")
    script = next(block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "onnxruntime" in block)
    guard = f"import sys; sys.modules.update(dict.fromkeys({('torch', 'detkit', *absent)}))\n"
    lines = subprocess.check_output([sys.executable, "-c", guard + script, exported, path], text=True).splitlines()
    wanted = Detector.load(exported).predict(path)
    assert lines and [line.split()[0] for line in lines] == wanted.labels
    assert np.allclose([json.loads(line.split(maxsplit=2)[2]) for line in lines], wanted.boxes, atol=0.1)


def test_the_manuals_script_needs_only_onnxruntime_numpy_and_pillow(exported, data):
    check_the_manuals_script(exported, data.train[0].path, "imagecodecs")


@pytest.mark.parametrize(
    ("name", "mode", "kind"),
    [("a.png", "L", "u2"), ("a.tif", "L", "f4"), ("a.png", "RGB", "u2"), ("a.tif", "RGB", "f4")],
)
def test_the_manuals_script_follows_the_saved_range(exported, data, name, mode, kind):
    file, card = onnx.load(exported), Detector.load(exported).card
    plan = msgspec.structs.replace(card.preprocessing, levels=Levels(7700, 7955))
    entry = next(each for each in file.metadata_props if each.key == "detkit")
    entry.value = msgspec.structs.replace(card, preprocessing=plan, threshold=0.1).to_json()
    onnx.save(file, "deep.onnx")
    options = {"photometric": "rgb"} if (name, mode) == ("a.tif", "RGB") else {}
    writer = tifffile if name == "a.tif" else imagecodecs
    writer.imwrite(name, np.asarray(data.train[0].load().convert(mode), kind) + 7700, **options)
    check_the_manuals_script("deep.onnx", name, *(["imagecodecs"] if mode == "L" else []))


def graph_of(exported):
    """Stands in for tracing, which is slow."""
    graph = onnx.load(exported)
    del graph.metadata_props[:]
    return graph


def test_data_judges_the_file_that_is_written(model, exported, scenes, monkeypatch, cli, refused):
    monkeypatch.setattr(export, "traced", lambda *arguments: graph_of(exported))
    assert "has none" in refused("export", model, "m.onnx", "--int8")

    def blinded(graph):
        for weight in graph.graph.initializer:
            if len(weight.dims) == 4:
                weight.raw_data = bytes(len(weight.raw_data))
        return graph

    monkeypatch.setattr(export, "in_eight_bits", blinded)
    assert "Not written: the file has AP 0.0" in refused("export", model, "m.onnx", "--int8", "--data", scenes)
    assert not list(Path().iterdir())
    status, _, notes = cli("export", model, "m.onnx", "--data", scenes)
    assert status == 0 and re.search(r"AP (\S+) against the model's \1, on 5 images", notes)


def test_a_file_that_differs_from_the_model_is_not_written(model, exported, monkeypatch):
    monkeypatch.setattr(export, "traced", lambda *arguments: graph_of(exported))
    detector = Detector.load(model)
    detector.network.head.out.bias.data += 0.3
    with pytest.raises(DetkitError, match="does not match"):
        export_onnx(detector, "m.onnx")
    assert not list(Path().iterdir())


def test_raw_outputs_that_differ_are_refused_even_where_every_detection_is_a_tie(model, exported):
    file, network = onnx.load(exported), Detector.load(model).network
    file.graph.output.append(file.graph.output[0])  # in the place of the head's boxes
    images = np.zeros((1, *network.card.preprocessing.size_wh[::-1], 3), np.uint8)
    with pytest.raises(DetkitError, match="outputs differ"):
        agreement.check_raw_outputs(network, file, images)


def test_damaged_and_foreign_files(exported, model, refused):
    Path("cut.onnx").write_bytes(exported.read_bytes()[:5000])
    foreign = onnx.load(exported)
    del foreign.metadata_props[:]
    onnx.save(foreign, "foreign.onnx")
    assert "damaged" in refused("predict", "cut.onnx", "a.jpg") and "not a detkit model" in refused(
        "predict", "foreign.onnx", "a.jpg"
    )
    assert "already exists" in refused("export", model, "cut.onnx")
