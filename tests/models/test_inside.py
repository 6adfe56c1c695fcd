"""The finer level of cells, and the look inside a box."""

import torch
from hypothesis import given
from hypothesis import strategies as st

from detkit.box_ops import OBJECT
from detkit.models.assign import assign_soft_labels
from detkit.models.cells import CellTable
from detkit.models.inside import InsideLook, second_opinion
from detkit.models.necks import FinerLevel


@given(st.integers(0, 10**6))
def test_a_second_opinion_keeps_a_cells_total_score(seed):
    torch.manual_seed(seed)
    scores = torch.rand(5, 4) / 4
    assert torch.allclose(second_opinion(scores, 5 * torch.randn(5, 4)).sum(1), scores.sum(1), atol=1e-5)


def test_a_lamps_place_is_learned_on_small_boxes_and_known_on_large_ones():
    def lights(side):  # the class is where the lamp is: at the top, or in the middle
        pixels, third = torch.zeros(2, 3, 96, 96), side // 3
        pixels[0, 0, :third, :side] = pixels[1, 0, third : 2 * third, :side] = 2
        return torch.tensor([0.0, 0, side, side]).expand(2, 4), torch.arange(2), pixels, torch.zeros(2, 1, 12, 12)

    torch.manual_seed(0)
    look = InsideLook(channels=1, stride=8, class_count=2)
    optimiser = torch.optim.Adam(look.parameters(), 0.01)
    for _ in range(40):
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(look(*lights(18)), torch.arange(2)).backward()
        optimiser.step()
    assert (look.eval()(*lights(90)).softmax(1).diagonal() > 0.9).all()


def test_each_child_lies_in_its_parent():
    table, parents = CellTable((70, 42), [14, 7]), FinerLevel(4, (5, 3)).parents
    assert ((table.centres[15:] - table.centres[parents]).abs() == 3.5).all()


def test_the_finer_level_answers_for_specks_and_not_for_large_objects():
    table = CellTable((140, 140), [14, 7])
    specks = [[x, y, x + 3, y + 3, 0, OBJECT] for x in (14, 19, 24) for y in (14, 19, 24)]  # nine in one cell
    targets = torch.tensor([[*specks, [60, 60, 130, 130, 0, OBJECT]]]).float()
    boxes = torch.cat([table.centres - table.strides, table.centres + table.strides], 1)[None]
    positives = assign_soft_labels(boxes, torch.zeros(1, 500, 1), targets, table)
    assert len(positives.target.unique(dim=0)) == 10
    assert (table.strides[positives.cell[positives.target[:, 0] == 60]] == 14).all()
