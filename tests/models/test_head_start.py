from functools import partial
from importlib.resources import files

import safetensors.torch
import timm
import torch

from detkit.all import detection_dls, detection_learner
from detkit.models.dense import DenseHead


class Mine(DenseHead):
    pass


def test_a_new_head_gets_the_start_wherever_it_fits(data, monkeypatch):
    create = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained=False, **options: create(name, False, **options))
    content = files("detkit.models").joinpath("voc_head.safetensors").read_bytes()
    start, dls = safetensors.torch.load(content), detection_dls(data, size=56)
    assert len(content) < 5e6 and start["out.weight"].shape[0] == 4
    for options, wanted in [
        ({}, True),
        ({"head": Mine}, True),
        ({"head": partial(Mine, width=32)}, False),
        ({"pretrained_head": False}, False),
        ({"backbone": "test_vit"}, False),
    ]:
        head = detection_learner(dls, **options).model.head
        assert torch.equal(head.refiner.move.weight, start["refiner.move.weight"]) == wanted
        assert (head.out.bias[4:] == -4.6).all()
