from types import SimpleNamespace

import numpy as np
import pytest
import torch
from box_helpers import batch_of

from detkit._support.messages import DetkitError
from detkit.heads import Head, LargestHead
from detkit.models.anchor import AnchorHead
from detkit.models.dense import DenseHead
from detkit.models.largest import ClassicHead, PooledHead

SIZE = (384, 320)  # a box of this size has an area that float16 cannot hold
HEADS = {
    ClassicHead: {},
    PooledHead: {"width": 16, "depth": 1},
    AnchorHead: {"vote": True},
    DenseHead: {"width": 16, "depth": 1, "fine": 8, "looks": 2, "thin": True},
}


def test_a_bare_head_says_what_it_lacks():
    head = Head(SIZE, 2)
    with pytest.raises(DetkitError, match="loss_func="):
        head.make_loss()
    with pytest.raises(DetkitError, match="decode method"):
        head.activate(None)
    assert head.class_layers() == {}


def test_the_largest_object_is_activated_as_pixels_and_probabilities():
    head, raw = LargestHead((200, 100), 2), torch.tensor([[0, 0, 99, 99, 0, np.log(3)]])
    assert head.activate(raw)[0].tolist() == pytest.approx([100, 50, 200, 100, 0.25, 0.75])
    assert head.make_loss().decodes(head.activate(raw)).tolist() == [[100, 50, 200, 100, 1]]


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("kind", HEADS)
def test_only_the_layers_run_in_sixteen_bits(kind, dtype):
    torch.manual_seed(0)
    body = SimpleNamespace(channels=[2, 2], strides=[32, 64])
    head, images = kind(body, SIZE, 2, **HEADS[kind]).eval(), torch.zeros(1, 320, 384, 3, dtype=torch.uint8)
    maps, targets = [torch.randn(1, 2, 10, 12), torch.randn(1, 2, 5, 6)], batch_of(torch.tensor([[3.0, 1, 381, 319]]))
    loss = head.make_loss()
    with torch.autocast("cpu", dtype):
        raw = head(images, maps)
        value, rows = loss(raw, targets), head.decode(raw)
    assert torch.equal(value, loss(raw, targets)) and torch.equal(rows, head.decode(raw))
    assert value.dtype == rows.dtype == torch.float32 and rows.isfinite().all()
    assert value.item() == pytest.approx(loss(head(images, maps), targets).item(), rel=0.02)
    value.backward()
    assert all(weight.grad.isfinite().all() for weight in head.parameters())
