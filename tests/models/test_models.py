"""Heads, assigners, losses and augmentation, without training."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from helpers import TINY
from hypothesis import given
from hypothesis import strategies as st
from torchvision import ops

from detkit.box_ops import IGNORED, OBJECT, box_giou, box_iou, detections, from_centres, suppress
from detkit.heads import LargestHead
from detkit.losses import LargestObjectLoss
from detkit.models.anchor import AnchorHead, AnchorLoss, assign_by_overlap, one_to_one
from detkit.models.assign import assign_soft_labels
from detkit.models.backbones import Backbone
from detkit.models.dense import DenseHead, DenseLoss, sample_edges
from detkit.models.largest import ClassicHead

SEEDS = st.integers(0, 10**6)


def random_boxes(count, side=100.0, size=40.0):
    return from_centres(torch.rand(count, 2) * side, 1 + torch.rand(count, 2) * size)


def as_targets(boxes, state=OBJECT):
    return F.pad(F.pad(boxes, (0, 1)), (0, 1), value=state)[None]


@pytest.fixture(scope="module")
def ssmd():
    return AnchorHead(Backbone("resnet18", (416, 416), (16, 32), pretrained=False), (416, 416), 3)


@pytest.fixture(scope="module")
def dense():
    body = Backbone(TINY, (128, 96), (8, 16, 32), pretrained=False)
    return body, DenseHead(body, (128, 96), 2, width=16, depth=1, fine=8, looks=2)


@given(SEEDS)
def test_overlaps_and_suppression_equal_torchvision(seed):
    torch.manual_seed(seed)
    boxes, scores, classes = random_boxes(60), torch.rand(60), torch.randint(2, (60,))
    assert torch.allclose(box_giou(boxes[:, None], boxes), ops.generalized_box_iou(boxes, boxes), atol=1e-5)
    kept = suppress(detections(boxes, scores, classes)[None], 0.3, vote=False)[0]
    assert torch.equal(kept[kept[:, 4] > 0, :4], boxes[ops.batched_nms(boxes, scores, classes, 0.3)])


def test_the_classic_head_is_the_published_one():
    head = ClassicHead(Backbone("resnet34", (224, 224), (32,), pretrained=False), (224, 224), 20)
    assert [type(layer).__name__ for layer in head.layers] == [
        "Flatten",
        "ReLU",
        "Dropout",
        "Linear",
        "ReLU",
        "BatchNorm1d",
        "Dropout",
        "Linear",
    ]
    assert (head.layers[3].weight.shape, head.layers[7].weight.shape) == ((256, 25_088), (24, 256))


def test_the_scale_is_measured_on_the_first_training_batches():
    loss, target = (
        LargestObjectLoss(LargestHead((224, 224), 4), "auto", batches=1),
        as_targets(torch.full((1, 4), 100.0)),
    )
    loss(torch.ones(1, 8), target)  # validation
    for value in (0.0, 3.0):
        loss(torch.full((1, 8), value, requires_grad=True), target)
    assert loss.weights["cross_entropy"] == pytest.approx(12 / np.log(4))
    assert loss(torch.zeros(1, 8, dtype=torch.bfloat16), target).dtype == torch.float32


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


@given(seed=SEEDS)
def test_decoding_inverts_encoding(ssmd, dense, seed):
    torch.manual_seed(seed)
    boxes = from_centres(ssmd.corners + (0.01 + 0.98 * torch.rand(1330, 2)) * ssmd.cells, 2 + 400 * torch.rand(1330, 2))
    assert torch.allclose(ssmd.boxes(ssmd.encode(boxes)), boxes, atol=0.01)
    boxes = random_boxes(48)
    assert torch.allclose(dense[1].boxes(dense[1].encode(boxes)), boxes, atol=0.01)


def test_ssmd_loss_weighs_positives_and_the_rest(ssmd):
    raw = F.pad(ssmd.encode(ssmd.default_boxes), (0, 4))[None]
    truth = ssmd.default_boxes[300:301]
    positives = (box_iou(ssmd.default_boxes, truth) >= 0.5).sum()
    giou, objectness, classes = AnchorLoss(ssmd).terms(raw, as_targets(truth))
    assert positives == 1 and giou.item() == pytest.approx(0, abs=1e-3)
    assert (objectness.item(), classes.item()) == pytest.approx([np.log(2) * (1 + 0.1 * 1329), np.log(3)], rel=1e-4)
    assert AnchorLoss(ssmd).terms(raw, as_targets(torch.tensor([[0.0, 0, 416, 416]]), IGNORED))[1] == 0


@given(SEEDS, st.integers(1, 12), st.integers(1, 12))
def test_one_to_one_is_greedy(seed, rows, columns):
    quality, wanted = torch.rand(rows, columns, generator=torch.manual_seed(seed)), [-1] * columns
    for index in quality.flatten().argsort(descending=True).tolist():
        row, column = divmod(index, columns)
        if wanted[column] < 0 and row not in wanted:
            wanted[column] = row
    assert one_to_one(quality).tolist() == wanted


@given(seed=SEEDS)
def test_every_object_gets_a_cell_however_small(dense, seed):
    torch.manual_seed(seed)
    truth = torch.cat([random_boxes(4, 90, 2), random_boxes(2, 90, 90)])
    positives = assign_soft_labels(
        dense[1].boxes(torch.randn(1, 48, 4)), torch.randn(1, 48, 2), as_targets(truth), (8, 6), 16
    )
    assert len(positives.target.unique(dim=0)) == 6 and len(positives.cell.unique()) == len(positives.cell)


def test_3000_boxes_in_an_image(ssmd):
    torch.manual_seed(0)
    truth = random_boxes(3000, 416, 10)
    assert len(assign_by_overlap(ssmd.default_boxes, truth).unique()) == 1330
    positives = assign_soft_labels(
        random_boxes(6400, 1280)[None], torch.zeros(1, 6400, 1), as_targets(truth * 3), (80, 80), 16
    )
    assert len(positives.target.unique(dim=0)) > 2900  # some share all their nearest cells with others


def test_an_empty_image_is_a_negative_and_an_ignored_region_is_not(dense):
    body, head = dense
    images, everywhere = torch.zeros(2, 96, 128, 3, dtype=torch.uint8), torch.tensor([[0.0, 0, 128, 96]])
    raw = head(images, body(images))
    raw.logits.retain_grad()
    DenseLoss(head)(raw, torch.cat([as_targets(everywhere, 0), as_targets(everywhere, IGNORED)])).backward()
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


def test_ssmd_averages_a_cluster_of_boxes():
    head = AnchorHead(Backbone(TINY, (416, 416), (16, 32), pretrained=False), (416, 416), 1, vote=True)
    raw, pair = head.encode(head.default_boxes)[None], [676 + 3 * 84, 676 + 3 * 85]  # one anchor in neighbouring cells
    raw = torch.cat([raw, torch.full((1, 1330, 2), -9.0)], 2)
    raw[0, pair, 4] = 3
    rows = head.decode(raw)[0]
    assert torch.allclose(rows[rows[:, 4] > 0, :4], head.default_boxes[pair].mean(0, keepdim=True), atol=0.01)
    assert (rows[:, 4] > 0).sum() == 1


def test_sampling_never_reads_a_neighbouring_image():
    edges, (x, y) = torch.rand(4, 3, 2, 5, 7), torch.rand(2, 2, 4, 6) * 12 - 3
    grid = torch.stack([x / 7, y / 5], -1).flatten(0, 1)[:, None] * 2 - 1
    wanted = F.grid_sample(edges.permute(2, 0, 1, 3, 4).flatten(0, 1), grid, padding_mode="border", align_corners=False)
    assert torch.allclose(sample_edges(edges, torch.arange(2), x, y), wanted.view(2, 4, 3, 6), atol=1e-5)


@pytest.mark.parametrize("name", ["test_convnext", "test_efficientnet", "test_vit", "swin_tiny_patch4_window7_224"])
def test_any_timm_backbone_fits_the_dense_head(name):
    body, images = (
        Backbone(name, (160, 128), (8, 16, 32), pretrained=False),
        torch.zeros(2, 128, 160, 3, dtype=torch.uint8),
    )
    assert DenseHead(body, (160, 128), 2, 16, 1, 8, 1)(images, body(images)).logits.shape == (2, 80, 2)
