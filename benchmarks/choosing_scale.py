"""Time and peak memory of `detkit suggest` on 1,000 and 10,000 photos: python benchmarks/choosing_scale.py [MODEL]

The photos are generated scenes of 320 by 240. With a model, a second run follows the first, as a second round would.
"""

import argparse

from common import DETKIT, cold_start, measure

from detkit.data.scenes import make_scene

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", nargs="?")
parser.add_argument("--photos", type=int, nargs="+", default=[1000, 10_000])
args = parser.parse_args()
for count in args.photos:
    with cold_start() as scratch:
        (photos := scratch / "photos").mkdir()
        for seed in range(count):
            make_scene(seed)[0].save(photos / f"{seed}.jpg")
        rounds = {"no model": []}
        if args.model:
            rounds["then with the model"] = ["--model", args.model, "--labelled", scratch / "no model"]
        for name, options in rounds.items():
            run = measure(*DETKIT, "suggest", photos, "--count=50", "--out", scratch / name, *options)
            print(f"{count:,} photos, {name}: {run}; {1000 * run.seconds / count:.1f} ms each", flush=True)
