"""Pixels of any depth and range, and the files that hold them."""

import sys
from pathlib import Path

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from helpers import picture
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from detkit.data import decoding, images
from detkit.data.images import FULL_RANGE, ImageError, Levels, image_size, load_image, load_squished, measure_levels

COLOUR = np.asarray(picture(0, (60, 40)))
GREY = COLOUR[..., 0]


def write_colour(name, values):
    (tifffile if name.endswith(".tif") else imagecodecs).imwrite(name, values)


def warm_square(low, high, kind):
    """A cold scene with a lukewarm and a warm object."""
    values = np.full((60, 90), low, kind)
    values[9:21, 9:21], values[30:45, 30:45] = (low + high) / 2, high
    return values


@pytest.mark.parametrize("kind", ["u2", ">u2", "i2", "u4", "i4", "f2", "f4", ">f4", "f8"])
@pytest.mark.parametrize("options", [{}, {"compression": "lzw"}, {"bigtiff": True, "tile": (16, 16)}])
def test_every_tiff_keeps_all_its_bits(kind, options):
    low = 1000 if "u" in kind else -1000
    grey, colour = ((values.astype(int) + low).astype(kind) for values in (GREY, COLOUR))
    tifffile.imwrite("grey.tif", grey, **options)
    tifffile.imwrite("colour.tif", colour, photometric="rgb", **options)
    tifffile.imwrite("planes.tif", colour.transpose(2, 0, 1), photometric="rgb", planarconfig="separate", **options)
    for name, wanted in {"grey.tif": np.dstack([GREY] * 3), "colour.tif": COLOUR, "planes.tif": COLOUR}.items():
        assert np.array_equal(load_image(name, Levels(low, low + 255)), wanted) and image_size(name) == (60, 40)


@pytest.mark.parametrize("bands", [1, 2, 3, 4])
def test_a_16_bit_png_keeps_all_its_bits_and_its_alpha(bands):
    values = np.dstack([GREY] * bands).astype(np.uint16) + 7000
    wanted = np.dstack([GREY] * 3)
    if bands in (2, 4):
        values[..., -1], values[:5, :, -1], wanted[:5] = 65535, 0, 255
    imagecodecs.imwrite("a.png", values.squeeze())
    assert np.array_equal(load_squished("a.png", (60, 40), levels=Levels(7000, 7255))[0], wanted)
    assert 7000 <= measure_levels(["a.png"]).low < measure_levels(["a.png"]).high <= 7255


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_like_any_other(orientation):
    tags = [(274, "H", 1, orientation)]
    tifffile.imwrite("plain.tif", COLOUR, extratags=tags)
    tifffile.imwrite("deep.tif", COLOUR * np.uint16(257), extratags=tags)
    assert load_image("deep.tif") == load_image("plain.tif") and image_size("deep.tif") == image_size("plain.tif")


@pytest.mark.parametrize("kind", ["u1", "u2", "f4"])
@pytest.mark.parametrize("layout", ["contig", "separate"])
@pytest.mark.parametrize("bands", [2, 4, 5, 13])
def test_too_many_bands_is_named_as_the_cause(kind, layout, bands):
    shape = (20, 30, bands) if layout == "contig" else (bands, 20, 30)
    tifffile.imwrite("a.tif", np.ones(shape, kind), photometric="minisblack", planarconfig=layout)
    with pytest.raises(ImageError, match=f"a.tif.*{bands} bands"):
        load_image("a.tif")


