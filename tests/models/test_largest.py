from detkit.models.backbones import Backbone
from detkit.models.largest import ClassicHead


def test_the_classic_head_is_the_published_one():
    head = ClassicHead(Backbone("resnet34", (224, 224), (32,), pretrained=False), (224, 224), 20)
    assert [type(layer).__name__ for layer in head.layers] == [
        "Flatten",
        "ReLU",
        "Dropout",
        "Linear",
        "ReLU",
        "BatchNorm1d",
        "Dropout",
        "Linear",
    ]
    assert (head.layers[3].weight.shape, head.layers[7].weight.shape) == ((256, 25_088), (24, 256))
