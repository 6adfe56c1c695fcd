"""Reading and writing video."""

import gc
import json
import pickle
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
import pytest
from helpers import picture
from PIL import Image

from detkit import video
from detkit.all import Detector, DetkitError, read_dataset
from detkit.video import Frame, read_frames, video_writer


def test_video(model, data, cli):
    frame = Frame(data.train[0].load(), 0, 0.0, Fraction(10))
    with video_writer(Path("clip.mp4"), frame) as writer:
        for time in (0, 0.1, 0.2, 0.5):
            writer.write(frame.picture, time)
    status, out, _ = cli("predict", model, "clip.mp4", "clip.mp4", "--json", "--out=out", "--to=images", "--to=yolo")
    lines = [json.loads(line) for line in out.splitlines()]
    assert (
        status == 0 and [line["frame"] for line in lines] == [0, 1, 2, 3] * 2 and all(line["objects"] for line in lines)
    )
    assert [each.time for each in read_frames(Path("out/clip-2.mp4"))] == pytest.approx([0, 0.1, 0.2, 0.5])
    assert len(read_dataset("out/yolo")["all"]) == 8


def make_clip(path, pictures, matrix=None, aspect=1, codec="h264"):
    with av.open(path, "w") as file:
        stream = file.add_stream(codec, 25)
        context = stream.codec_context
        context.width, context.height = pictures[0].size
        context.pix_fmt, context.gop_size, context.sample_aspect_ratio = "yuv420p", 12, Fraction(aspect)
        for each in pictures:
            file.mux(stream.encode(av.VideoFrame.from_image(each)))
        file.mux(stream.encode(None))
    if matrix:  # the track header's, as the MP4 standard lays it out
        content, (a, b, c, d) = bytearray(Path(path).read_bytes()), (value << 16 for value in matrix)
        start = content.index(b"tkhd") + 44
        content[start : start + 36] = np.array([a, b, 0, c, d, 0, 0, 0, 1 << 30], ">i4").tobytes()
        Path(path).write_bytes(content)
    return Path(path)


SIGNS = [(1, 1), (1, -1), (-1, 1), (-1, -1)]


@pytest.mark.parametrize("matrix", [(x, 0, 0, y) for x, y in SIGNS] + [(0, x, y, 0) for x, y in SIGNS])
def test_frames_lie_where_the_display_matrix_puts_them(matrix):
    stored = Image.new("RGB", (64, 32))
    stored.paste("white", (0, 0, 16, 8))
    frames = list(read_frames(make_clip("a.mp4", [stored] * 2, matrix, aspect=2)))
    whole, mark = (np.array([[0, 0], corner]) @ np.reshape(matrix, (2, 2)) for corner in ([64, 32], [16, 8]))
    wanted = tuple((np.sort(mark, 0) - whole.min(0)).ravel())
    for frame in frames:
        assert frame.picture.convert("L").point(lambda shade: shade > 128).getbbox() == wanted
        assert frame.pixel_aspect == (2 if matrix[0] else Fraction(1, 2))


@pytest.mark.filterwarnings("error::DeprecationWarning:detkit")
def test_a_drawn_video_keeps_its_pixel_aspect(model, cli):
    make_clip("wide.mp4", [picture(0, (72, 58))] * 2, aspect=Fraction(64, 45))
    assert cli("predict", model, "wide.mp4", "--out=out")[0] == 0
    with av.open("out/wide.mp4") as drawn:
        ratio = drawn.streams.video[0].sample_aspect_ratio
        assert (ratio.numerator, ratio.denominator) == (64, 45)


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "h264"), ("a.mts", "h264"), ("a.mpg", "mpeg2video")])
def test_frames_are_fetched_again_in_any_order(name, codec):
    path = make_clip(name, [picture(i, (64, 48)) for i in range(70)], codec=codec)
    frames, replay = list(read_frames(path)), video.Replay(path)
    light = [replay.lighten(frame) for frame in frames]
    for i in [69, 0, 0, 1, 65, *np.random.default_rng(0).integers(70, size=8)]:
        assert light[i].picture == frames[i].picture


def test_predicting_on_a_video_keeps_no_pictures_and_can_still_draw(model, monkeypatch):
    path, detector = make_clip("a.mp4", [picture(i, (66, 50)) for i in range(12)]), Detector.load(model)
    found = detector.predict(path)
    assert not [each for each in gc.get_objects() if type(each) is Image.Image and each.size == (66, 50)]
    wanted, openings, decode = [each.draw() for each in detector.stream(path)], [], video._decode
    monkeypatch.setattr(video, "_decode", lambda *arguments: openings.append(1) or decode(*arguments))
    assert [each.draw() for each in found] == wanted and len(openings) == 1
    assert pickle.loads(pickle.dumps(found))[5].draw() == wanted[5]
    make_clip("a.mp4", [picture(99, (66, 50))] * 12)
    with pytest.raises(DetkitError, match="has changed"):
        found[0].draw()