@pytest.mark.filterwarnings("ignore:Corrupt EXIF")
@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.heic"])
def test_a_damaged_file_gets_one_line(name):
    if name == "a.heic":
        pillow_heif.from_pillow(picture(0)).save(name)
    else:
        write_colour(name, COLOUR.astype(np.uint16) * 99)
    whole = Path(name).read_bytes()
    for length in (4, 9, 20, 60, 150, len(whole) // 2):
        Path(name).write_bytes(whole[:length])
        with pytest.raises(ImageError, match=f"^{name}: unreadable[^\n]*$"):
            load_image(name)


@given(st.sampled_from(["u2", "i2", "i4", "f4"]), st.integers(1, 30000), st.integers(5, 1000), st.integers(0, 99))
def test_hot_pixels_do_not_set_the_range(kind, low, half, seed):
    values, rng = warm_square(low, low + 2 * half, kind), np.random.default_rng(seed)
    values[rng.integers(60, size=6), rng.integers(90, size=6)] = [32700] * 3 + [0] * 3
    values[:, 70] = 32600  # a stuck column
    tifffile.imwrite("a.tif", values)
    assert measure_levels(["a.tif"]) == Levels(low, low + 2 * half)


@pytest.mark.parametrize(
    ("kind", "marker", "tag"),
    [("f4", np.nan, None), ("f4", -np.inf, None), ("f4", -3.4e38, None), ("i2", -9999, None), ("u2", 0, None)]
    + [("u2", 65535, None), ("u2", 1234, "1234")],
)
def test_missing_data_does_not_set_the_range(kind, marker, tag):
    values = warm_square(7720, 7820, kind)
    values[:, 60:] = marker
    tifffile.imwrite("a.tif", values, extratags=[(42113, "s", 0, tag)] if tag else [])
    levels = measure_levels(["a.tif"])
    assert 7690 < levels.low <= 7720 and 7820 <= levels.high < 7850
    for shown in (load_image("a.tif", levels), load_image("a.tif")):
        assert shown.getpixel((35, 35))[0] - shown.getpixel((0, 0))[0] > 200


def test_a_mixed_dataset_has_one_range_that_leaves_8_bits_alone(capsys):
    Image.fromarray(COLOUR).save("plain.png")
    Image.fromarray(warm_square(400, 4000, "u2")).save("a.png")
    Image.fromarray(warm_square(7720, 7820, "u2")).save("narrow.png")
    levels = measure_levels(["plain.png", "missing.png", "a.png", Path("narrow.png")])
    assert levels == Levels(400, 7820) and np.array_equal(load_image("plain.png", levels), COLOUR)
    assert "no contrast in 1 of the 2 images measured, such as narrow.png" in capsys.readouterr().err


def test_measuring_is_steady_and_its_cost_is_bounded(monkeypatch):
    names, seen = [f"{i}.png" for i in range(3000)], []

    def fake(path):
        seen.append(path)
        return decoding.opened(warm_square(100, 200 + int(path[:-4]), "u2")[:24, :24])

    monkeypatch.setattr(images, "opened", fake)
    assert measure_levels([f"{i}.JPG" for i in range(3000)]) is None and not seen
    assert measure_levels(names) == measure_levels(names[::-1] * 2) and len(seen) < 300


@pytest.mark.parametrize("levels", [None, FULL_RANGE])
@pytest.mark.parametrize("brightness", [1, 0.1])
def test_an_ordinary_picture_is_the_same_in_any_type(levels, brightness):
    plain = (COLOUR * brightness).astype(np.uint8)
    for values in (
        plain / 255,
        np.float32(plain) / 255,
        plain.astype(float),
        plain.astype(int),
        plain * np.uint16(257),
    ):
        assert np.array_equal(load_image(values, levels), plain)
    over = plain / 255
    over[0, 0], over[5, 5], over[9, 9] = 1.0001, -0.01, np.nan
    assert (np.asarray(load_image(over, levels)) != plain).any(2).sum() <= 3
    grey = Image.fromarray(plain[..., 0])
    assert load_image(grey.convert("I"), levels) == load_image(grey.convert("F"), levels) == grey.convert("RGB")


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_old_models_get_16_bit_colour_as_pillow_reads_it(name):
    write_colour(name, values := COLOUR.astype(np.uint16) * 15)
    assert np.array_equal(load_image(name, FULL_RANGE), values >> 8)


@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_heic_is_read_upright(orientation):
    image, exif = picture(0), Image.Exif()
    exif[0x0112] = orientation
    image.info["exif"] = exif.tobytes()
    pillow_heif.from_bytes("RGB", image.size, image.tobytes()).save("a.HEIC", exif=exif.tobytes(), quality=95)
    wanted = ImageOps.exif_transpose(image)
    assert image_size("a.HEIC") == wanted.size
    assert np.abs(np.asarray(load_image("a.HEIC"), int) - wanted).mean() < 3


def test_what_is_not_read_says_why(monkeypatch):
    picture(0).save("a.NEF", "TIFF")
    with pytest.raises(ImageError, match="a.NEF.*RAW"):
        load_image("a.NEF")
    Path("a.heic").write_bytes(b"\0\0\0\x18ftypheic")
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    monkeypatch.setattr(Image, "ID", [name for name in Image.ID if name != "HEIF"])
    decoding._teach_pillow_heic.cache_clear()
    with pytest.raises(ImageError, match='a.heic.*"heic" extra'):
        load_image("a.heic")


@pytest.mark.parametrize("case", ["image-heic", "image-12-bit", "image-float-and-multiband-tiff"])
def test_reported_images(shared, case):
    for path in (shared / "formats/reported" / case / "data/images").iterdir():
        if (case, path.name) == ("image-float-and-multiband-tiff", "c.tif"):
            with pytest.raises(ImageError, match="5 bands"):
                load_image(path)
        else:
            image = load_image(path)
            assert image.size == image_size(path) and np.ptp(image) > 100
