"""The manual's lines for other runtimes give onnxruntime's boxes, and eight bits stay close to them."""

import functools
import json
import os
import re
import shutil
import subprocess
import sys
import threading
from concurrent.futures import Future
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from PIL import Image

from detkit._support.messages import DetkitError
from detkit.data.images import load_squished
from detkit.detector import Detector
from detkit.models.network import Network
from detkit.models.presets import PRESETS
from detkit.models.spec import Architecture, Calibration, Card, OneLabel, Preprocessing
from detkit.shipping import export
from detkit.shipping.eight_bits import in_eight_bits, large_products

ROOT = Path(__file__).parents[2]
WEB_RUNTIME = ROOT / "node_modules/onnxruntime-web/dist"
MOST_PLAIN = 20  # candidates: fewer than the scenes have


def from_the_manual(start):
    blocks = re.findall(r"```\w+\n(.*?)```", (ROOT / "nbs/manual/deployment.qmd").read_text("utf-8"), re.DOTALL)
    return next(block for block in blocks if block.startswith(start))


@pytest.fixture(scope="module")
def detector(data):
    """`accurate`'s head on two blocks of a random transformer, the first in windows, with calibrated scores."""
    torch.manual_seed(0)
    preset = PRESETS["detect"]["accurate"]
    architecture = Architecture(
        "accurate", preset.head, "vit_tiny_patch16_224", preset.strides, preset.head_options, (1 / 12, 2 / 12), window=4
    )
    rescoring = {"calibration": Calibration(1.1, 2, 0.5), "one_label": OneLabel(stacked=(tuple(data.classes[:2]),))}
    network = Network(
        card := Card("detect", data.classes, architecture, Preprocessing(128, 64), 0.25, **rescoring)
    ).eval()
    network.full_precision = True
    with torch.no_grad():  # a few cells must stand out
        network.head.out.weight[4:] *= 100
    return Detector(card, network.detect, network)


@pytest.fixture(scope="module")
def files(detector, tmp_path_factory):
    folder, options = tmp_path_factory.mktemp("onnx"), {"default": {}, "plain": {"plain": True}, "int8": {"int8": True}}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(export, "PLAIN_CANDIDATES", MOST_PLAIN)
        return {kind: export.export_onnx(detector, folder / f"{kind}.onnx", **each) for kind, each in options.items()}


@pytest.fixture(scope="module")
def images(data):
    """Two scenes and a blank, so that the number of candidates varies."""
    scenes = [load_squished(sample.path, (128, 64))[0] for sample in data.train.sample(2)]
    return np.stack([*scenes, np.full_like(scenes[0], 120)])


def assert_same_boxes(rows, file, pixels, kind):
    (wanted,) = Detector.load(file).run(pixels[None])
    wanted, rows = wanted[wanted[:, 4] > 0], rows[rows[:, 4] > 0]
    # The last bit of a float can tip an integer, so two runtimes differ as eight bits do from the model.
    box, score, share = (2, 0.02, 0.7) if kind == "int8" else (0.05, 0.001, 1)
    twins = (np.abs(wanted[:, None] - rows) <= [box] * 4 + [score, 0]).all(2)
    assert len(wanted) and min(twins.any(0).mean(), twins.any(1).mean()) >= share


@pytest.mark.parametrize(
    ("library", "kind"), [("openvino", "default"), ("openvino", "plain"), ("openvino", "int8"), ("cv2", "plain")]
)
def test_openvino_and_opencv(files, images, library, kind, monkeypatch):
    monkeypatch.setitem(sys.modules, "openvino_telemetry", None)  # OpenVINO would report being imported
    shutil.copy(files[kind], "model.onnx")
    for pixels in images[:2]:
        exec(from_the_manual(f"import {library}"), names := {"pixels": pixels})
        assert_same_boxes(names["rows"], files[kind], pixels, kind)


PAGE = """<script type="module">
const send = (result) => fetch("/", { method: "POST", body: JSON.stringify(result) });
try {
  const ort = await import("./ort.wasm.min.mjs"), results = {};
  const pixels = new Uint8Array(await (await fetch("pixels")).arrayBuffer()), width = 128, height = 64;
  for (const kind of ["default", "plain", "int8"]) {
    %s
    results[kind] = Array.from(rows);
  }
  send(results);
} catch (error) {
  send({ error: String(error) });
}
</script>"""


