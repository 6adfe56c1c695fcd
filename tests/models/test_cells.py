import torch
from box_helpers import SEEDS
from hypothesis import given
from hypothesis import strategies as st

from detkit.models.cells import CellTable


@given(SEEDS, st.sampled_from([[14], [16, 8], [8, 16, 32]]), st.integers(1, 3))
def test_the_cells_around_a_box_are_those_that_a_search_finds(seed, strides, reach):
    torch.manual_seed(seed)
    table, points = CellTable((224, 96), strides), torch.rand(5, 2) * torch.tensor([260, 130]) - 18
    for point, numbers, on_grid in zip(points, *table.around(points.repeat(1, 2), reach)):
        near = ((table.centres - point).abs() <= (reach + 0.5) * table.strides).all(1)
        assert numbers[on_grid].tolist() == near.nonzero().flatten().tolist()
        assert numbers.min() >= 0 and numbers.max() < len(table.centres)
