"""Timing prediction, in the same way for detkit and for the peer."""

import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
from PIL import Image

JPEGS = 1000  # in the folder that both predict on


def latency(folder: str | Path, predict: Callable[[np.ndarray], object]) -> float:
    """The median milliseconds from a decoded image to its boxes, over 400 images or five seconds."""
    times: list[float] = []
    for path in sorted(Path(folder).iterdir())[:400]:
        pixels, start = np.array(Image.open(path)), time.perf_counter()
        predict(pixels)
        times.append(time.perf_counter() - start)
        if sum(times[1:]) > 5:
            break
    return 1000 * statistics.median(times)


def rate(predictions: Iterable[object]) -> float:
    """Images a second."""
    start = time.perf_counter()
    return sum(1 for _ in predictions) / (time.perf_counter() - start)
