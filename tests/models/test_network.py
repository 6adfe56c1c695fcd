import pytest
import torch
from helpers import TINY

from detkit.models.network import Network, parameter_groups
from detkit.models.spec import Architecture, Card, Preprocessing
from detkit.training.features import FrozenBackbone


def network_on(backbone):
    architecture = Architecture("ssmd", "anchor", backbone, (16, 32), {})
    return Network(Card("detect", ["a"], architecture, Preprocessing(64, 64), 0.5))


@pytest.mark.parametrize("name", [TINY, "legacy_xception"])  # the second collects its maps by hooks
def test_features_computed_in_threads_belong_to_their_images(name):
    network, threads = network_on(name).eval(), torch.get_num_threads()
    images = torch.randint(255, (12, 64, 64, 3), generator=torch.manual_seed(0), dtype=torch.uint8)
    for got, wanted in zip(FrozenBackbone(network).maps(images, False), network.features(images), strict=True):
        assert (got - wanted).norm() < 0.02 * wanted.norm()
    assert torch.get_num_threads() == threads


@pytest.mark.parametrize("name", [TINY, "test_convnext", "test_efficientnet", "mobilenetv3_small_050", "test_vit"])
def test_the_groups_hold_every_weight_once_and_in_order(name):
    network = network_on(name)
    groups = parameter_groups(network)
    assert len(groups) == (5 if name == "test_vit" else 3)
    assert [id(weight) for group in groups for weight in group] == list(map(id, network.parameters()))


def test_building_a_network_leaves_the_process_allocator_alone(monkeypatch):
    monkeypatch.setattr("ctypes.CDLL", lambda *arguments: pytest.fail("it reached for the C library"))
    assert network_on(TINY).card.classes == ["a"]
