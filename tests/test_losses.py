import numpy as np
import pytest
import torch
from box_helpers import batch_of

from detkit.heads import LargestHead
from detkit.losses import LargestObjectLoss


def test_the_scale_is_measured_on_the_first_training_batches():
    loss, target = (
        LargestObjectLoss(LargestHead((224, 224), 4), "auto", batches=1),
        batch_of(torch.full((1, 4), 100.0)),
    )
    loss(torch.ones(1, 8), target)  # validation
    for value in (0.0, 3.0):
        loss(torch.full((1, 8), value, requires_grad=True), target)
    assert loss.weights["cross_entropy"] == pytest.approx(12 / np.log(4))
    assert loss(torch.zeros(1, 8, dtype=torch.bfloat16), target).dtype == torch.float32


def test_a_batch_that_overflowed_does_not_set_the_scale():
    loss, target = LargestObjectLoss(LargestHead((224, 224), 4), "auto", batches=2), batch_of(torch.full((1, 4), 100.0))
    for logit in (-torch.inf, 0):
        loss(torch.tensor([[0.0, 0, 0, 0, logit, 0, 0, 0]], requires_grad=True), target)
    assert loss.weights["cross_entropy"] == pytest.approx(12 / np.log(4))
