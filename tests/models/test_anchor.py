import numpy as np
import pytest
import torch
import torch.nn.functional as F
from box_helpers import SEEDS, batch_of, random_boxes
from helpers import TINY
from hypothesis import given
from hypothesis import strategies as st

from detkit.box_ops import (
    IGNORED,
    box_iou,
    from_centres,
)
from detkit.models.anchor import AnchorHead, AnchorLoss, assign_by_overlap, one_to_one
from detkit.models.backbones import Backbone


@pytest.fixture(scope="module")
def ssmd():
    return AnchorHead(Backbone("resnet18", (416, 416), (16, 32), pretrained=False), (416, 416), 3)


def test_ssmd_has_the_specified_shape(ssmd):
    assert [(b[0].out_channels, b[0].stride[0], b[0].bias, b[3].out_channels // 8) for b in ssmd.branches] == [
        (512, 1, None, 1),
        (1024, 1, None, 3),
        (512, 2, None, 3),
    ]
    sizes = (ssmd.anchors / 416).double().round(decimals=2).tolist()
    assert len(sizes) == 1330 and sizes[675:679] == [[0.06, 0.08], [0.19, 0.28], [0.31, 0.67], [0.66, 0.35]]
    assert sizes[-3:] == [[0.31, 0.67], [0.66, 0.35], [0.83, 0.83]]
    assert torch.allclose(
        ssmd.boxes(torch.zeros(1330, 8))[1],
        from_centres(torch.tensor([24.0, 8]), torch.tensor([0.06, 0.08]) * 416 * np.log(2)),
    )


def test_ssmd_loss_weighs_positives_and_the_rest(ssmd):
    raw = F.pad(ssmd.encode(ssmd.default_boxes), (0, 4))[None]
    truth = ssmd.default_boxes[300:301]
    positives = (box_iou(ssmd.default_boxes, truth) >= 0.5).sum()
    giou, objectness, classes = AnchorLoss(ssmd).terms(raw, batch_of(truth))
    assert positives == 1 and giou.item() == pytest.approx(0, abs=1e-3)
    assert (objectness.item(), classes.item()) == pytest.approx([np.log(2) * (1 + 0.1 * 1329), np.log(3)], rel=1e-4)
    assert AnchorLoss(ssmd).terms(raw, batch_of(torch.tensor([[0.0, 0, 416, 416]]), IGNORED))[1] == 0


@given(SEEDS, st.integers(1, 12), st.integers(1, 12))
def test_one_to_one_is_greedy(seed, rows, columns):
    quality, wanted = torch.rand(rows, columns, generator=torch.manual_seed(seed)), [-1] * columns
    for index in quality.flatten().argsort(descending=True).tolist():
        row, column = divmod(index, columns)
        if wanted[column] < 0 and row not in wanted:
            wanted[column] = row
    assert one_to_one(quality).tolist() == wanted


def test_ssmd_averages_a_cluster_of_boxes():
    head = AnchorHead(Backbone(TINY, (416, 416), (16, 32), pretrained=False), (416, 416), 1, vote=True)
    raw, pair = head.encode(head.default_boxes)[None], [676 + 3 * 84, 676 + 3 * 85]  # one anchor in neighbouring cells
    raw = torch.cat([raw, torch.full((1, 1330, 2), -9.0)], 2)
    raw[0, pair, 4] = 3
    rows = head.decode(raw)[0]
    assert torch.allclose(rows[rows[:, 4] > 0, :4], head.default_boxes[pair].mean(0, keepdim=True), atol=0.01)
    assert (rows[:, 4] > 0).sum() == 1


@given(seed=SEEDS)
def test_decoding_inverts_encoding(ssmd, seed):
    torch.manual_seed(seed)
    boxes = from_centres(ssmd.corners + (0.01 + 0.98 * torch.rand(1330, 2)) * ssmd.cells, 2 + 400 * torch.rand(1330, 2))
    assert torch.allclose(ssmd.boxes(ssmd.encode(boxes)), boxes, atol=0.01)


def test_3000_boxes_in_an_image(ssmd):
    torch.manual_seed(0)
    assert len(assign_by_overlap(ssmd.default_boxes, random_boxes(3000, 416, 10)).unique()) == 1330
