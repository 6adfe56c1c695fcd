"""The data and options of the stored runs in fixtures/. Its README says how they were made."""

from pathlib import Path

from PIL import Image

FIXTURES = Path(__file__).parent / "fixtures"
OPTIONS = {
    "run_v2": {"model": "fast", "backbone": "test_efficientnet", "size": 64, "epochs": 3, "bs": 4},
    "run_v3": {"model": "accurate", "size": 56, "epochs": 3, "bs": 4},
}
CLASSES = ["boat", "fish", "flower"]
OBJECTS = [(0, 40, 1, 118, 78), (1, 97, 30, 159, 85), (2, 55, 25, 89, 82)]  # of scene.png: class, x1, y1, x2, y2
WIDTH, HEIGHT = 96, 80


def make_crops(root="data"):
    """Write ten crops of scene.png as a YOLO dataset without splits, the same to the byte on any machine."""
    root = Path(root)
    root.mkdir(parents=True)
    (root / "classes.txt").write_bytes("\n".join(CLASSES).encode())
    with Image.open(FIXTURES / "scene.png") as file:
        scene = file.convert("RGB")
    for number, name in enumerate("abcdefghij"):
        left, top = 16 * (number % 5), 24 * (number // 5)
        pixels = scene.crop((left, top, left + WIDTH, top + HEIGHT)).tobytes()
        (root / f"{name}.ppm").write_bytes(f"P6 {WIDTH} {HEIGHT} 255\n".encode() + pixels)
        (root / f"{name}.txt").write_bytes("".join(_label_lines(left, top)).encode())
    return root


def _label_lines(left, top):
    for class_id, x1, y1, x2, y2 in OBJECTS:
        x1, x2 = max(x1 - left, 0) / WIDTH, min(x2 - left, WIDTH) / WIDTH
        y1, y2 = max(y1 - top, 0) / HEIGHT, min(y2 - top, HEIGHT) / HEIGHT
        if x2 - x1 > 0.15:
            yield f"{class_id} {(x1 + x2) / 2:.4f} {(y1 + y2) / 2:.4f} {x2 - x1:.4f} {y2 - y1:.4f}\n"
