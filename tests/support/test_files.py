import os
from pathlib import Path

import pytest

from detkit._support.files import staged, write_file


def test_an_interrupted_write_leaves_the_earlier_file():
    write_file("notes.txt", "whole")
    with pytest.raises(KeyboardInterrupt), staged("notes.txt") as draft:
        draft.write_text("ha")
        raise KeyboardInterrupt
    assert Path("notes.txt").read_text() == "whole" and os.listdir() == ["notes.txt"]
