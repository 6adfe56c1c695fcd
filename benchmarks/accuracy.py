"""Train from an empty cache, then score: python benchmarks/accuracy.py DATA [options of `detkit train`]"""

import argparse
from pathlib import Path

from common import cold_start, percents, train_and_score

parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
parser.add_argument("data")
parser.add_argument("--out", type=Path, help="keep the model here")
args, options = parser.parse_known_args()
with cold_start() as scratch:
    trained, scores = train_and_score(args.data, args.out or scratch / "model", *options)
print(
    f"{Path(args.data).name} {' '.join(options)}: {trained}; {percents(scores)}"
    + f", l1 {scores.get('l1', 0):.1f}" * ("l1" in scores)
)
