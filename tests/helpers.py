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


def _table(images):
    rows = (f'"{name}",{",".join(map(str, each))}\n' for name, objects in images.items() for each in objects)
    return {"labels.csv": "image,label,xmin,ymin,xmax,ymax\n" + "".join(rows)}


def labels_in(format, images, classes=("cat", "dog")):
    """The label files, in any format, for image name -> objects. Images are 200 by 100. Text values pass as they are."""

    def each(row):
        return {name: [row(*values) for values in objects] for name, objects in images.items()}

    def minus(a, b, scale=1):
        return next((value for value in (a, b) if isinstance(value, str)), None) or (a - b) / scale

    def middle(a, b, scale=1):
        return a if isinstance(a, str) else minus(b, -a, 2 * scale)

    def sized(x1, y1, x2, y2):
        return [x1, y1, minus(x2, x1), minus(y2, y1)]

    def own_files(suffix, contents):
        return {Path(name).stem + suffix: content for name, content in contents.items()}

    match format:
        case "coco":
            file = coco({name: [] for name in images}, classes)
            file["annotations"] = [
                {"image_id": i, "category_id": classes.index(label) + 1, "bbox": sized(*box)}
                for i, objects in enumerate(images.values())
                for label, *box in objects
            ]
            return {"labels.json": file}
        case "voc":
            return own_files(".xml", {name: voc(*objects, name=name) for name, objects in images.items()})
        case "yolo":
            rows = each(
                lambda label, x1, y1, x2, y2: (
                    f"{classes.index(label)} {middle(x1, x2, 200)} {middle(y1, y2, 100)} {minus(x2, x1, 200)} {minus(y2, y1, 100)}\n"
                )
            )
            return own_files(".txt", {name: "".join(lines) for name, lines in rows.items()}) | {
                "classes.txt": "\n".join(classes)
            }
        case "kitti":
            rows = each(lambda label, *box: f"{label} 0.00 0 -1.5 {' '.join(map(str, box))} 1 1 1 1 1 1 1\n")
            return own_files(".txt", {name: "".join(lines) for name, lines in rows.items()})
        case "csv":
            return _table(images)
        case "labelme":
            rows = each(lambda label, *box: {"label": label, "shape_type": "rectangle", "points": [box[:2], box[2:]]})
            size = {"imageWidth": 200, "imageHeight": 100}
            return own_files(
                ".json", {name: {"imagePath": name, "shapes": shapes, **size} for name, shapes in rows.items()}
            )
        case "cvat":
            rows = each('<box label="{}" xtl="{}" ytl="{}" xbr="{}" ybr="{}"/>'.format)
            parts = (
                f'<image name="{name}" width="200" height="100">{"".join(boxes)}</image>'
                for name, boxes in rows.items()
            )
            return {"annotations.xml": f"<annotations>{''.join(parts)}</annotations>"}
        case "label_studio":
            rows = each(
                lambda label, x1, y1, x2, y2: {
                    "original_width": 200,
                    "original_height": 100,
                    "value": {
                        "x": minus(x1, 0, 2),
                        "y": y1,
                        "width": minus(x2, x1, 2),
                        "height": minus(y2, y1),
                        "rectanglelabels": [label],
                    },
                }
            )
            return {
                "export.json": [
                    {"data": {"image": name}, "annotations": [{"result": result}]} for name, result in rows.items()
                ]
            }
        case "createml":
            rows = each(
                lambda label, x1, y1, x2, y2: {
                    "label": label,
                    "coordinates": {
                        "x": middle(x1, x2),
                        "y": middle(y1, y2),
                        "width": minus(x2, x1),
                        "height": minus(y2, y1),
                    },
                }
            )
            return {"all.json": [{"image": name, "annotations": shapes} for name, shapes in rows.items()]}
        case "jsonl":
            rows = each(lambda label, *box: {"label": label, "box": box})
            return {
                "found.jsonl": "\n".join(
                    json.dumps({"image": name, "objects": objects}) for name, objects in rows.items()
                )
            }
        case "imagefolder":
            lines = (
                {
                    "file_name": name,
                    "objects": {"bbox": [sized(*row[1:]) for row in rows], "category": [row[0] for row in rows]},
                }
                for name, rows in images.items()
            )
            return {"metadata.jsonl": "\n".join(map(json.dumps, lines))}
        case "via":
            rows = each(
                lambda label, *box: {
                    "shape_attributes": {"name": "rect", **dict(zip(["x", "y", "width", "height"], sized(*box)))},
                    "region_attributes": {"label": label},
                }
            )
            return {"via.json": {f"{name}1": {"filename": name, "regions": regions} for name, regions in rows.items()}}
    raise KeyError(format)
