"""The gain from tiles on 4,000-pixel scenes with objects of 30 to 90 pixels. Options go to `detkit train`."""

import sys

from common import cold_start, percents, train_and_score

from detkit.data.scenes import make_scenes

with cold_start() as scratch:
    data = make_scenes(4, 2, scratch / "data", size_wh=(4000, 3000), things=(150, 200), sides=(30, 90))
    for name, options in {"whole images": ["--no-tile"], "default (tiles)": []}.items():
        trained, scores = train_and_score(data, scratch / name, *options, *sys.argv[1:])
        print(f"{name}: {trained}; {percents(scores)}", flush=True)
