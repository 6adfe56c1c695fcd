"""Pushing and loading, through the real client and a mock of the hub on this computer."""

import base64
import hashlib
import json
import shutil
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import huggingface_hub
import msgspec
import numpy as np
import pytest
from markdown_it import MarkdownIt

from detkit.detector import Detector
from detkit.shipping.push import model_page, push_model
from detkit.training.building import Blueprint


def digest(content):
    return hashlib.sha1(repr(content).encode()).hexdigest()


class Hub(BaseHTTPRequestHandler):
    """`server.repositories` maps a name to {"private": bool, "files": {name: bytes}}."""

    def answer(self, body, status=200, **headers):
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        for name, value in {**headers, "Content-Length": len(content)}.items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(content)

    def do_POST(self):
        body, repositories = self.rfile.read(int(self.headers["Content-Length"])), self.server.repositories
        if self.headers["Authorization"] != "Bearer mock":
            return self.answer({"error": "Invalid credentials"}, 401)
        if self.path == "/api/repos/create":
            asked = json.loads(body)
            name = f"{asked['organization']}/{asked['name']}"
            status, private = 409 if name in repositories else 200, asked.get("private") or False
            private = private or asked.get("visibility") == "private"
            repositories.setdefault(name, {"private": private, "files": {".gitattributes": b""}})
            return self.answer({"url": f"{self.server.address}/{name}"}, status)
        if "/preupload/" in self.path:
            files = [{**file, "uploadMode": "regular", "shouldIgnore": False} for file in json.loads(body)["files"]]
            return self.answer({"files": files})
        if "/commit/" in self.path:
            name = "/".join(self.path.split("/")[3:5])
            for line in map(json.loads, body.splitlines()[1:]):
                repositories[name]["files"][line["value"]["path"]] = base64.b64decode(line["value"]["content"])
            return self.answer({"commitUrl": f"{self.server.address}/{name}/commit/1", "commitOid": "1"})
        return self.answer({})  # the page's metadata is valid

    def do_GET(self):
        parts = self.path.partition("?")[0].removeprefix("/api/models").split("/")
        name = "/".join(parts[1:3])
        if not (repository := self.server.repositories.get(name)):
            return self.answer({}, 404, X_Error_Code="RepoNotFound")
        files = repository["files"]
        if self.path.startswith("/api/"):
            siblings = [{"rfilename": file} for file in files]
            return self.answer({"id": name, "private": repository["private"], "siblings": siblings})
        if (content := files.get(parts[-1])) is None:
            return self.answer({}, 404, X_Error_Code="EntryNotFound", X_Repo_Commit=digest(files))
        return self.answer(content, ETag=digest(content), X_Repo_Commit=digest(files))

    do_HEAD = do_GET

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = HTTPServer(("127.0.0.1", 0), Hub)
    server.repositories, server.address = {}, f"http://127.0.0.1:{server.server_port}"
    settings = {
        "ENDPOINT": server.address,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.address + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HUB_CACHE": str(tmp_path / "hub"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in settings.items():
        monkeypatch.setattr(huggingface_hub.constants, name, value)
    monkeypatch.setenv("HF_TOKEN", "mock")
    assert huggingface_hub.HfApi().endpoint == server.address  # or else a test would upload for real
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield server.repositories
    server.shutdown()
    server.server_close()


def test_a_run_goes_up_private_without_its_paths_and_comes_back(hub, model, data, cli, tmp_path, monkeypatch):
    shutil.copytree(model, "run")
    shutil.copy(data.train[0].path, "run/photo.jpg")
    Path("run/run.json").write_text(json.dumps({"data": str(tmp_path), "result": {"ap": 0.4321, "in": str(tmp_path)}}))
    status, out, _ = cli("push", "run", "me/things")
    files = hub["me/things"]["files"]
    assert status == 0 and "private" in out and hub["me/things"]["private"]
    assert set(files) == {".gitattributes", "README.md", "model.json", "model.safetensors"}
    assert not any(tmp_path.name.encode() in content for content in files.values())
    page = huggingface_hub.ModelCard(files["README.md"].decode())
    assert page.data.pipeline_tag == "object-detection" and "| AP | 43.2 |" in page.text
    assert all(name in page.text for name in data.classes)

    usage = {}
    shutil.copy(data.train[0].path, "photo.jpg")
    exec(page.text.split("```python")[1].split("```")[0], usage)
    assert len(usage["found"]) and np.array_equal(usage["found"].boxes, Detector.load(model).predict("photo.jpg").boxes)
    assert Blueprint(task="detect", model="hf:me/things").start.card == Detector.load(model).card

    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert cli("predict", "hf:me/things", "photo.jpg")[0] == 0


def test_data_gives_the_page_scores_for_each_class(hub, model, scenes, cli):
    assert cli("push", model, "me/things", "--data", scenes, "--public")[0] == 0
    scores, page = json.loads(cli("eval", model, scenes, "--json")[1]), hub["me/things"]["files"]["README.md"].decode()
    assert not hub["me/things"]["private"] and f"| AP50 | {100 * scores['ap50']:.1f} |" in page
    assert all(f"| {name} | {100 * ap:.1f} |" in page for name, ap in scores["per_class"].items())


@pytest.mark.parametrize(
    ("private", "files", "options", "cause"),
    [
        (False, {}, [], "is public"),
        (False, {"README.md": b"mine"}, ["--overwrite"], "is public"),
        (True, {}, ["--public"], "is private"),
        (True, {"README.md": b"mine"}, [], "already has files"),
    ],
)
def test_an_existing_repository_is_left_as_it_is(hub, model, refused, private, files, options, cause):
    hub["me/things"] = {"private": private, "files": dict(files)}
    assert cause in refused("push", model, "me/things", *options)
    assert hub == {"me/things": {"private": private, "files": files}}


def test_a_replaced_model_is_the_one_that_loads(hub, model):
    detector = Detector.load(model)
    for detector.threshold in (0.25, 0.75):
        push_model(detector, "me/things", overwrite=True)
        assert Detector.load("hf:me/things").threshold == detector.threshold


def test_faults_are_named_and_create_nothing(hub, model, refused, monkeypatch):
    assert "USER/NAME" in refused("push", model, "things") and "not a detkit model" in refused("push", "no", "me/a")
    assert "no such repository" in refused("predict", "hf:me/things", "photo.jpg")
    monkeypatch.setenv("HF_TOKEN", "expired")
    assert "hf auth login" in refused("push", model, "me/things") and not hub


@pytest.mark.parametrize("scores", [{}, {"per_class": {"a|b": 0.5}}])
def test_class_names_stay_text(model, scores):
    names = ["a|b", "<img src=x>", "![x](y.png)", "**b** `c`", "# {title}", "a\n---\n# b", "1. &amp;"]
    card = msgspec.structs.replace(Detector.load(model).card, classes=names)
    section = model_page(card, "me/things", scores).split("## Classes")[1].split("## Use")[0]
    lines = [token.children for token in MarkdownIt().enable("table").parse(section) if token.children]
    assert {part.type for line in lines for part in line} == {"text"}
    assert {name.replace("\n", "\\n") for name in names} <= {"".join(part.content for part in line) for line in lines}
