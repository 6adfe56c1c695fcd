"""The latency and AP of models as ONNX files, beside YOLO26 on one core. It needs an idle machine.

Latency is the median time of a file in ONNX Runtime, on validation images at its own size. detkit's files include
decoding and suppression. The peers are untrained, which does not affect their time, so they have no AP.
OUT gets `latency.png`, and keeps the exported files for the next run.
"""

import argparse
import statistics
import time
from pathlib import Path

import numpy as np
from arena import ask_peer

from detkit._support.files import file_digest
from detkit.analysis.evaluation import choose_split, evaluate
from detkit.boxes import Size
from detkit.data.images import load_squished
from detkit.dataset import read_dataset
from detkit.detector import Detector
from detkit.inference.onnx_runtime import open_session
from detkit.plots import new_figure
from detkit.shipping.export import export_onnx

WARM_UP = 3  # the first runs allocate memory


def our_files(folder: Path, out: Path) -> dict[str, Path]:
    """A model's fp32 file, and its eight-bit one if it is a transformer, by their names in the table."""
    detector, files = Detector.load(folder), {}
    width, height = detector.card.preprocessing.size_wh
    for kind in ("fp32", "int8") if detector.network.body.is_transformer else ("fp32",):
        file = out / f"{file_digest(folder / 'model.safetensors')}-{kind}.onnx"
        if not file.exists():
            export_onnx(detector, file, int8=kind == "int8")
        files[f"{folder.name} {width}x{height} {kind}"] = file
    return files


def peer_file(name: str, size_wh: Size, out: Path) -> dict[str, Path]:
    width, height = size_wh
    if not (file := out / f"{name}-{width}x{height}.onnx").exists():
        Path(ask_peer(out, "export", f"{name.lower()}.yaml", [height, width])["onnx"]).rename(file)
    return {f"{name} {width}x{height} fp32": file}


def latencies(files: dict[str, Path], images: list[str]) -> dict[str, float]:
    """Milliseconds. A shared machine's speed drifts, so the files take turns on each image."""
    sessions = {name: open_session(file.read_bytes(), threads=1, on_cpu=True) for name, file in files.items()}
    times: dict[str, list[float]] = {name: [] for name in files}
    for image in images:
        for name, session in sessions.items():
            (wanted,) = session.get_inputs()
            if wanted.type == "tensor(uint8)":
                batch = load_squished(image, (wanted.shape[2], wanted.shape[1]))[0][None]
            else:
                pixels = load_squished(image, (wanted.shape[3], wanted.shape[2]))[0]
                batch = np.ascontiguousarray(pixels.transpose(2, 0, 1)[None] / 255, np.float32)
            session.run(None, {wanted.name: batch})  # the last file has filled the processor's caches
            start = time.perf_counter()
            session.run(None, {wanted.name: batch})
            times[name].append(1000 * (time.perf_counter() - start))
    return {name: statistics.median(each[WARM_UP:]) for name, each in times.items()}


def plot(ms: dict[str, float], ap: dict[str, float], path: Path) -> None:
    figure, (axis,) = new_figure(8, 4)
    for number, name in enumerate(ms):
        if name in ap:
            axis.plot(ms[name], ap[name], "o", color=f"C{number}", label=name)
        else:
            axis.axvline(ms[name], linestyle=":", color=f"C{number}", label=f"{name} (no AP)")
    axis.set(xlabel="latency on one core (ms)", ylabel="AP", xscale="log", ylim=(0, 1.1 * max(ap.values())))
    axis.xaxis.set_major_formatter("{x:g}")
    axis.xaxis.set_minor_formatter("")
    figure.legend(loc="outside right upper", frameon=False)
    figure.savefig(path, dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("models", type=Path, nargs="+", help="folders of models that were trained on the data")
    parser.add_argument("--images", type=int, default=12, help="how many are timed")
    args = parser.parse_args()
    data, out, ours, peers = read_dataset(args.data), args.out.resolve(), {}, {}
    (out / "config/Ultralytics").mkdir(parents=True, exist_ok=True)
    for folder in args.models:
        ours |= our_files(folder, out)
        if (card := Detector.load(folder).card).architecture.model == "fast":
            peers |= peer_file("YOLO26n", card.preprocessing.size_wh, out)
    peers |= peer_file("YOLO26n", (640, 640), out) | peer_file("YOLO26s", (640, 640), out)
    ms = latencies(ours | peers, [sample.path for sample in choose_split(data).sample(WARM_UP + args.images)])
    ap = {name: 100 * evaluate(Detector.load(file), data)["ap"] for name, file in ours.items()}
    for name, file in (ours | peers).items():
        score = f"AP {ap[name]:.1f}" if name in ap else ""
        print(f"{name:32}{ms[name]:7.1f} ms{file.stat().st_size / 1e6:6.1f} MB  {score}")
    plot(ms, ap, out / "latency.png")
