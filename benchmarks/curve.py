"""AP against training time: python benchmarks/curve.py OUT.png --run FOLDER CORES... [--published NAME AP...]

Each folder is that of a finished `detkit train --minutes M` on one dataset, which had so many cores.
"""

import argparse
import json
from pathlib import Path

from detkit.plots import new_figure

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("out", type=Path)
parser.add_argument("--run", nargs=2, action="append", required=True, metavar=("FOLDER", "CORES"))
parser.add_argument("--published", nargs=2, action="append", default=[], metavar=("NAME", "AP"))
args = parser.parse_args()

points = []
for folder, cores in args.run:
    record = json.loads(Path(folder, "run.json").read_text())
    points.append((record["options"]["minutes"] * int(cores), 100 * record["result"]["ap"]))

figure, (axis,) = new_figure(7.5, 3.4)
axis.plot(*zip(*sorted(points)), "o-", label="detkit")
for number, (name, ap) in enumerate(args.published, 1):
    axis.axhline(float(ap), linestyle=":", color=f"C{number}", label=name)
axis.set(xlabel="minutes × cores", ylabel="AP", xscale="log", ylim=(0, None))
axis.xaxis.set_major_formatter("{x:g}")
axis.xaxis.set_minor_formatter("")
figure.legend(loc="outside right upper", frameon=False)
figure.savefig(args.out, dpi=100)
