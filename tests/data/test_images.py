import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from helpers import picture
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from detkit.boxes import squish
from detkit.data.images import ImageError, image_size, load_image, load_squished, upright_boxes


@given(st.lists(st.floats(0, 5000), min_size=4, max_size=4), st.lists(st.integers(1, 9000), min_size=4, max_size=4))
def test_squish_has_an_exact_inverse(box, sides):
    assert np.allclose(squish(squish(box, sides[:2], sides[2:]), sides[2:], sides[:2]), box, rtol=1e-12)


@pytest.mark.parametrize("suffix", ["jpg", "png", "webp", "tif"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_rotation_is_applied_once(orientation, suffix):
    exif = Image.Exif()
    exif[0x0112] = orientation
    picture(0).save(path := f"a.{suffix}", exif=exif)
    with Image.open(path) as stored:
        wanted = ImageOps.exif_transpose(stored).convert("RGB")
    assert np.array_equal(load_image(path), wanted) and image_size(path) == wanted.size
    assert np.array_equal(load_image(load_image(path)), wanted)
    small, size = load_squished(path, (20, 16))
    assert size == wanted.size and np.abs(small - np.asarray(wanted.resize((20, 16), 2), int)).mean() < 3


@pytest.mark.parametrize("size_wh", [(20, 16), (8, 8)])
def test_a_callers_image_is_left_alone(size_wh):
    mine = Image.new("RGB", (20, 16), "red")
    mine.info["comment"] = "mine"
    loaded = load_image(mine)
    loaded.paste("blue", (0, 0, 20, 16))
    assert (load_squished(mine, size_wh)[0] == (255, 0, 0)).all()
    assert mine.info == {"comment": "mine"} and not loaded.info


@pytest.mark.parametrize("orientation", range(1, 9))
def test_raw_boxes_follow_their_pixels(orientation):
    image, exif = Image.new("L", (200, 100)), Image.Exif()
    image.paste(255, (20, 10, 80, 60))
    exif[0x0112] = orientation
    image.save("a.png", exif=exif)
    assert tuple(upright_boxes(np.array([[20.0, 10, 80, 60]]), "a.png")[0]) == load_image("a.png").getbbox()


@pytest.mark.parametrize(
    ("image", "name", "colour"),
    [
        (Image.new("L", (8, 8), 100), "grey.JPG", (100, 100, 100)),
        (Image.new("RGB", (8, 8), "red").convert("P"), "palette.Png", (255, 0, 0)),
        (Image.new("RGBA", (8, 8), (255, 0, 0, 0)), "clear.png", (255, 255, 255)),
        (Image.new("LA", (8, 8), (50, 255)), "grey-alpha.png", (50, 50, 50)),
        (Image.new("CMYK", (8, 8), (0, 255, 255, 0)), "cmyk.jpg", (255, 0, 0)),
        (Image.new("I;16", (8, 8), 257 * 100), "deep.png", (100, 100, 100)),
        (Image.new("I;16B", (8, 8), 257 * 100), "deep.tif", (100, 100, 100)),
        (Image.new("F", (8, 8), 0.2), "float.tif", (51, 51, 51)),
        (Image.new("1", (8, 8), 1), "bits.bmp", (255, 255, 255)),
    ],
)
def test_every_mode_becomes_rgb(image, name, colour):
    image.save(name)
    assert np.abs(np.asarray(load_image(name), int) - colour).max() <= 2


def test_bad_images_say_what_is_wrong():
    picture(0).save("whole.jpg")
    Path("cut.jpg").write_bytes(Path("whole.jpg").read_bytes()[:-300])
    Path("text.jpg").write_text("<html>")
    picture(0).save("huge.png")
    png = bytearray(Path("huge.png").read_bytes())
    png[16:24] = struct.pack(">II", 40_000, 40_000)
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    Path("huge.png").write_bytes(png)
    for source, cause in [
        ("cut.jpg", "truncated"),
        ("text.jpg", "not an image"),
        ("huge.png", "limit"),
        ("no.jpg", "no such"),
    ]:
        with pytest.raises(ImageError, match=f"{source}.*{cause}"):
            load_squished(source, (32, 32))
    with pytest.raises(ImageError, match="channels last"):
        load_image(np.zeros((3, 64, 64), np.uint8))
