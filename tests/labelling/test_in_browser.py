"""The Labeller in Chromium, against a JupyterLab of the test's own on localhost."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import nbformat
import numpy as np
import pytest
from PIL import Image

from detkit.dataset import read_dataset

CLASSES = ["<b>cat</b> & co", '<img src=x onerror="window.ran=1">']
PATIENCE = 90  # seconds, on a busy machine
RED = [600, 800, 1800, 2000]  # in the upright 3024 x 4032 photo
CELLS = [
    f"from detkit.labelling.labeller import Labeller\nLabeller('photos', 'labels', {CLASSES!r}, assist=False)",
    f"""from detkit.analysis.suspects import Suspect
from detkit.boxes import Objects
from detkit.dataset import read_dataset
data = read_dataset('labels', valid_fraction=0)
seen = Objects.of([[620, 820, 1780, 1980]], [{CLASSES[0]!r}], [0.9])
Labeller(data, 'fixed', suspects=[Suspect('wrong class', data.train[0], seen)])""",
    """import threading
from detkit.labelling.assistant import Advice
late = Labeller('photos', 'late', data.classes, assist=False)
display(late)
threading.Timer(1, late._take_advice, [Advice([], [], {str(late.photo): seen}, 3)]).start()""",
]


@pytest.fixture
def chromium():
    api = pytest.importorskip("playwright.sync_api", reason="needs playwright, from the dev extra")
    pytest.importorskip("jupyterlab", reason="needs jupyterlab, from the dev extra")
    if not (path := next(filter(None, map(shutil.which, ["chromium", "chromium-browser", "google-chrome"])), None)):
        pytest.skip("needs Chromium on the PATH")
    with api.sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-gpu", "--disable-quic"])


@pytest.fixture
def notebook(chromium, tmp_path):
    """A page that shows the notebook, with its kernel ready."""
    cells = [nbformat.v4.new_code_cell(cell) for cell in CELLS]
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), "label.ipynb")
    home, token = tmp_path / ".jupyter", secrets.token_hex()
    folders = ["JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "IPYTHONDIR"]
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--LabApp.extension_manager=readonly"]
    options += ["--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate"]
    env = os.environ | dict.fromkeys(folders, str(home)) | {"JUPYTER_TOKEN": token}
    with subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], env=env) as server:
        try:
            deadline = time.monotonic() + PATIENCE
            while not list(home.glob("jpserver-*-open.html")):  # written after the file that has the address
                assert server.poll() is None and time.monotonic() < deadline
                time.sleep(0.1)
            url = json.loads(next(home.glob("jpserver-*.json")).read_text())["url"]
            page = chromium.new_page(viewport={"width": 1200, "height": 1100})
            page.set_default_timeout(1000 * PATIENCE)
            page.goto(f"{url}doc/tree/label.ipynb?token={token}")
            page.get_by_text("| Idle").wait_for()
            yield page
        finally:
            server.terminate()


def write_phone_photos():
    Path("photos").mkdir()
    for number, (orientation, turn) in enumerate([(6, Image.ROTATE_90), (8, Image.ROTATE_270), (3, Image.ROTATE_180)]):
        upright, exif = Image.new("RGB", (3024, 4032), (90, 140, 60 + 40 * number)), Image.Exif()
        upright.paste("red", RED)
        exif[0x0112] = orientation
        upright.transpose(turn).save(f"photos/IMG_{number}.jpg", exif=exif)


class User:
    """Runs a cell, and works the Labeller that it shows. Points are in pixels of the upright photo."""

    def __init__(self, page, cell):
        self.page, self.cell = page, page.locator(".jp-CodeCell").nth(cell)
        deadline = time.monotonic() + PATIENCE
        while not (prompt := self.cell.locator(".jp-InputPrompt").inner_text().strip("[ ]:\n")).isdigit():
            assert time.monotonic() < deadline, f"the cell did not run, and its prompt is '{prompt}'"
            if prompt != "*":  # not yet run, or dropped by a kernel that was still starting
                self.cell.locator(".cm-content").click()
                page.keyboard.press("Control+Enter")
            page.wait_for_timeout(500)
        self.sees("1 of")
        self.cell.locator(".detkit-labeller").evaluate("widget => widget.scrollIntoView({block: 'center'})")

    def sees(self, title):
        self.cell.locator(".title", has_text=title).wait_for()
        self.cell.locator(".stage img").evaluate("image => image.checkVisibility() && image.decode()")

    def at(self, x, y):
        frame = self.cell.locator(".stage").bounding_box()
        return frame["x"] + x / 3024 * frame["width"], frame["y"] + y / 4032 * frame["height"]

    def click(self, x, y):
        self.page.mouse.click(*self.at(x, y))

    def drag(self, x1, y1, x2, y2):
        self.page.mouse.move(*self.at(x1, y1))
        self.page.mouse.down()
        self.page.mouse.move(*self.at(x2, y2), steps=2)
        self.page.mouse.up()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def red_part(self):
        """Where the photo on the screen is red."""
        self.cell.locator(".stage").screenshot(path="stage.png")
        red, green, _ = np.asarray(Image.open("stage.png").convert("RGB")).transpose(2, 0, 1)
        rows, columns = np.nonzero((red > 230) & (green < 30))
        return np.array([columns.min(), rows.min(), columns.max(), rows.max()]) * 4032 / len(red)


def test_labelling_and_correcting_phone_photos(notebook):
    write_phone_photos()
    originals = {path.read_bytes() for path in Path("photos").iterdir()}
    user = User(notebook, 0)
    assert [text.split(maxsplit=1)[1] for text in user.cell.locator(".classes button").all_inner_texts()] == CLASSES
    assert user.red_part() == pytest.approx(RED, abs=20)
    user.drag(1200, 1400, 300, 500)  # draw
    user.click(700, 900)
    user.drag(700, 900, 1000, 1200)  # move
    user.drag(1500, 1700, 1800, 2000)  # resize, by the corner
    user.press("2", "Escape")  # relabel
    user.drag(2000, 3000, 2800, 3800)
    user.click(2400, 3400)
    user.press("Delete", "c", "z")  # delete; then clear, and undo that
    assert user.cell.locator(".tag").all_inner_texts() == CLASSES[1:]
    user.click(1000, 1200)
    notebook.screenshot(path="labelling.png")
    user.press("Enter")
    user.sees("2 of 3")
    assert user.red_part() == pytest.approx(RED, abs=20)
    user.drag(100, 100, 900, 900)
    user.press("s")
    user.sees("3 of 3")
    assert user.red_part() == pytest.approx(RED, abs=20)
    user.press("b")
    user.sees("2 of 3")
    assert user.cell.locator(".box").count() == 1  # the draft is still there, and is never saved
    user.press("s")
    user.sees("3 of 3")
    user.cell.get_by_text("Accept as empty").click()
    user.sees("no more photos")
    first, empty = read_dataset("labels", valid_fraction=0).train
    assert first.objects.labels == CLASSES[1:] and first.objects.boxes[0] == pytest.approx(RED, abs=20)
    assert first.size_wh == (3024, 4032) and not empty.objects

    user = User(notebook, 1)
    notebook.screenshot(path="correcting.png")
    user.cell.locator(".hint .tag").click()
    user.press("Enter")
    user.sees("no more photos")
    fixed = read_dataset("fixed", valid_fraction=0).train
    assert fixed.objects.labels == CLASSES[:1] and fixed.objects.boxes.tolist() == [[620, 820, 1780, 1980]]
    assert len(fixed) == 2 and read_dataset("labels")["all"].objects.labels == CLASSES[1:]

    user = User(notebook, 2)  # proposals arrive from another thread, and are skipped
    user.cell.locator(".box.proposed").wait_for()
    user.click(1000, 1200)
    user.press("s")
    user.sees("2 of 3")
    assert not Path("late/annotations").exists()
    assert notebook.evaluate("window.ran") is None and notebook.locator(".jp-Cell").count() == 3  # B adds no cell
    assert {path.read_bytes() for path in Path("photos").iterdir()} == originals
