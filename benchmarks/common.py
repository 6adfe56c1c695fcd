"""Running a command and measuring it. Linux and macOS."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from detkit.data.samples import Dataset, Split
from detkit.formats.convert import write_dataset

DETKIT = [sys.executable, "-m", "detkit"]


class Measured(NamedTuple):
    seconds: float
    gigabytes: float
    output: str

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.gigabytes:.2f} GB"


def measure(*command: object) -> Measured:
    """The wall time, peak memory and standard output of a command."""
    start = time.monotonic()
    with subprocess.Popen([str(part) for part in command], stdout=subprocess.PIPE, text=True) as process:
        output = process.stdout.read() if process.stdout else ""
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"Failed: {command}")
    return Measured(
        time.monotonic() - start, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e9 / 1024), output
    )


@contextmanager
def cold_start() -> Iterator[Path]:
    """A scratch folder, and an empty cache for the commands that run meanwhile."""
    with tempfile.TemporaryDirectory() as folder:
        os.environ["DETKIT_CACHE"] = f"{folder}/cache"
        yield Path(folder)


def multiplied(data: Dataset, out: Path, **times: int) -> Path:
    """A copy of `data` with each named split repeated. A cache takes each copy of an image for another one."""
    splits = {name: sum([data[name]] * count, Split.of([], data.classes)) for name, count in times.items()}
    for number, path in enumerate(write_dataset(replace(data, splits=splits), out, "coco").glob("images/*/*")):
        with open(path, "ab") as file:
            file.write(number.to_bytes(4))
    return out


def train_and_score(data: object, out: Path, *options: object) -> tuple[Measured, dict[str, Any]]:
    """`detkit train`, measured, and then `detkit eval` on the whole validation split."""
    trained = measure(*DETKIT, "train", data, "--out", out, *options)
    return trained, json.loads(measure(*DETKIT, "eval", out, data, "--json").output)


def percents(scores: dict[str, Any]) -> str:
    return ", ".join(
        f"{name} {100 * scores[name]:.1f}" for name in ("ap50", "ap", "accuracy", "hit_rate") if name in scores
    )
