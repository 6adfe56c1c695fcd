"""Random boxes and targets, shared by the tests of heads and losses."""

import torch
import torch.nn.functional as F
from hypothesis import strategies as st

from detkit.box_ops import OBJECT, from_centres

SEEDS = st.integers(0, 10**6)


def random_boxes(count, side=100.0, size=40.0):
    return from_centres(torch.rand(count, 2) * side, 1 + torch.rand(count, 2) * size)


def batch_of(boxes, state=OBJECT):
    """(1, M, 6) targets of class 0."""
    return F.pad(F.pad(boxes, (0, 1)), (0, 1), value=state)[None]
