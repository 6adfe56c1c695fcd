import json
from pathlib import Path

import numpy as np
import pytest
from helpers import picture
from PIL import Image, ImageDraw

from detkit.all import DetkitError, Mirror, Recolour, ZoomAndShift, detection_dls, make_scenes, read_dataset


def arrows(kinds, count=40, seed=0):
    """Tilted arrows, of the classes `a` and `b` in turn. A kind is a direction and a colour; None is at random."""
    rng = np.random.default_rng(seed)
    rows = []
    for number in range(count):
        direction, colour = kinds[number % 2]
        sprite = Image.new("RGBA", (100, 100))
        outline = [(5, 50), (45, 10), (45, 30), (95, 30), (95, 70), (45, 70), (45, 90)]
        ImageDraw.Draw(sprite).polygon(outline, colour or tuple(rng.integers(0, 255, 3).tolist()))
        if (direction or rng.choice([-1, 1])) > 0:
            sprite = sprite.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
        sprite = sprite.rotate(rng.uniform(-15, 15)).resize((int(rng.integers(40, 80)),) * 2)
        image = picture(number).point(lambda value: 100 + value // 8)
        image.paste(sprite, (20, 10), sprite)
        image.save(f"{number}.png")
        box = (np.array(sprite.getbbox()) + [20, 10, 20, 10]).tolist()
        rows.append({"image": f"{number}.png", "label": "ab"[number % 2], "box": box})
    return read_dataset(rows)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    ("kinds", "wanted"),
    [
        ([(-1, None), (1, None)], [ZoomAndShift(), Recolour()]),
        ([(None, (200, 60, 40)), (None, (160, 48, 32))], [ZoomAndShift(), Mirror()]),
        ([(None, (200, 30, 30)), (None, (30, 200, 30))], [ZoomAndShift(), Mirror(), Recolour()]),
        ([(-1, (200, 30, 30)), (-1, (30, 200, 30))], [ZoomAndShift(), Mirror(), Recolour()]),
    ],
)
def test_what_would_confuse_classes_is_left_out_and_said(kinds, wanted, seed, capsys):
    assert detection_dls(arrows(kinds, seed=seed)).batch_tfms == wanted
    assert capsys.readouterr().err.count("Training will not") == 3 - len(wanted)


def test_switches_overrule_the_choice_and_views_follow_it(cli):
    data = arrows([(-1, None), (1, None)])
    assert detection_dls(data, mirror=True, recolour=False).batch_tfms == [ZoomAndShift(), Mirror()]
    dls = detection_dls(data, size=200)
    plain, second = dls.train.views().get([(0, 0), (0, 1)], workers=0)
    assert not second[0].equal(plain[0].flip(1)) and not second[0].equal(plain[0])
    with pytest.raises(DetkitError, match="switches of the default"):
        detection_dls(data, mirror=False, batch_tfms=[])
    assert cli("train", make_scenes(4, 2), "--out=m", "--model=fast", "--size=64", "--epochs=1", "--no-mirror")[0] == 0
    assert json.loads(Path("m/run.json").read_text())["augmentation"] == ["ZoomAndShift", "Recolour"]


@pytest.mark.parametrize("name", ["signs", "aquarium", "bccd", "thermal"])
def test_of_the_real_datasets_only_signs_go_unmirrored(shared, name):
    transforms = detection_dls(shared / "data" / name).batch_tfms
    assert (Mirror() in transforms, Recolour() in transforms) == (name != "signs", True)
