import os
import sys
from io import StringIO
from pathlib import Path

import pytest

from detkit._support.files import core_count, staged, write_file


def test_an_interrupted_write_leaves_the_earlier_file():
    write_file("notes.txt", "whole")
    with pytest.raises(KeyboardInterrupt), staged("notes.txt") as draft:
        draft.write_text("ha")
        raise KeyboardInterrupt
    assert Path("notes.txt").read_text() == "whole" and os.listdir() == ["notes.txt"]


@pytest.mark.parametrize(("setting", "cores"), [("", 6), ("2", 2), ("3,1", 3), ("64", 6), ("0", 6), ("many", 6)])
def test_the_core_count_honours_omp_num_threads(monkeypatch, setting, cores):
    monkeypatch.setattr("joblib.cpu_count", lambda: 6)
    monkeypatch.setenv("OMP_NUM_THREADS", setting)
    assert core_count() == cores


@pytest.mark.skipif(sys.platform != "linux", reason="quotas are Linux's")
def test_the_core_count_honours_a_containers_quota(monkeypatch):
    quota, exists, real_open = "/sys/fs/cgroup/cpu.max", os.path.exists, open
    core_count()  # imports what it needs
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 32)
    monkeypatch.setattr(os, "sched_getaffinity", lambda process: set(range(32)))
    monkeypatch.setattr(os.path, "exists", lambda path: path == quota or exists(path))
    monkeypatch.setattr(
        "builtins.open", lambda path, *a, **k: StringIO("250000 100000") if path == quota else real_open(path, *a, **k)
    )
    assert core_count() == 3
