"""detkit and Ultralytics in turn on one dataset, all scored by pycocotools. It needs an idle machine.

OUT gets `results.json` and `versus.png`. Results add up there, so a part can be run again by itself.
"""

import argparse
import json
import shutil
import statistics
from pathlib import Path
from typing import Any

from arena import Arena, ask_peer, run_peer
from common import DETKIT, cold_start, measure
from timing import JPEGS, latency, rate

from detkit.detector import Detector
from detkit.plots import new_figure

PEER_SIZE = 320
Row = dict[str, Any]


class Contest:
    """Each of `PARTS` is a method that adds to `results`."""

    PARTS = ("yolov5n", "resnet18", "accurate", "fast", "speed")

    def __init__(self, args: argparse.Namespace) -> None:
        self.args, self.out = args, args.out.resolve()
        self.arena, self.file = Arena(args.data, self.out), self.out / "results.json"
        self.results: dict[str, Row] = json.loads(self.file.read_text()) if self.file.exists() else {}

    def record(self, name: str, row: Row) -> None:
        self.results[name] = self.results.get(name, {}) | row
        self.file.write_text(json.dumps(self.results, indent=2) + "\n")
        print(name, *(f"{key} {value:.1f}" for key, value in row.items() if isinstance(value, float)), flush=True)

    def _peer_trained(self, model: str, **options: object) -> Row:
        trained = ask_peer(self.out, "train", model, {"imgsz": PEER_SIZE, **options})
        found = ask_peer(self.out, "detect", trained["weights"], self.arena.valid, PEER_SIZE)
        latency = ask_peer(self.out, "latency", trained["weights"], self.arena.jpegs, PEER_SIZE)
        return {"seconds": trained["seconds"], **self.arena.score(found), "ms": latency}

    def _detkit_trained(self, name: str, *options: object) -> Row:
        shutil.rmtree(model := self.out / name, ignore_errors=True)
        with cold_start():
            trained = measure(*DETKIT, "train", self.args.data, "--out", model, *options)
        return {"seconds": trained.seconds, "gigabytes": trained.gigabytes}

    def _detkit_scored(self, name: str) -> Row:
        lines = measure(*DETKIT, "predict", self.out / name, self.arena.valid, "--threshold", 0, "--json").output
        scores = self.arena.score([json.loads(line) for line in lines.splitlines()])
        return scores | {"ms": latency(self.arena.jpegs, Detector.load(self.out / name).predict)}

    @property
    def quarter(self) -> float:
        """The seconds that `accurate` gets."""
        return self.results["YOLOv5n"]["seconds"] / 4

    def yolov5n(self) -> None:
        """From COCO's weights. Without them only the time is measured, and projected from fewer epochs."""
        epochs, timed = self.args.peer_epochs, self.args.timed_epochs
        if weights := self.arena.coco_weights("yolov5nu.pt"):
            return self.record("YOLOv5n", self._peer_trained(weights, epochs=epochs))
        # A full run leaves mosaics out of its last ten epochs.
        options = {"imgsz": PEER_SIZE, "epochs": timed, "close_mosaic": timed // 2 * (epochs > 10)}
        seconds = ask_peer(self.out, "train", "yolov5n.yaml", options)["seconds"] * epochs / timed
        self.record("YOLOv5n", {"seconds": seconds, "ap": self.args.peer_ap, "projected": True})

    def resnet18(self) -> None:
        """The peer from ImageNet's weights, for as long as `accurate`."""
        row = self._peer_trained(self.arena.imagenet_model(), time=self.quarter / 3600)
        self.record("Ultralytics on ResNet-18", row)

    def accurate(self) -> None:
        """The median of several seeds, each from an empty cache."""
        rows = [
            self._detkit_trained("accurate", "--minutes", self.quarter / 60, "--seed", seed)
            | self._detkit_scored("accurate")
            for seed in range(self.args.seeds)
        ]
        medians = {key: statistics.median(row[key] for row in rows) for key in rows[0]}
        self.record("accurate", medians | {"seeds": rows})

    def fast(self) -> None:
        row = self._detkit_trained("fast", "--model", "fast", "--minutes", self.args.fast_minutes)
        self.record("fast", row | self._detkit_scored("fast"))

    def speed(self) -> None:
        """`fast` against YOLO26n at the same input size. YOLO26n has no NMS, so its weights do not affect its time."""
        arena, files = self.arena, {"torch": self.out / "fast", "onnx": self.out / "fast.onnx"}
        files["onnx"].unlink(missing_ok=True)
        measure(*DETKIT, "export", *files.values())
        width, height = Detector.load(files["onnx"]).card.preprocessing.size_wh
        theirs = ask_peer(self.out, "export", arena.coco_weights("yolo26n.pt") or "yolo26n.yaml", [height, width])
        for kind, file in files.items():
            detector, given = Detector.load(file), (theirs[kind], arena.jpegs, [height, width])
            # A shared machine's speed drifts, so the two take turns.
            rounds = [(latency(arena.jpegs, detector.predict), ask_peer(self.out, "latency", *given)) for _ in range(5)]
            ours_ms, theirs_ms = zip(*rounds)
            row = {"ms": statistics.median(ours_ms), "rounds": ours_ms}
            row["python_per_second"] = rate(detector.stream(arena.jpegs))
            command = measure(*DETKIT, "predict", file, arena.jpegs, "--json")
            self.record(f"fast, {kind}", row | {"command_per_second": JPEGS / command.seconds})
            batch = 4 if kind == "torch" else 1
            row = {"ms": statistics.median(theirs_ms), "rounds": theirs_ms}
            row["python_per_second"] = ask_peer(self.out, "rate", *given, batch)
            words = f"detect predict model={given[0]} source={given[1]} imgsz={height},{width} batch={batch} save=False"
            command = run_peer(self.out, "command", words)
            self.record(f"YOLO26n, {kind}", row | {"command_per_second": JPEGS / command.seconds})

    def plot(self) -> None:
        figure, axes = new_figure(9, 3.5, columns=2)
        for axis, key, unit in zip(axes, ("seconds", "ms"), ("training time (s)", "latency in PyTorch (ms)")):
            for number, (name, row) in enumerate(self.results.items()):
                if row.get("ap") is not None and key in row:
                    label = name + " (projected time, given AP)" * ("projected" in row)
                    axis.plot(row[key], row["ap"], "o", color=f"C{number}", label=label if key == "seconds" else None)
            axis.set(xlabel=unit, ylabel="AP", xlim=(0, 1.1 * axis.get_xlim()[1]), ylim=(0, 1.1 * axis.get_ylim()[1]))
        figure.legend(loc="outside upper center", ncols=4, frameon=False)
        figure.savefig(self.out / "versus.png", dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--parts", nargs="*", choices=Contest.PARTS, default=Contest.PARTS)
    parser.add_argument("--peer-epochs", type=int, default=30, help="YOLOv5n's; `accurate` gets a quarter of the time")
    parser.add_argument("--peer-ap", type=float, help="YOLOv5n's known AP, for where its weights cannot be downloaded")
    parser.add_argument("--timed-epochs", type=int, default=2, help="how many of its epochs are then run")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--fast-minutes", type=float, default=15)
    contest = Contest(parser.parse_args())
    for part in contest.args.parts:
        getattr(contest, part)()
    contest.plot()
