import os
import tempfile
from pathlib import Path

import matplotlib
import pytest
from hypothesis import settings

from detkit.cli import main
from detkit.data.scenes import make_scenes
from detkit.dataset import read_dataset

_cache = tempfile.TemporaryDirectory(prefix="detkit-tests-")
os.environ["DETKIT_CACHE"] = _cache.name
os.environ["DETKIT_DEVICE"] = "cpu"
os.environ["DETKIT_BF16"] = "0"  # the same on any processor; the `precision` fixture runs a test in both
matplotlib.use("agg")
settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "formats").is_dir():
        pytest.skip("needs the real exports in ../shared, which are not part of the project")
    return folder


@pytest.fixture(scope="session")
def scenes():
    """The folder of a tiny dataset of large things."""
    return make_scenes(8, 5, size_wh=(160, 120), things=(1, 3), sides=(50, 90))


@pytest.fixture(scope="session")
def data(scenes):
    return read_dataset(scenes)


@pytest.fixture(scope="session")
def model():
    """A tiny detector of format version 1 that has learned the training images of `scenes` by heart."""
    return Path(__file__).parent / "fixtures" / "model_v1"


@pytest.fixture
def cli(capsys):
    """Runs a command in this process, and gives its status, output and errors."""

    def run(*arguments):
        capsys.readouterr()
        return main([str(argument) for argument in arguments]), *capsys.readouterr()

    return run


@pytest.fixture
def refused(cli):
    """Runs a command that must fail, and gives its last line."""

    def run(*arguments):
        status, out, err = cli(*arguments)
        assert status == 1 and not out and err.count("detkit: ") == 1
        return err.splitlines()[-1]

    return run


@pytest.fixture(params=["fp32", "bf16"])
def precision(request, monkeypatch):
    """Runs the test in each precision. A processor without bfloat16 emulates it."""
    monkeypatch.setenv("DETKIT_BF16", "1" if request.param == "bf16" else "0")
    return request.param


@pytest.fixture
def fresh_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("DETKIT_CACHE", str(tmp_path / "cache"))
