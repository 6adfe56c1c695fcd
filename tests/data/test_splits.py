"""The automatic split, and leaks between a dataset's own."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from helpers import kinds, picture
from old_runs import make_crops
from PIL import Image, ImageEnhance

from detkit.boxes import Objects
from detkit.data import duplicates, frames, splits
from detkit.data.duplicates import thumbnails
from detkit.data.samples import Dataset, ImageRecord, Sample, Split
from detkit.data.splits import split_leaks, with_earlier_valid, with_valid
from detkit.dataset import read_dataset

CLASSES = ["cat", "dog"]
SIZE = (64, 48)


def saved(image, path, labels=("cat",)):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    image.save(path, quality=90)
    return sample(path, labels)


def sample(path, labels=("cat",)):
    return Sample(ImageRecord(str(Path(path))), Objects.of([[5, 5, 30, 30]] * len(labels), labels, classes=CLASSES))


def photos(numbers, name="IMG_{:04}.jpg"):
    return [saved(picture(number, SIZE), name.format(number)) for number in numbers]


def clip(count, name="frame_{:04}.jpg", step=1, first=1, seed=0):
    """Frames that pan a pixel at a time."""
    ground = Image.fromarray(np.random.default_rng(seed).integers(0, 255, (4, 24, 3), np.uint8)).resize((384, 48))
    return [saved(ground.crop((i, 0, i + 64, 48)), name.format(first + step * i)) for i in range(count)]


def dataset(**samples):
    return Dataset(CLASSES, {name: Split.of(each, CLASSES) for name, each in samples.items()})


def held(samples, **options):
    """Which of the samples validate."""
    valid = {record.path for record in with_valid(dataset(train=samples), **options).valid.records}
    return np.array([each.record.path in valid for each in samples])


def leaks(data):
    return split_leaks(data, thumbnails(data["all"].records))


@pytest.mark.parametrize("name", ["IMG_{:04}.jpg", "{}.bmp"])
def test_a_photo_keeps_its_side_among_any_others(name):
    every = photos(range(200), name)
    sides = held(every)
    assert 0.12 < sides.mean() < 0.28 and np.count_nonzero(np.diff(sides)) > 40
    for count in (40, 130):
        some = np.random.default_rng(count).permutation(200)[:count]
        assert (held([every[i] for i in some]) == sides[some]).all()
    assert (held(every, seed=1) != sides).any() and held(every, fraction=0.5)[sides].all()


def test_names_and_folders_have_no_say():
    before = held(photos(range(50), "here/IMG_{}.jpg") + clip(60, "here/frame_{}.jpg"))
    assert (held(photos(range(50), "there/{0}x{0}.jpg") + clip(60, "there/frame_{}.jpg")) == before).all()


def test_a_new_relative_shares_a_side_and_moves_nothing_to_valid():
    originals = photos(range(80))
    sides = held(originals)
    chosen = [*np.flatnonzero(sides)[:6], *np.flatnonzero(~sides)[:18]]
    edits = [
        lambda image: image.resize((128, 96)),
        lambda image: ImageEnhance.Brightness(image).enhance(0.8),
        lambda image: image.crop((1, 1, 63, 47)),
    ]
    relatives = [saved(edits[i % 3](originals[i].load()), f"{i}a{i}.jpg") for i in chosen]
    after = held(originals + relatives)
    assert (after[80:] == after[chosen]).all() and not after[:80][~sides].any()
    copies = [sample(shutil.copy(originals[i].path, f"{i}b{i}.jpg")) for i in chosen]
    assert held(originals + copies).tolist() == [*sides, *sides[chosen]]


def test_a_share_validates_when_every_photo_has_relatives():
    originals = photos(range(60))
    copies = [
        saved(each.load().resize((side, side)), f"{each.path.stem} at {side}.jpg")
        for side in (70, 90)
        for each in originals
    ]
    assert (held(originals + copies).reshape(3, 60) == held(originals)).all()


def test_roboflow_copies_go_with_their_source_in_any_export():
    def export(version):
        name = "{0}x{0}_jpg.rf.{1:032x}.jpg"
        return [
            saved(picture((i, version, k), SIZE), name.format(i, 10 * version + k))
            for k in range(version)
            for i in range(40)
        ]

    assert (held(export(3)).reshape(3, 40) == held(export(1))).all()


@pytest.mark.parametrize(
    ("name", "step", "first"),
    [
        ("frame_{:04}.jpg", 1, 1),
        ("{}.png", 1, 0),
        ("v2_{:06}.jpg", 30, 9000),
        ("{:05}_cam2.jpg", 5, 0),
        ("v_mp4-{0}_jpg.rf.{0:032x}.jpg", 1, 0),
    ],
)
def test_a_clip_validates_in_stretches_that_stay_as_it_grows(name, step, first):
    every = clip(200, name, step, first)
    sides = held(every)
    assert 0.14 < sides.mean() < 0.27 and np.count_nonzero(np.diff(sides)) <= 8
    assert (held(every[:170]) == sides[:170]).all() and (held(every[30:]) == sides[30:]).all()
    assert (held(every + photos(range(20)))[:200] == sides).all()


def test_a_short_clip_alone_validates_on_its_end_and_no_frame_joins_it_later():
    every, trained = clip(70), set()
    for count in (5, 12, 30, 40, 42, 50, 70):
        sides = held(every[:count])
        assert 0.1 <= sides.mean() <= 0.3 and np.count_nonzero(np.diff(sides)) <= 2
        assert trained.isdisjoint(np.flatnonzero(sides))
        trained |= set(np.flatnonzero(~sides))


@pytest.mark.parametrize("name", ["clip{0}_{{}}.jpg", "clip{0}/{{}}.jpg", "{{}}.jpg"])
def test_short_clips_stay_whole(name):
    clips = [clip(12, name.format(k), first=12 * k, seed=k) for k in range(15)]
    sides = held(sum(clips, [])).reshape(15, 12)
    assert (sides == sides[:, :1]).all() and 1 <= sides[:, 0].sum() <= 6


@pytest.mark.parametrize(("name", "ends"), [("{0:03}.png", 2), ("{1}.png", None)])
def test_a_fixed_camera_still_gets_a_share(name, ends):
    shots = []
    for number in range(100):
        view = picture(0, SIZE)
        speck = (number % 64, number // 64)
        view.putpixel(speck, tuple(value ^ 16 for value in view.getpixel(speck)))
        shots.append(saved(view, name.format(number, chr(97 + number // 10) + chr(97 + number % 10))))
    sides = held(shots)
    assert 0.1 <= sides.mean() <= 0.3 and ends in (None, np.count_nonzero(np.diff(sides)))


@pytest.mark.parametrize("count", [2, 3, 6])
def test_a_tiny_dataset_validates_on_a_box_and_trains_on_every_class(count):
    samples = [
        *photos(range(count)),
        saved(picture(50, SIZE), "rare.jpg", ["dog"]),
        saved(picture(51, SIZE), "empty.jpg", []),
    ]
    for seed in range(25):
        data = with_valid(dataset(train=samples), 0.6 if seed % 2 else 0.2, seed)
        assert set(data.train.objects.labels) == {"cat", "dog"} and len(data.valid.objects)


def test_what_cannot_be_split_and_what_has_no_boxes_or_files():
    one = photos([0])
    for samples in (one, [*one, sample(shutil.copy(one[0].path, "copy.jpg"))]):
        assert list(with_valid(dataset(train=samples)).splits) == ["train"]
    empty = [saved(picture(i, SIZE), f"{i}.jpg", []) for i in range(2)]
    assert all(held(empty, seed=seed, fraction=0.5).sum() == 1 for seed in range(8))
    assert 0.1 < held([sample(f"gone{i}.jpg") for i in range(100)]).mean() < 0.3


def test_a_large_dataset_gets_the_same_split_from_few_decoded_images(monkeypatch):
    samples, decoded = photos(range(100)) + clip(100), []
    sides, thumbnail = held(samples), duplicates.thumbnail
    monkeypatch.setattr(splits, "_COMPARE_PICTURES_UP_TO", 50)
    for module in (duplicates, frames):
        monkeypatch.setattr(module, "thumbnail", lambda record: decoded.append(record) or thumbnail(record))
    assert (held(samples) == sides).all() and 2 <= len(decoded) <= 20


def test_leaks_between_a_datasets_own_splits():
    names = [each.record.path for each in clip(30, "train/{}.jpg")]
    Path("valid").mkdir()
    moved = [sample(shutil.move(name, "valid")) for name in names[2::5]]
    train = [sample(name) for name in names if Path(name).exists()] + photos(range(10), "train/IMG_{}.jpg")
    others = [
        sample(shutil.copy("train/IMG_0.jpg", "valid/copy.jpg")),
        saved(train[-1].load().crop((1, 1, 63, 47)), "valid/cropped.jpg"),
        *photos(range(10, 20), "valid/IMG_{}.jpg"),
    ]
    found = leaks(dataset(train=train, valid=moved + others))
    assert [problem.file for problem in found] == [each.record.path for each in moved + others[:2]]
    assert kinds(found) == ["split_leak"] * 7 + ["split_overlap"]
    assert found[0].message == f"is in valid, and is a frame next to {Path('train/2.jpg')} in train"


def test_a_made_split_has_no_leaks_but_its_test_split_may():
    every = clip(101)
    assert not leaks(with_valid(dataset(train=every)))
    assert kinds(leaks(with_valid(dataset(train=every[:100], test=every[100:])))) == ["split_leak"]


@pytest.mark.parametrize(("name", "most"), [("bccd", 2), ("signs", 2), ("aquarium", 6)])
def test_real_photos_raise_few_alarms(shared, name, most):
    assert len(leaks(read_dataset(shared / "data" / name))) <= most


@pytest.mark.parametrize("options", [{}, {"valid_fraction": 0}])
def test_the_split_of_earlier_releases(options):
    data = with_earlier_valid(read_dataset(make_crops(), **options))
    for again in (data, with_earlier_valid(data)):
        assert ["".join(each.path.stem for each in split) for split in again.splits.values()] == ["abcdfhij", "eg"]
    own = replace(data, made_split=None)
    assert with_earlier_valid(own) is own
