"""Builders of small datasets, shared by the tests."""

import json
import zlib
from pathlib import Path

import numpy as np
from PIL import Image

CAT, DOG = ["cat", 20, 10, 80, 60], ["dog", 100, 30, 180, 90]
TINY = "test_resnet"  # a timm backbone of 0.4 million weights


def picture(seed, size_wh=(200, 100)):
    noise = np.random.default_rng(seed).integers(0, 255, (4, 4, 3), np.uint8)
    return Image.fromarray(noise).resize(size_wh, Image.Resampling.BILINEAR)


def make(files, root="data"):
    """Write files: None is an image of its own, text and bytes are written as they are, and the rest as JSON."""
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            picture(zlib.crc32(name.encode())).save(path)
        else:
            content = content if isinstance(content, str | bytes) else json.dumps(content)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
    return Path(root)


def boxes_of(data, split="all"):
    return {
        sample.path.name: [
            [label, *box] for label, box in zip(sample.objects.labels, sample.objects.boxes.round(2).tolist())
        ]
        for sample in data[split]
    }


def kinds(problems):
    return sorted(problem.kind for problem in problems)


def voc(*objects, name="a.jpg", size=(200, 100)):
    parts = (
        f"<object><name>{label}</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin><xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
        for label, x1, y1, x2, y2 in objects
    )
    return f"<annotation><filename>{name}</filename><size><width>{size[0]}</width><height>{size[1]}</height></size>{''.join(parts)}</annotation>"


def coco(images, classes=("cat", "dog")):
    """A COCO file from image name -> objects."""
    boxes = [(i, each) for i, objects in enumerate(images.values()) for each in objects]
    return {
        "images": [{"id": i, "file_name": name, "width": 200, "height": 100} for i, name in enumerate(images)],
        "categories": [{"id": i + 1, "name": name} for i, name in enumerate(classes)],
        "annotations": [
            {"id": n, "image_id": i, "category_id": classes.index(label) + 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
            for n, (i, (label, x1, y1, x2, y2)) in enumerate(boxes)
        ],
    }


def snapshot(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}
