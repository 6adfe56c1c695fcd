import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from detkit.models.backbones import Backbone
from detkit.models.windows import attend, window_cells


@given(st.integers(1, 40), st.integers(1, 40), st.integers(4, 20))
def test_windows_cover_every_cell_and_stay_small(columns, rows, longest):
    cells = window_cells((columns, rows), longest)
    assert cells.unique().tolist() == list(range(columns * rows)) and cells.shape[1] <= longest**2


@pytest.mark.parametrize("tokens", [1, 50, 1100])
def test_plain_attention_gives_what_the_fused_one_does(tokens):
    torch.manual_seed(0)
    three = torch.randn(3, 2, 3, tokens, 8)
    assert torch.allclose(attend(*three.bfloat16()).float(), attend(*three), atol=0.05)


def test_one_window_changes_nothing_and_several_keep_early_blocks_local():
    def maps(window, images):
        torch.manual_seed(0)
        return Backbone("test_vit", (128, 64), (16,), pretrained=False, window=window).eval()(images)

    images = torch.randint(255, (2, 64, 128, 3), dtype=torch.uint8)
    assert all(torch.allclose(*pair, atol=1e-5) for pair in zip(maps(None, images), maps(64, images)))
    changed = images.clone()
    changed[:, :, 64:] = 0
    (early, late), (early_now, late_now) = maps(4, images), maps(4, changed)
    assert (early - early_now)[..., :4].abs().max() < 0.1 * (early - early_now)[..., 4:].abs().max()
    assert not torch.equal(late[..., :4], late_now[..., :4])
