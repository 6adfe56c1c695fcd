"""The Ultralytics side of `versus.py`, which runs it in an environment of its own: python peer.py ACTION ARGUMENTS

It works in the current folder, offline and on every core, and prints its result as JSON on the last line.
"""

import json
import os
import sys
import time
from typing import Any

# Around an ONNX file, torch's threads would only compete with ONNX Runtime's, which use every core.
THREADS = 1 if ".onnx" in sys.argv[2] else os.cpu_count()
os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", OMP_NUM_THREADS=str(THREADS))
os.environ.update(YOLO_CONFIG_DIR=os.path.abspath("config"), TORCH_HOME=os.path.abspath("torch"))

import timing  # noqa: E402
from ultralytics import YOLO, cfg, settings  # noqa: E402
from ultralytics.utils import torch_utils  # noqa: E402

torch_utils.NUM_THREADS = THREADS  # by default it leaves one core idle
if settings["sync"]:
    settings.update(sync=False)


def train(model: str, options: dict[str, Any]) -> dict[str, Any]:
    """The time counts the epochs alone: no start-up, decoding or validation."""
    network, marks = YOLO(model, task="detect"), []
    network.add_callback("on_train_epoch_start", lambda trainer: marks.append(-time.monotonic()))
    network.add_callback("on_train_epoch_end", lambda trainer: marks.append(time.monotonic()))
    network.train(data="data.yaml", cache="ram", val=False, plots=False, amp=False, project=os.getcwd(), **options)
    return {"seconds": sum(marks), "weights": str(network.trainer.last)}


def detect(model: str, folder: str, size: int) -> list[dict[str, Any]]:
    """The lines of `detkit predict --json`, at the thresholds that Ultralytics validates with."""
    return [
        {
            "image": found.path,
            "objects": [
                {"label": found.names[int(label)], "score": score, "box": box}
                for *box, score, label in found.boxes.data.tolist()
            ],
        }
        for found in YOLO(model).predict(folder, imgsz=size, conf=0.001, iou=0.7, stream=True, verbose=False)
    ]


def export(model: str, size: list[int]) -> dict[str, str]:
    network = YOLO(model)
    network.save("saved.pt")
    return {"torch": os.path.abspath("saved.pt"), "onnx": os.path.abspath(network.export(format="onnx", imgsz=size))}


def latency(model: str, folder: str, size: int | list[int]) -> float:
    network = YOLO(model, task="detect")
    return timing.latency(folder, lambda pixels: network.predict(pixels, imgsz=size, rect=False, verbose=False))


def rate(model: str, folder: str, size: list[int], batch: int) -> float:
    network, options = YOLO(model, task="detect"), {"imgsz": size, "batch": batch, "verbose": False}
    network.predict(f"{folder}/0.jpg", **options)  # loads the model
    return timing.rate(network.predict(folder, stream=True, **options))


def command(arguments: str) -> None:
    """What the `yolo` command does."""
    cfg.entrypoint(f"yolo {arguments}")


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]](*json.loads(sys.argv[2]))))