def result_in_chromium(browser):
    """What the current folder's index.html posts."""
    result = Future()

    class Site(SimpleHTTPRequestHandler):
        def do_POST(self):
            result.set_result(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))

    quiet = ["--disable-quic", "--disable-background-networking", "--disable-component-update", "--disable-sync"]
    flags = ["--headless", "--disable-gpu", "--no-first-run", f"--user-data-dir={Path.cwd() / 'profile'}", *quiet]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Site, directory=Path.cwd())) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        with subprocess.Popen([browser, *flags, f"http://127.0.0.1:{server.server_port}/"]) as process:
            try:
                return result.result(timeout=240)
            finally:
                process.terminate()
                server.shutdown()


def test_onnxruntime_web_in_chromium(files, images):
    browser = next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)
    if not browser or not WEB_RUNTIME.is_dir():
        pytest.skip("needs Chromium on the PATH, and `npm install --no-save onnxruntime-web`")
    runtime = ["ort.wasm.min.mjs", "ort-wasm-simd-threaded.mjs", "ort-wasm-simd-threaded.wasm"]
    for file in [*files.values(), *(WEB_RUNTIME / name for name in runtime)]:
        shutil.copy(file, ".")
    Path("pixels").write_bytes(images[0].tobytes())
    Path("index.html").write_text(PAGE % from_the_manual("const").replace('"model.onnx"', "`${kind}.onnx`"))
    results = result_in_chromium(browser)
    assert set(results) == set(files), results
    for kind, file in files.items():
        assert_same_boxes(np.reshape(results[kind], (-1, 6)), file, images[0], kind)


def test_bytes_are_cast_first_and_a_plain_graph_has_no_open_size(files, images):
    for file in files.values():
        assert {node.op_type for node in onnx.load(file).graph.node if "images" in node.input} <= {"Cast", "Shape"}
    graph = onnx.load(files["plain"]).graph
    sizes = [size for value in (*graph.input, *graph.value_info) for size in value.type.tensor_type.shape.dim]
    assert not any(size.dim_param for size in sizes)
    plain, default = (Detector.load(files[kind]).run(images) for kind in ("plain", "default"))
    assert plain.shape == (len(images), MOST_PLAIN, 6) and default.shape[1] > MOST_PLAIN


def test_eight_bits_are_small_and_close_and_cannot_overflow_without_vnni(files, images):
    exact, rounded = onnx.load(files["default"]), onnx.load(files["int8"])
    weights = [onnx.numpy_helper.to_array(each) for each in rounded.graph.initializer]
    matrices = [each for each in weights if each.dtype == np.int8 and each.ndim == 2]
    assert len(matrices) == len(large_products(exact)) == 2 * 4 and rounded.ByteSize() < 0.6 * exact.ByteSize()
    assert all(2 * 255 * np.abs(each.astype(int)).max() < 2**15 for each in matrices)
    assert Detector.load(files["int8"]).card == Detector.load(files["default"]).card
    assert_same_boxes(Detector.load(files["int8"]).run(images[:1])[0], files["default"], images[0], "int8")


def test_eight_bits_that_spoil_a_model_are_noticed_without_data(files, images):
    exact = onnx.load(files["default"])
    spoiled = in_eight_bits(exact)
    for weight in spoiled.graph.initializer:
        if weight.data_type == onnx.TensorProto.INT8 and len(weight.dims) == 2:
            weight.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(weight)[::-1], weight.name))
    with pytest.raises(DetkitError, match="change this model a lot"):
        export._check_likeness(exact, spoiled, images[:1])


def test_the_manuals_gradio_demo(model, data, monkeypatch):
    monkeypatch.setenv("GRADIO_ANALYTICS_ENABLED", "False")
    monkeypatch.setenv("GRADIO_TEMP_DIR", str(Path.cwd()))
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    from gradio_client import Client, handle_file

    shutil.copytree(model, "model")
    script = from_the_manual("import gradio").replace("share=False", "share=False, prevent_thread_lock=True")
    exec(script, names := {})
    try:
        client = Client(names["demo"].local_url, analytics_enabled=False, download_files=Path.cwd())
        drawn = Image.open(client.predict(handle_file(data.train[0].path), fn_index=0)).convert("RGB")
    finally:
        names["demo"].close()
    wanted, photo = Detector.load(model).predict(data.train[0].path).draw(), data.train[0].load()
    distances = [np.abs(np.asarray(drawn, float) - each.resize(drawn.size)).mean() for each in (wanted, photo)]
    assert distances[0] < distances[1] / 2  # Gradio compresses the picture
