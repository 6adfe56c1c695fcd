import torch
from box_helpers import SEEDS, batch_of, random_boxes
from hypothesis import example, given
from hypothesis import strategies as st

from detkit.box_ops import BOX, from_centres
from detkit.models.assign import assign_soft_labels, shortlist
from detkit.models.cells import CellTable
from detkit.models.dense import boxes_from_cells


@example(1729, [16])
@given(SEEDS, st.sampled_from([[16], [8, 16]]))
def test_every_object_gets_a_cell_however_small_unless_others_need_them_all(seed, strides):
    torch.manual_seed(seed)
    table, truth = CellTable((128, 96), strides), torch.cat([random_boxes(4, 90, 2), random_boxes(2, 90, 90)])
    count = len(table.centres)
    positives = assign_soft_labels(
        boxes_from_cells(torch.randn(1, count, 4), table), torch.randn(1, count, 2), batch_of(truth), table
    )
    assert len(positives.cell.unique()) == len(positives.cell)
    for box, cells, qualify, _ in zip(truth, *shortlist(truth, table)):
        if not (positives.target[:, BOX] == box).all(1).any():  # a speck at the border, which has only a cell or two
            assert 0 < qualify.sum() < 4 and torch.isin(cells[qualify], positives.cell).all()


def test_on_two_grids_an_object_prefers_the_one_whose_boxes_fit_it():
    table, truth = CellTable((256, 192), [8, 32]), torch.tensor([[10.0, 10, 34, 34], [100, 70, 196, 166]])
    boxes = from_centres(table.centres, 3 * table.strides)[None]
    positives = assign_soft_labels(boxes, torch.zeros(1, len(table.centres), 1), batch_of(truth), table)
    for box, stride in zip(truth, (8, 32)):
        own = (positives.target[:, BOX] == box).all(1)
        assert table.strides[positives.cell[own]].unique().tolist() == [stride] and own.sum() == 8


def test_3000_boxes_in_an_image():
    torch.manual_seed(0)
    truth, table = random_boxes(3000, 416, 10) * 3, CellTable((1280, 1280), [16])
    positives = assign_soft_labels(random_boxes(6400, 1280)[None], torch.zeros(1, 6400, 1), batch_of(truth), table)
    assert len(positives.target.unique(dim=0)) > 2900  # some share all their nearest cells with others
