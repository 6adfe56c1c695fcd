import re
from dataclasses import replace
from pathlib import Path

import timm
from helpers import TINY
from matplotlib import pyplot

from detkit.models.presets import PRESETS


def test_the_learners_page_runs_from_top_to_bottom(data, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained=False, **options: create(name, False, **options))
    for presets in PRESETS.values():
        monkeypatch.setitem(presets, "accurate", replace(presets["accurate"], backbone=TINY))
    page, names = (Path(__file__).parents[2] / "nbs/manual/learner.qmd").read_text("utf-8"), {"data": data}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(block, names)
    pyplot.close("all")
    assert len(names["found"]) == len(data.valid) and Path("mine/model.json").exists()
