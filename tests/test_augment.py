import torch
from hypothesis import given
from hypothesis import strategies as st

from detkit.augment import Mirror, Mosaic, Recolour, ZoomAndShift
from detkit.box_ops import BOX, OBJECT, PADDING, STATE


@given(st.integers(0, 10**6), st.sampled_from([1.0, 1.5, 3.0]))
def test_boxes_cover_their_objects_after_augmentation(seed, limit):
    torch.manual_seed(seed)
    (x, y), (width, height) = torch.randint(40, (2,)).tolist(), torch.randint(12, 40, (2,)).tolist()
    images = torch.full((8, 80, 96, 3), 114, dtype=torch.uint8)
    images[:, y : y + height, x : x + width] = torch.tensor([255, 0, 0], dtype=torch.uint8)
    targets = torch.tensor([x, y, x + width, y + height, 0.0, OBJECT]).repeat(8, 1, 1)
    before = images.clone(), targets.clone()
    batch = images, targets
    for transform in (ZoomAndShift(limit), Mirror(), Recolour()):
        batch = transform(*batch)
    assert torch.equal(images, before[0]) and torch.equal(targets, before[1])
    for image, (row,) in zip(*batch):
        red = (image[..., 0].int() - image[..., 1] > 70).nonzero().flip(1)
        assert row[STATE] == OBJECT
        assert torch.allclose(row[BOX], torch.cat([red.amin(0), red.amax(0) + 1]).float(), atol=1 + limit / 2)


@given(st.integers(0, 10**6), st.sampled_from([1, 4, 8]))
def test_a_mosaics_boxes_cover_their_objects(seed, count):
    torch.manual_seed(seed)
    images, targets = torch.full((count, 80, 96, 3), 114, dtype=torch.uint8), torch.zeros(count, 2, 6)
    for image, rows in zip(images, targets):
        (x, y), (width, height) = torch.randint(50, (2,)).tolist(), torch.randint(10, 30, (2,)).tolist()
        image[y : y + height, x : x + width] = torch.tensor([255, 0, 0], dtype=torch.uint8)
        rows[0] = torch.tensor([x, y, x + width, y + height, 0.0, OBJECT])
    joined, moved = Mosaic()(images, targets)
    assert joined.shape == (-(-count // 4), 80, 96, 3) and (moved[:, 1::2, STATE] == PADDING).all()
    for image, rows in zip(joined, moved):
        red, covered = image[..., 0] > 185, torch.zeros(80, 96, dtype=torch.bool)
        assert (rows[::2, STATE] != PADDING).all()  # each crop holds its object
        for x1, y1, x2, y2 in rows[::2, BOX].round().int().tolist():
            covered[max(0, y1 - 1) : y2 + 1, max(0, x1 - 1) : x2 + 1] = True
            assert red[y1 + 1 : y2 - 1, x1 + 1 : x2 - 1].all()
        assert not red[~covered].any()
