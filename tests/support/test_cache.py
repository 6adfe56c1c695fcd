"""Clearing and eviction remove what detkit wrote, and nothing else."""

import base64
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from helpers import make, snapshot

from detkit._support.cache import ArrayCache, cache_usage, clear_cache
from detkit.data.scenes import make_scenes
from detkit.dataset import read_dataset

ENTRY = {"pixels": np.zeros(10_000, np.uint8)}
NAMES = [
    "notes.txt",
    "ab/ab" + "0" * 38,
    "mo/model.safetensors",
    "ab/deep/er/x.npy",
    "f" * 32 + "/a.jpg",
    "1-2-1-0-320-240-1-6-45-150/train.json",
    ".partial-draft",
    ".mine.lock",
    ".ab.detkit-receipt",
]


@pytest.fixture
def cache(monkeypatch):
    """A cache folder that is full of a user's files."""
    monkeypatch.setenv("DETKIT_CACHE", "cache")
    files = {f"{section}/{name}": "mine" for section in ("arrays", "scenes", "unpacked", ".") for name in NAMES}
    return make(files | {"arrays/mo/model.safetensors": safetensors.numpy.save(ENTRY)}, "cache")


def small_scenes(out=None):
    return make_scenes(2, 0, out, size_wh=(96, 64), sides=(20, 30))


def test_clearing_leaves_exactly_the_users_files(cache, cli):
    own = small_scenes(cache / "scenes/own")
    before, folders = snapshot(cache), set(cache.rglob("*"))
    assert not any(cache_usage().values())
    for key in ("ab" * 20, "cd" * 20):
        ArrayCache().put(key, ENTRY)
    make({"ef" * 20: safetensors.numpy.save(ENTRY)}, cache / "arrays/ef")  # as 0.3.0 wrote entries
    make({".partial-0123456789ab/a.jpg": "left by kill -9"}, cache / "unpacked")
    read_dataset(shutil.make_archive("data", "zip", small_scenes()))
    embedded = base64.b64encode((own / "train/train_0000.jpg").read_bytes()).decode()
    shape = {"label": "cat", "shape_type": "rectangle", "points": [[1, 1], [9, 9]]}
    read_dataset(make({"a.json": {"imagePath": "a.jpg", "imageData": embedded, "shapes": [shape]}}, "labelme"))
    assert all(cache_usage().values())
    assert cli("cache", "--clear")[0] == 0
    assert snapshot(cache) == before and set(cache.rglob("*")) == folders


def test_files_added_or_edited_in_detkits_folder_stay_and_the_rest_is_built_again(cache):
    folder = small_scenes()
    whole = snapshot(folder)
    mine = {folder / "train/mine.txt": b"mine", folder / "train.json": b"edited"}
    for path, content in mine.items():
        path.write_bytes(content)
    for _ in range(2):
        clear_cache()
        assert snapshot(folder) == mine
        assert snapshot(small_scenes()) == whole | mine


def test_a_folder_without_a_receipt_becomes_detkits_when_it_is_next_used(cache):
    folder = small_scenes()
    shutil.rmtree(cache)
    small_scenes(folder)
    clear_cache()
    assert len(snapshot(folder)) == 4 and small_scenes() == folder
    clear_cache()
    assert not folder.exists()


@pytest.mark.skipif(os.name == "nt", reason="links need a privilege")
def test_links_are_not_followed(cache):
    other = make({"cd" * 20: safetensors.numpy.save(ENTRY)}, "other")
    (cache / "arrays/cd").symlink_to(other.absolute())
    clear_cache()
    assert len(snapshot(other)) == 1 and (cache / "arrays/cd").is_symlink()


def test_eviction_takes_the_oldest_entries_and_no_other_file(cache, monkeypatch):
    before, keys = snapshot(cache), [str(number) * 40 for number in range(6)]
    for path in before:
        os.utime(path, (1, 1))
    for age, key in enumerate(keys[:3]):
        ArrayCache().put(key, ENTRY)
        os.utime(Path(cache, "arrays", key[:2], key), (100 + age, 100 + age))
    monkeypatch.setenv("DETKIT_CACHE_GB", "0.000045")
    store = ArrayCache()
    for key in keys[3:]:
        store.put(key, ENTRY)
    assert [ArrayCache().claim(key) for key in keys] == [False, False, True, True, True, True]
    assert before.items() <= snapshot(cache).items()
