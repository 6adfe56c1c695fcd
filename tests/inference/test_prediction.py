"""What can be made of one image's result, and the manual's recipes."""

import re
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas
import pytest
from PIL import Image

from detkit.boxes import Objects
from detkit.detector import Detector, Prediction
from detkit.inference.outputs import write_predictions
from detkit.models.spec import Architecture, Card, Preprocessing
from detkit.video import Frame, video_writer

CLASSES = ["../up", "..", "Frame", "frame", "=1+1", "never seen"]


@pytest.fixture
def found():
    """Five red objects, in a photo that is stored on its side."""
    upright, exif = Image.new("RGB", (200, 100), "blue"), Image.Exif()
    boxes = [[x, 10, x + 20, 40] for x in range(10, 160, 30)]
    for box in boxes:
        upright.paste("red", box)
    exif[0x0112] = 6
    upright.transpose(Image.Transpose.ROTATE_90).save("=a.png", exif=exif)
    objects = Objects.of(boxes, CLASSES[:5], [0.9, 0.8, 0.7, 0.6, 0.5], CLASSES)
    return Prediction(**vars(objects), source="=a.png", size_wh=(200, 100))


def test_crops_are_cut_from_the_upright_image(found):
    assert [crop.getcolors() for crop in found.crops()] == [[(20 * 30, (255, 0, 0))]] * 5 and found[:0].crops() == []


def test_crops_stay_in_their_folder_and_never_replace_one_another(found):
    write_predictions([found, found, found[:0]], CLASSES, "out", ["crops"])
    files = list(Path().rglob("*.jpg"))
    assert len(files) == 10 and {path.parent.parent for path in files} == {Path("out/crops")}
    assert len({path.parent.name.lower() for path in files}) == 5


def test_counts_have_a_row_for_each_image_and_a_column_for_each_class(found):
    write_predictions([found[[0, 0, 3]], found[:0]], CLASSES, "out", ["counts"])
    table = pandas.read_csv("out/counts.csv")
    assert list(table.columns[2:]) == [*CLASSES[:4], "'=1+1", "never seen"] and list(table.image) == ["'=a.png"] * 2
    assert table.iloc[:, 2:].to_numpy().tolist() == [[2, 0, 0, 1, 0, 0], [0] * 6]


def test_the_table_has_the_csvs_columns_even_when_empty(found):
    write_predictions([found[:4]], CLASSES, "out", ["csv"])
    written, table = pandas.read_csv("out/predictions.csv"), found[:4].to_df()
    assert list(table) == list(written) == list(found[:0].to_df()) and len(found[:0].to_df()) == 0
    assert table.iloc[:, 2:].to_numpy().tolist() == written.iloc[:, 2:].to_numpy().tolist()


def find_squares(images):
    """Boxes what is bright in the red channel as a car, and in the green one as a bus."""
    rows = np.zeros((len(images), 2, 6))
    for image, detections in zip(images, rows):
        for channel in (0, 1):
            if box := Image.fromarray(image[..., channel] > 128).getbbox():
                detections[channel] = [*box, 0.9, channel]
    return rows


def test_the_manuals_recipe_counts_what_crosses_a_line():
    pytest.importorskip("trackers")
    with video_writer(Path("road.mp4"), Frame(Image.new("RGB", (640, 480)), 0, 0.0, Fraction(30))) as writer:
        for number in range(24):
            picture, step = Image.new("RGB", (640, 480)), 15 * number
            if number != 5:  # the car is lost for a frame
                picture.paste((255, 0, 0), (100, 20 + step, 180, 100 + step))
            picture.paste((0, 255, 0), (400, 380 - step, 480, 460 - step))
            writer.write(picture, number / 30)
    card = Card("detect", ["car", "bus"], Architecture("", "", "", (), {}), Preprocessing(160, 120), 0.5)
    page = (Path(__file__).parents[2] / "nbs/manual/answers.qmd").read_text("utf-8")
    (recipe,) = [block for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "trackers" in block]
    exec(recipe, names := {"detector": Detector(card, find_squares)})
    assert (names["line"].in_count_per_class, names["line"].out_count_per_class) == ({1: 1}, {0: 1})
    assert names["seen"] == {"car": 1, "bus": 1}
    nothing = names["found"][:0].to_supervision()
    assert len(nothing) == 0 and list(names["found"].to_supervision()["class_name"]) == ["car", "bus"]
