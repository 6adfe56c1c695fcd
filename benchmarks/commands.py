"""Time the other commands on a dataset and on ten times as much: python benchmarks/commands.py DATA MODEL"""

import sys
from fractions import Fraction
from itertools import cycle

from common import DETKIT, cold_start, measure, multiplied

from detkit.dataset import read_dataset
from detkit.video import Frame, video_writer

data, model = read_dataset(sys.argv[1]), sys.argv[2]
for times in (1, 10):
    with cold_start() as scratch:
        folder = multiplied(data, scratch / "data", train=times, valid=times)
        (scratch / "large").mkdir()
        for number, sample in zip(range(times), cycle(data.valid)):
            sample.load().resize((4000, 3000)).save(scratch / f"large/{number}.jpg")
        frames = [sample.load().resize((1280, 720)) for sample in data.valid.sample(10)]
        with video_writer(scratch / "clip.mp4", Frame(frames[0], 0, 0, Fraction(30))) as video:
            for number in range(100 * times):
                video.write(frames[number // 10 % len(frames)], number / 30)
        for name, command in {
            "check": ["check", folder],
            "convert": ["convert", folder, scratch / "yolo", "--to", "yolo"],
            "report": ["eval", model, folder, "--report", scratch / "report.html"],
            "tiles": ["predict", model, scratch / "large", "--tile", "--json"],
            "video": ["predict", model, scratch / "clip.mp4", "--json"],
            "drawn video": ["predict", model, scratch / "clip.mp4", "--out", scratch / "drawn"],
        }.items():
            print(f"{times} x {name}: {measure(*DETKIT, *command)}", flush=True)
