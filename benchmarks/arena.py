"""What a side-by-side run needs: the peer's environment, a copy of the data, and one scorer for all."""

import contextlib
import io
import json
import shutil
import site
import subprocess
import sys
import urllib.request
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import matplotlib
from common import Measured, measure
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from timing import JPEGS

from detkit.data.images import load_image
from detkit.data.samples import Dataset
from detkit.dataset import read_dataset
from detkit.formats.convert import write_dataset

HERE = Path(__file__).resolve().parent
ENVIRONMENT = HERE / ".peer"
WEIGHTS = "https://github.com/ultralytics/assets/releases/download/v8.4.0/"


def peer_python() -> Path:
    """Installs Ultralytics on first use. It sees detkit's packages, so both run on the same torch and ONNX Runtime."""
    python = ENVIRONMENT / "bin/python"
    if not (ENVIRONMENT / "bin/yolo").exists():
        subprocess.run([sys.executable, "-m", "venv", ENVIRONMENT], check=True)
        (next(ENVIRONMENT.glob("lib/*/site-packages")) / "shared.pth").write_text(site.getsitepackages()[0])
        subprocess.run([python, "-m", "pip", "install", "-q", "ultralytics==8.4.190", "onnxslim"], check=True)
        # The usual OpenCV build needs a display's libraries.
        subprocess.run([python, "-m", "pip", "uninstall", "-qy", "opencv-python"], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", "opencv-python-headless"], check=True)
    return python


def run_peer(folder: Path, action: str, *arguments: object) -> Measured:
    """Call a function of `peer.py`, with `folder` as the place for its files."""
    with contextlib.chdir(folder):
        return measure(peer_python(), HERE / "peer.py", action, json.dumps(arguments, default=str))


def ask_peer(folder: Path, action: str, *arguments: object) -> Any:
    return json.loads(run_peer(folder, action, *arguments).output.splitlines()[-1])


class Arena:
    """A `folder` with the data in YOLO's layout, and with all that the peer would otherwise download."""

    def __init__(self, data: Path, folder: Path) -> None:
        self.source, self.folder = data, folder
        self.valid, self.jpegs = folder / "yolo/images/valid", folder / "jpegs"
        if not (folder / "data.yaml").exists():
            self._copy(read_dataset(data))

    def _copy(self, data: Dataset) -> None:
        data = Dataset(data.classes, {"train": data.train, "valid": data.valid})
        for format in ("yolo", "coco"):
            write_dataset(data, self.folder / format, format)
        images = sorted(self.valid.iterdir())
        self.jpegs.mkdir()
        for number, path in enumerate(islice(cycle(images), JPEGS)):
            load_image(path).save(self.jpegs / f"{number}.jpg", quality=90)
        (self.folder / "config/Ultralytics").mkdir(parents=True)
        font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
        shutil.copy(font, self.folder / "config/Ultralytics/Arial.ttf")
        # The peer's own validation is neither timed nor used, so a few images do.
        (self.folder / "few.txt").write_text("\n".join(map(str, images[:4])))
        splits = {"train": "yolo/images/train", "val": "few.txt"}
        (self.folder / "data.yaml").write_text(json.dumps({"path": str(self.folder), "names": data.classes, **splits}))

    def coco_weights(self, name: str) -> str | None:
        """The peer's COCO-trained file of this name, if it can be downloaded."""
        with contextlib.suppress(OSError):
            if not (self.folder / name).exists():
                (self.folder / name).write_bytes(urllib.request.urlopen(WEIGHTS + name, timeout=20).read())
            return name
        return None

    def imagenet_model(self) -> str:
        """The peer's model on ResNet-18. torchvision's weights come from timm's copy of them."""
        import timm
        import torch
        from torchvision.models import ResNet18_Weights

        file = self.folder / "torch/hub/checkpoints" / Path(ResNet18_Weights.DEFAULT.url).name
        file.parent.mkdir(parents=True, exist_ok=True)
        torch.save(timm.create_model("resnet18.tv_in1k", pretrained=True).state_dict(), file)
        return str(HERE / "resnet18.yaml")

    def score(self, lines: list[dict[str, Any]]) -> dict[str, float]:
        """pycocotools' AP50 and AP, in percent, for the lines of `detkit predict --json` on `valid`."""
        with contextlib.redirect_stdout(io.StringIO()):
            truth = COCO(next((self.folder / "coco").rglob("*valid*.json")))
            images = {Path(image["file_name"]).name: number for number, image in truth.imgs.items()}
            classes = {category["name"]: number for number, category in truth.cats.items()}
            rows = [
                {
                    "image_id": images[Path(line["image"]).name],
                    "category_id": classes[found["label"]],
                    "score": found["score"],
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                }
                for line in lines
                for found in line["objects"]
                for x1, y1, x2, y2 in [found["box"]]
            ]
            if not rows:
                return {"ap50": 0, "ap": 0}
            scorer = COCOeval(truth, truth.loadRes(rows), "bbox")
            scorer.evaluate()
            scorer.accumulate()
            scorer.summarize()
        return {"ap50": 100 * scorer.stats[1], "ap": 100 * scorer.stats[0]}
