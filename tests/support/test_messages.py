import sys

import pytest

from detkit._support.messages import note, progress


@pytest.fixture
def clock(monkeypatch):
    """Seconds that pass only when a test adds to them."""
    now = [1000.0]
    monkeypatch.setattr("tqdm.std.time", lambda: now[0])
    monkeypatch.delitem(sys.modules, "ipykernel", raising=False)
    return now


def test_a_log_gets_a_few_whole_lines_between_the_notes(clock, capsys):
    for second in progress(range(100), "Reading"):
        clock[0] += 1
        if second in (4, 24):
            note(f"row {second}")
    assert capsys.readouterr().err.split("\n") == [
        "row 4",
        "Reading: 10%, 00:10 gone, 01:30 left",
        "Reading: 20%, 00:20 gone, 01:20 left",
        "row 24",
        "Reading: 40%, 00:40 gone, 01:00 left",
        "Reading: 80%, 01:20 gone, 00:20 left",
        "",
    ]


def test_long_work_of_unknown_length_is_logged_every_ten_minutes(clock, capsys):
    for _ in progress(iter(range(3600)), "Predicting"):
        clock[0] += 1
    lines = capsys.readouterr().err.splitlines()
    assert lines[-2:] == ["Predicting: 2,440 done, 40:40 gone", "Predicting: 3,040 done, 50:40 gone"]
    assert len(lines) == 11


def test_a_bar_that_is_moved_by_hand_is_plain_too(clock, capsys):
    with progress(None, "Training", 1, initial=0.5, bar_format="{bar}", smoothing=0) as bar:
        clock[0] += 15
        bar.update(0.25)
    assert capsys.readouterr().err == "Training: 75%, 00:15 gone, 00:15 left\n"


def test_a_terminal_gets_a_bar(clock, capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    for _ in progress(range(3), "Reading"):
        clock[0] += 1
    assert "\rReading:  67%|" in capsys.readouterr().err
