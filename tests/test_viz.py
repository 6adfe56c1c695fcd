"""Pictures and charts."""

import numpy as np
import pytest
from helpers import picture
from matplotlib import pyplot
from PIL import Image

from detkit._support import fonts
from detkit.all import DetkitError, Objects, draw
from detkit.plots import bar_chart, image_bytes
from detkit.viz import class_colour, image_grid, show


def test_drawing_keeps_the_image_and_a_steady_colour():
    image, classes = Image.new("RGB", (400, 300), "white"), [f"class {i}" for i in range(16)]
    drawn = draw(image, Objects.of([[50, 50, 200, 200]], ["cat"]))
    assert (
        drawn.getpixel((50, 120)) == class_colour("cat")
        and drawn.getpixel((49, 120)) == (0, 0, 0)
        and len(image.getcolors()) == 1
    )
    colours = [class_colour(name, classes) for name in classes]
    assert len(set(colours)) == 16 and colours == [class_colour(name, classes[::-1]) for name in classes]


@pytest.fixture(params=["system fonts", "no fonts"])
def has_cjk(request, monkeypatch):
    def forget():
        fonts.font_for.cache_clear()
        fonts._note_missing.cache_clear()

    if request.param == "no fonts":
        monkeypatch.setattr(fonts, "_system_fonts", list)
    forget()
    yield all(map(fonts.font_for, "猫狗ね개"))
    forget()


@pytest.mark.filterwarnings("error:Glyph")
def test_cjk_names_can_be_told_apart(has_cjk, capsys, monkeypatch):
    monkeypatch.setattr("detkit.viz.class_colour", lambda *_: (255, 255, 0))
    blank, names = Image.new("RGB", (320, 100), "white"), "猫狗ね개"
    assert len({draw(blank, Objects.of([[50, 50, 90, 90]], [name])).tobytes() for name in names}) == 4
    assert len({image_grid([blank], titles=[name]).tobytes() for name in names}) == 4
    assert len({image_bytes(bar_chart([name], {"train": [1]}, "boxes")) for name in names[:2]}) == 2
    assert capsys.readouterr().err.count("Noto Sans CJK") == (0 if has_cjk else 1)


@pytest.mark.parametrize(("low", "high", "kind"), [(400, 4000, "u2"), (7720, 7820, "u2"), (-5, 36.5, "f4")])
def test_a_deep_image_is_drawn_legibly(low, high, kind):
    values = np.full((320, 320), low, kind)
    values[100:200, 100:200] = high
    assert draw(values, Objects.of([], [])).convert("L").getextrema() == (0, 255)


def test_show_takes_a_size_in_inches():
    show(picture(0), figsize=(3, 2))
    assert pyplot.gcf().get_size_inches().tolist() == [3, 2]
    pyplot.close()


@pytest.mark.parametrize("colours", ["blue", (0, 0, 255), {"a": "#0000ff"}, ["blue"], np.array([[0, 0, 255]])])
def test_colours_can_be_chosen_and_labels_hidden(colours):
    black, one = Image.new("RGB", (320, 320)), Objects.of([[100, 100, 200, 200]], ["a"], [0.9])
    bare, named = draw(black, one, colours=colours, labels=False), draw(black, one, colours=colours)
    assert {colour for _, colour in bare.getcolors()} == {(0, 0, 0), (0, 0, 255)}
    assert bare.getbbox() == (100, 100, 201, 201) and named.getbbox()[1] < 95


@pytest.mark.parametrize("colours", ["bleu", (0, 0), ["red", "red"], 7, (0.1, 0.2, 0.3)])
def test_what_is_no_colour_is_refused(colours):
    with pytest.raises(DetkitError, match="colour"):
        draw(Image.new("RGB", (9, 9)), Objects.of([[1, 1, 2, 2]], ["a"]), colours=colours)
