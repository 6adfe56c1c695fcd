import torch
import torch.nn.functional as F

from detkit.models.refiner import sample_edges


def test_sampling_never_reads_a_neighbouring_image():
    edges, (x, y) = torch.rand(4, 3, 2, 5, 7), torch.rand(2, 2, 4, 6) * 12 - 3
    grid = torch.stack([x / 7, y / 5], -1).flatten(0, 1)[:, None] * 2 - 1
    wanted = F.grid_sample(edges.permute(2, 0, 1, 3, 4).flatten(0, 1), grid, padding_mode="border", align_corners=False)
    assert torch.allclose(sample_edges(edges, torch.arange(2), x, y), wanted.view(2, 4, 3, 6), atol=1e-5)
