import pytest
import torch
import torch.nn.functional as F
from box_helpers import SEEDS, random_boxes
from hypothesis import given
from torchvision import ops

from detkit.box_ops import (
    FOUND_CLASS,
    as_targets,
    best_detections,
    box_area,
    box_giou,
    detections,
    suppress,
    target_objects,
)
from detkit.boxes import CROWD, Objects


@given(SEEDS)
def test_overlaps_and_suppression_equal_torchvision(seed):
    torch.manual_seed(seed)
    boxes, scores, classes = random_boxes(60), torch.rand(60), torch.randint(2, (60,))
    assert torch.allclose(box_giou(boxes[:, None], boxes), ops.generalized_box_iou(boxes, boxes), atol=1e-5)
    kept = suppress(detections(boxes, scores, classes)[None], 0.3, vote=False)[0]
    assert torch.equal(kept[kept[:, 4] > 0, :4], boxes[ops.batched_nms(boxes, scores, classes, 0.3)])


def test_targets_give_back_their_objects():
    objects = Objects.of([[1, 2, 3, 4], [5, 6, 70, 80]], ["dog", "cat"])
    objects.flags[1] = CROWD
    back = target_objects(F.pad(as_targets(objects), (0, 0, 0, 2)), objects.classes)
    assert (back.labels, back.ignored.tolist()) == (["dog", "cat"], [False, True]) and (
        back.boxes == objects.boxes
    ).all()
    assert as_targets(objects[:0]).shape == (0, 6)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_large_boxes_and_class_ids_survive_sixteen_bits(dtype):
    torch.manual_seed(0)
    boxes, scores = random_boxes(40, 2000, 2000).to(dtype)[None], torch.zeros(1, 40, 3002, dtype=dtype)
    scores[0, :, 3001] = torch.linspace(0.2, 0.9, 40)

    def results(boxes, scores):
        return box_area(boxes), box_giou(boxes[0, :, None], boxes), best_detections(boxes, scores, overlap=0.3)

    wanted = results(boxes.float(), scores.float())
    with torch.autocast("cpu", dtype):
        assert all(map(torch.equal, results(boxes, scores), wanted))
    assert (wanted[2][..., FOUND_CLASS] == 3001).all()
