"""Write a dataset of large objects without a shape or a clear edge: smoke and flames, laid over DATA's photos."""

import argparse
from pathlib import Path

import numpy as np
from PIL import Image

from detkit._support.files import staged, unused
from detkit.dataset import read_dataset

COLOURS = {"smoke": ((70, 70, 75), (225, 225, 230)), "flames": ((200, 45, 10), (255, 225, 90))}  # darkest, lightest


def noise(rng: np.random.Generator, size_wh: tuple[int, int]) -> np.ndarray:
    """A cloudy pattern around 0, with detail at every scale."""
    layers = (
        np.asarray(Image.fromarray(rng.standard_normal((n, n), np.float32)).resize(size_wh)) / n**0.8
        for n in (4, 8, 16, 32, 64)
    )
    return 2 * np.sum(list(layers), 0)


def plume(rng: np.random.Generator, size_wh: tuple[int, int]) -> np.ndarray:
    """The opacity of a ragged patch that spans about a third to nine tenths of each side."""
    reach = rng.uniform(0.15, 0.4, 2)
    x, y = ((np.linspace(0, 1, side) - rng.uniform(half, 1 - half)) / half for side, half in zip(size_wh, reach))
    return (2 * (1 - np.hypot(x, y[:, None]) + 0.35 * noise(rng, size_wh))).clip(0, 1) * rng.uniform(0.6, 0.95)


def write_scene(photo: Image.Image, stem: Path, rng: np.random.Generator) -> None:
    """The photo with one or two patches, and YOLO labels that box where each is over 20% opaque."""
    pixels, lines = np.asarray(photo, np.float32), []
    for label in rng.permutation(len(COLOURS))[: rng.integers(1, 3)]:
        opacity, (dark, light) = plume(rng, photo.size), np.array(list(COLOURS.values())[label])
        shade = (0.5 + 0.3 * noise(rng, photo.size)).clip(0, 1)[..., None]
        pixels = pixels + opacity[..., None] * (dark + shade * (light - dark) - pixels)
        start, end = np.reshape(Image.fromarray(opacity > 0.2).getbbox(), (2, 2)) / photo.size
        lines.append(" ".join(map(str, [label, *(start + end) / 2, *(end - start)])))
    Image.fromarray(pixels.round().astype(np.uint8)).save(stem.with_suffix(".jpg"), quality=90)
    stem.with_suffix(".txt").write_text("\n".join(lines))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("out")
    args = parser.parse_args()
    data, rng = read_dataset(args.data).sample(train=300, valid=100), np.random.default_rng(0)
    with staged(unused(args.out, folder=True)) as draft:
        for split in ("train", "valid"):
            (draft / split).mkdir(parents=True)
            for number, sample in enumerate(data[split]):
                write_scene(sample.load(), draft / split / str(number), rng)
        (draft / "classes.txt").write_text("\n".join(COLOURS))
