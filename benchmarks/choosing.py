"""How many suggested photos teach as much as 100 random ones: python benchmarks/choosing.py DATA...

The true labels play the user, who labels 20 photos a round out of a pool of 320 that each seed draws. After each
round the default head is trained from its start, on one view of small images, and scored on 130 validation images.
--steps is for 60 photos, and grows with the root of their number, as the default schedule does.
Figures are medians over the seeds.
"""

import argparse
import copy
from pathlib import Path

import numpy as np
import torch

from detkit.all import Detector, detection_dls, detection_learner, read_dataset, score_detections
from detkit.labelling.choosing import choose_photos
from detkit.memory import reuse_freed_memory
from detkit.training.views import collate

ROUND, BASELINE, BATCH = 20, 100, 4


class Game:
    """A dataset, and a model that can be taught any of its training photos."""

    def __init__(self, folder: Path, size: int, steps: int, pool: int) -> None:
        data = read_dataset(folder).sample(train=pool * 5 // 4, valid=130)
        learn = detection_learner(detection_dls(data, size=size, augment=False, tile=False))
        self.network, self.steps, self.valid = learn.network.eval(), steps, learn.box_dls.task.valid
        self.start, self.source = copy.deepcopy(self.network.head.state_dict()), learn.box_dls.train.dataset
        self.index = {sample.path: index for index, sample in enumerate(self.source.split)}
        self.network.feature_source = learn.feature_cache
        self.detector = Detector(self.network.card, self.network.detect)

    def teach(self, photos: list[Path], seed: int) -> tuple[float, int]:
        """Train on these photos. Gives the AP, and the boxes that the user drew."""
        head, indices = self.network.head.train(), [self.index[path] for path in photos]
        head.load_state_dict(self.start)
        torch.manual_seed(seed)
        steps = round(self.steps * (len(photos) / 60) ** 0.5)
        loss, optimiser = head.make_loss(), torch.optim.AdamW(head.parameters(), weight_decay=0.5, fused=True)
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 8e-3, total_steps=steps)
        rng, items = np.random.default_rng(seed), [self.source.resized(index) for index in indices]
        order = np.concatenate([rng.permutation(len(items)) for _ in range(1 + steps * BATCH // len(items))])
        for batch in order[: steps * BATCH].reshape(-1, BATCH):
            images, targets = collate([items[i] for i in batch])
            loss(self.network(images), targets).backward()
            torch.nn.utils.clip_grad_norm_(head.parameters(), 5)
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()
        head.eval()
        found = self.detector.predict([sample.path for sample in self.valid], threshold=0)
        return 100 * score_detections(self.valid, found)["ap"], int(self.source.split.counts[indices].sum())


def report(title: str, results: list[tuple[float, int]]) -> float:
    ap, boxes = np.median(results, axis=0)
    print(f"  {title}: AP {ap:.1f} ({', '.join(f'{each:.1f}' for each, _ in results)}), {boxes:.0f} boxes", flush=True)
    return ap


def photos_needed(game: Game, pools: list[list[Path]], target: float) -> float:
    """Play rounds until the median AP reaches `target`, and interpolate. Infinite if 100 photos do not."""
    upcoming, previous = [choose_photos(pool, ROUND) for pool in pools], 0.0
    for count in range(ROUND, BASELINE + 1, ROUND):
        results = []
        for seed, (pool, done) in enumerate(zip(pools, upcoming)):
            results.append(game.teach(done, seed))
            done += choose_photos(pool, ROUND, game.detector, labelled=done)
        if (ap := report(f"{count} suggested", results)) >= target:
            return count - ROUND * (ap - target) / max(ap - previous, 1e-9)
        previous = ap
    return np.inf


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", nargs="+", type=Path)
for name, default in {"seeds": 3, "size": 252, "steps": 400, "pool": 320}.items():
    parser.add_argument(f"--{name}", type=int, default=default)
args, needed = parser.parse_args(), []
reuse_freed_memory()
for folder in args.data:
    print(folder.name, flush=True)
    game = Game(folder, args.size, args.steps, args.pool)
    paths = list(game.index)
    shuffles = [np.random.default_rng(seed).permutation(len(paths)) for seed in range(args.seeds)]
    pools = [[paths[i] for i in shuffle[: args.pool]] for shuffle in shuffles]
    target = report("100 random", [game.teach(pool[:BASELINE], seed) for seed, pool in enumerate(pools)])
    report("60 random", [game.teach(pool[:60], seed) for seed, pool in enumerate(pools)])
    report("60 varied, with no model", [game.teach(choose_photos(pool, 60), seed) for seed, pool in enumerate(pools)])
    needed.append(photos_needed(game, pools, target))
    print(f"  photos to reach the AP of 100 random ones: {needed[-1]:.0f}", flush=True)
print(f"On average: {np.mean(needed):.0f}")
