"""Reading labels of COCO's size, and scoring 5,000 images, against pycocotools."""

import json
import os
import sys
from pathlib import Path

import numpy as np
from common import DETKIT, cold_start, measure
from PIL import Image

READ = """
import os, sys, time
from {} import {} as read
start = time.monotonic()
data = read(sys.argv[1]{})
print(f"{{time.monotonic() - start:.1f}} s to read,", end=" ", flush=True)
print(f"{{int(os.popen(f'ps -o rss= -p {{os.getpid()}}').read()) * 1024 / 1e9:.2f}} GB once loaded")
"""
READERS = {
    "detkit": ("detkit.dataset", "read_dataset", ", valid_fraction=0"),
    "detkit, also making a split": ("detkit.dataset", "read_dataset", ""),
    "pycocotools": ("pycocotools.coco", "COCO", ""),
}
SCORE = """
import sys
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
truth = COCO(sys.argv[1])
evaluation = COCOeval(truth, truth.loadRes(sys.argv[2]), "bbox")
evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
print(evaluation.stats[0])
"""


def generate(folder: Path, images: int, results: bool = False) -> Path:
    """A COCO file without splits or polygons, with 7.3 boxes an image, and an image file of its own for each."""
    rng, count = np.random.default_rng(0), images * 860 // 118
    (folder / "images").mkdir(parents=True)
    Image.new("L", (640, 480)).save(folder / "images/0.png")
    content = (folder / "images/0.png").read_bytes()
    for i in range(images):
        (folder / f"images/{i}.png").write_bytes(content + i.to_bytes(4) + bytes(i % 3000))
    owners, classes, boxes = (
        rng.integers(images, size=count),
        rng.integers(80, size=count),
        rng.uniform(5, 240, (count, 4)),
    )
    rows = zip(owners.tolist(), classes.tolist(), boxes.round(2).tolist())
    file = {
        "info": {},
        "images": [{"id": i, "file_name": f"{i}.png", "width": 640, "height": 480} for i in range(images)],
        "categories": [{"id": i, "name": f"class {i}"} for i in range(80)],
        "annotations": [
            {"id": n, "image_id": i, "category_id": c, "bbox": b, "area": round(b[2] * b[3], 2), "iscrowd": 0}
            for n, (i, c, b) in enumerate(rows, 1)
        ],
    }
    (folder / "labels.json").write_text(json.dumps(file))
    if results:  # 100 an image
        source = rng.integers(count, size=100 * images)
        guessed = np.where(rng.random(len(source)) < 0.3, classes[source], rng.integers(80, size=len(source)))
        rows = zip(
            owners[source].tolist(),
            guessed.tolist(),
            (boxes[source] * rng.uniform(0.8, 1.2, (len(source), 4))).round(2).tolist(),
        )
        (folder / "found.json").write_text(
            json.dumps([{"image_id": i, "category_id": c, "bbox": b, "score": rng.random()} for i, c, b in rows])
        )
    os.sync()
    return folder / "labels.json"


with cold_start() as scratch:
    for images in (11_800, 118_000):
        path = generate(scratch / str(images), images)
        for name, reader in READERS.items():
            result = measure(sys.executable, "-c", READ.format(*reader), path).output.splitlines()[-1]
            print(f"{images:,} images, {name}: {result}", flush=True)
    path = generate(scratch / "scored", 5000, results=True)
    ours = measure(*DETKIT, "score", path, path.with_name("found.json"), "--json")
    print(f"detkit score: {ours}, AP {json.loads(ours.output)['ap']:.7f}", flush=True)
    theirs = measure(sys.executable, "-c", SCORE, path, path.with_name("found.json"))
    print(f"pycocotools: {theirs}, AP {float(theirs.output.split()[-1]):.7f}")
