import pytest
import torch
from box_helpers import SEEDS, batch_of, random_boxes
from helpers import TINY
from hypothesis import given
from torch import nn

from detkit.box_ops import (
    BOX,
    FOUND_CLASS,
    IGNORED,
    OBJECT,
    SCORE,
    box_iou,
)
from detkit.models.backbones import Backbone
from detkit.models.cells import CellTable
from detkit.models.dense import DenseHead, DenseLoss, DenseOutput


@pytest.fixture(scope="module")
def dense():
    body = Backbone(TINY, (128, 96), (8, 16, 32), pretrained=False)
    return body, DenseHead(body, (128, 96), 2, width=16, depth=1, fine=8, looks=2)


def test_an_empty_image_is_a_negative_and_an_ignored_region_is_not(dense):
    body, head = dense
    images, everywhere = torch.zeros(2, 96, 128, 3, dtype=torch.uint8), torch.tensor([[0.0, 0, 128, 96]])
    raw = head(images, body(images))
    raw.logits.retain_grad()
    DenseLoss(head)(raw, torch.cat([batch_of(everywhere, 0), batch_of(everywhere, IGNORED)])).backward()
    assert (raw.logits.grad[0] > 0).all() and (raw.logits.grad[1, :, 0] == 0).all()
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in head.parameters())


def test_a_thin_head_drops_a_neighbours_copy_but_not_a_neighbouring_object(dense):
    body, images = dense[0], torch.zeros(1, 96, 128, 3, dtype=torch.uint8)
    head = DenseHead(body, (128, 96), 2, width=16, depth=1, fine=8, looks=0, thin=True)
    raw = head(images, body(images))
    raw = raw._replace(boxes=raw.boxes.detach().clone(), logits=torch.full_like(raw.logits, -9))
    raw.boxes[0, 9:12] = torch.tensor([[10.0, 10, 40, 40], [11, 10, 41, 40], [35, 10, 65, 40]])
    raw.logits[0, 9:12, 0] = torch.tensor([2.0, 1, 0])
    rows = head.decode(raw)[0]
    assert torch.allclose(rows[:, :4], raw.boxes[0, [9, 11]]) and torch.allclose(
        rows[:, 4], torch.tensor([2.0, 0]).sigmoid()
    )


@pytest.mark.parametrize("name", ["test_convnext", "test_efficientnet", "test_vit", "swin_tiny_patch4_window7_224"])
def test_any_timm_backbone_fits_the_dense_head(name):
    body, images = (
        Backbone(name, (160, 128), (8, 16, 32), pretrained=False),
        torch.zeros(2, 128, 160, 3, dtype=torch.uint8),
    )
    assert DenseHead(body, (160, 128), 2, 16, 1, 8, 1)(images, body(images)).logits.shape == (2, 80, 2)


@given(seed=SEEDS)
def test_decoding_inverts_encoding(dense, seed):
    torch.manual_seed(seed)
    boxes = random_boxes(48)
    assert torch.allclose(dense[1].boxes(dense[1].encode(boxes)), boxes, atol=0.01)


def test_images_of_floats_are_left_as_they_are():
    body, images = Backbone(TINY, (64, 64), (16, 32), pretrained=False), torch.full((2, 64, 64, 3), 200.0)
    DenseHead(body, (64, 64), 2, width=8, depth=1, fine=4, looks=1)(images, body(images))
    assert (images == 200).all()


@pytest.mark.parametrize("thin", [False, True])
def test_the_loss_and_the_decoder_serve_a_table_of_two_grids(dense, thin):
    """Free outputs stand in for a pyramid's layers, and the loss alone must make them decode to the truth."""
    torch.manual_seed(0)
    head = DenseHead(dense[0], (128, 96), 2, width=16, depth=1, fine=8, looks=0, thin=thin)
    head.table = CellTable((128, 96), [8, 32])
    count, loss = len(head.table.centres), head.make_loss()
    distances, logits = nn.Parameter(torch.ones(1, count, 4)), nn.Parameter(torch.full((1, count, 2), -4.6))
    targets = torch.tensor([[[4.0, 6, 22, 20, 0, OBJECT], [40, 10, 120, 90, 1, OBJECT]]])

    def output():
        return DenseOutput(head.boxes(distances), logits, torch.zeros(1, count, 16), torch.zeros(4, 8, 1, 12, 16))

    optimiser = torch.optim.Adam([{"params": distances, "lr": 0.02}, {"params": logits, "lr": 0.15}])
    for _ in range(80):
        optimiser.zero_grad()
        loss(output(), targets).backward()
        optimiser.step()
    assert head.table.strides[logits[0].argmax(0)].flatten().tolist() == [8, 32]
    rows = head.decode(output())[0]
    rows = rows[rows[:, SCORE] > 0.5]
    rows = rows[rows[:, FOUND_CLASS].argsort()]
    assert rows[:, FOUND_CLASS].tolist() == [0, 1] and (box_iou(rows[:, BOX], targets[0, :, BOX]) > 0.9).all()
