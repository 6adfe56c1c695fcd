"""The delay of answers from a live source: python benchmarks/live.py MODEL [SECONDS]

The source stands in for a camera that buffers: frame n is ready n/30 seconds after the start, however late it is read.
"""

import sys
import time
from collections.abc import Iterator

import numpy as np

from detkit.data.scenes import make_scene
from detkit.detector import Detector

RATE = 30
detector, seconds = Detector.load(sys.argv[1]), float(sys.argv[2]) if len(sys.argv) > 2 else 10
pixels = np.asarray(make_scene(0, (640, 480))[0])
detector.predict(pixels)  # the first call is slow


def camera(start: float) -> Iterator[np.ndarray]:
    for number in range(round(RATE * seconds)):
        time.sleep(max(0, start + number / RATE - time.monotonic()))
        yield pixels


for live in (True, False):
    start, numbers, delays = time.monotonic(), [], []
    for count, found in enumerate(detector.stream(camera(start), live=live)):
        numbers.append(found.frame.number if live else count)
        delays.append(1000 * (time.monotonic() - start - numbers[-1] / RATE))
        if time.monotonic() - start > seconds:
            break
    quarter = max(1, len(delays) // 4)
    print(
        f"{live=}: first result from frame {numbers[0]}, after {delays[0]:.0f} ms; "
        f"median delay {np.median(delays[:quarter]):.0f} ms in the first quarter and "
        f"{np.median(delays[-quarter:]):.0f} ms in the last; {len(numbers)} of {numbers[-1] + 1} frames answered"
    )
