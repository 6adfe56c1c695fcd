"""`detkit train`: its folder, bad input, resuming, and several processes."""

import errno
import json
import os
import shutil
import socket
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
from fastai.callback.core import Callback
from filelock import FileLock
from helpers import CAT, coco, make, snapshot
from old_runs import FIXTURES, OPTIONS, make_crops

from detkit.all import Detector, DetkitError, evaluate, train_model
from detkit.models.presets import PRESETS
from detkit.training.learner import BoxLearner

QUICK = {"model": "fast", "size": 64, "epochs": 3, "bs": 4}
ARGUMENTS = [f"--{name}={value}" for name, value in QUICK.items()]


class Interrupt(Callback):
    def __init__(self, after):
        self.left = after

    def after_step(self):
        self.left -= 1
        if not self.left:
            raise KeyboardInterrupt


def interrupted(data, out, after, **options):
    with pytest.raises(KeyboardInterrupt):
        train_model(data, out, resume=True, cbs=[Interrupt(after)], **options)


def outcome(folder):
    history = [line.rpartition(",")[0] for line in Path(folder, "history.csv").read_text().splitlines()]
    return Path(folder, "model.safetensors").read_bytes(), Path(folder, "model.json").read_text(), history


def test_the_folder_records_the_run_and_is_never_overwritten(scenes, cli, refused):
    status, out, err = cli("train", scenes, "--out", "m", *ARGUMENTS)
    assert status == 0 and "ap50" in out and "train: 8 images" in err and "refined_giou" in err
    assert {path.name for path in Path("m").glob("[!.]*")} == {
        "model.json",
        "model.safetensors",
        "run.json",
        "history.csv",
        "curves.png",
    }
    record, before = json.loads(Path("m/run.json").read_text()), snapshot("m")
    assert record["options"]["epochs"] == 3 and "torch" in record["versions"] and len(outcome("m")[2]) == 4
    assert "already holds a model" in refused("train", scenes, "--out", "m")
    assert cli("train", scenes, "--out", "m", "--resume", *ARGUMENTS)[0] == 0 and snapshot("m") == before


@pytest.mark.parametrize(
    ("files", "arguments", "cause"),
    [
        (None, [], "no such file or folder"),
        ({"train.json": "{"}, [], "broken JSON"),
        (
            {"a.jpg": "junk", "b.jpg": None, "train.json": coco({"a.jpg": [CAT], "b.jpg": [CAT]})},
            [],
            "a.jpg: unreadable",
        ),
        ({"a.jpg": "junk", "b.jpg": None, "a.txt": "0 .5 .5 .2 .2", "b.txt": "0 .5 .5 .2 .2"}, [], "a.jpg: unreadable"),
        ({"a.jpg": None, "train.json": coco({"a.jpg": []})}, [], "no boxes"),
        ({"train.json": coco({"a.jpg": [CAT]})}, [], "None of the train images"),
        ({"a.jpg": None, "train.json": coco({"a.jpg": [CAT]})}, ["--model", "classic"], "Unknown model"),
        ({"a.jpg": None, "train.json": coco({"a.jpg": [CAT]})}, ["--backbone", "nonesuch"], "not a timm model"),
        ({"a.jpg": None, "train.json": coco({"a.jpg": [CAT]})}, ["--epochs", "0"], "more than 0"),
    ],
)
def test_bad_input_gets_a_clear_line_and_leaves_nothing(refused, files, arguments, cause):
    assert (
        cause in refused("train", make(files) if files else "data", "--out", "m", *arguments) and not Path("m").exists()
    )


def test_a_folder_in_use_or_with_other_files_is_refused(scenes, refused):
    assert "not empty" in refused("train", scenes, "--out", make({"thesis.txt": "mine"}, "notes"))
    assert os.listdir("notes") == ["thesis.txt"]
    with FileLock("m/.lock"):
        assert "Another run" in refused("train", scenes, "--out", "m")


@pytest.mark.parametrize(
    "options",
    [
        QUICK,
        {**QUICK, "model": "accurate", "backbone": "resnet18", "epochs": 2, "unfreeze": 2},
        {**QUICK, "task": "largest", "model": "classic", "backbone": "resnet18", "scale": "auto"},
    ],
)
def test_resuming_gives_exactly_the_unbroken_run(data, options):  # in frozen epochs, unfrozen ones, and between them
    train_model(data, "whole", **options)
    for steps in (1, 3, 3, 3)[: options["epochs"] + options.get("unfreeze", 0)]:
        interrupted(data, "broken", steps, **options)
    assert Detector.load("broken").classes == data.classes
    train_model(data, "broken", resume=True, **options)
    assert outcome("broken") == outcome("whole")


def test_a_checkpoint_of_version_1_resumes_whole(model, monkeypatch):
    create, seen = timm.create_model, {}
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained=False, **options: create(name, False, **options))
    make({"a.png": (model.parent / "scene.png").read_bytes(), "a.txt": "0 .5 .5 .4 .4"})
    saved = torch.load(shutil.copytree(model.parent / "run_v1", Path("m")) / "checkpoint.pt")

    class Look(Callback):
        def before_batch(self):
            if not seen:
                names = [name for name, _ in self.learn.network.named_parameters()]
                moments = dict(zip(names, saved["optimiser"], strict=True))
                for name, weight in self.learn.network.named_parameters():
                    state = self.opt.state.get(weight)
                    seen[name] = not weight.requires_grad or torch.equal(state["sqr_avg"], moments[name]["sqr_avg"])
                seen["rows"] = self.learn.checkpoints.rows == saved["rows"]
                seen["weights"] = all(
                    map(torch.equal, self.learn.average_weights.live.values(), saved["unaveraged"][0])
                )

    train_model("data", "m", True, cbs=[Look()], model="fast", backbone="test_efficientnet", size=64, epochs=3)
    assert len(seen) > 50 and all(seen.values()) and len(Path("m/history.csv").read_text().splitlines()) == 4


@pytest.mark.parametrize("name", OPTIONS)
def test_runs_of_0_2_and_0_3_resume_whole_on_the_split_that_they_began_with(name, monkeypatch):
    create, seen = timm.create_model, []
    monkeypatch.setattr(timm, "create_model", lambda model, pretrained=False, **options: create(model, pretrained and "dino" in model, **options))  # fmt: skip
    saved = torch.load(shutil.copytree(FIXTURES / name, Path("m")) / "checkpoint.pt")

    class Look(Callback):
        def before_batch(self):
            if self.training and self.train_iter == 0:
                training = [weight for weight in self.model.parameters() if weight.requires_grad]
                pairs = zip(training, saved["optimiser"], strict=True)
                seen.extend(torch.equal(self.opt.state[weight]["sqr_avg"], old["sqr_avg"]) for weight, old in pairs)
                average = self.learn.average_weights
                seen.extend(map(torch.equal, average.live.values(), saved["unaveraged"][0]))
                seen.extend(torch.equal(value, saved["weights"][key]) for key, value in average.other.items())
                seen.append([sample.path.name for sample in self.dls.task.valid] == ["e.ppm", "g.ppm"])

    data = make_crops()
    with pytest.raises(KeyboardInterrupt):
        train_model(data, "m", resume=True, cbs=[Look(), Interrupt(3)], **OPTIONS[name])
    train_model(data, "m", resume=True, **OPTIONS[name])
    ours, theirs = (np.loadtxt(path, delimiter=",", skiprows=1) for path in ("m/history.csv", FIXTURES / f"{name}_finished.csv"))  # fmt: skip
    assert len(seen) > 50 and all(seen) and ours.shape == theirs.shape and (ours[0] == theirs[0]).all()
    assert ours[:, 1] == pytest.approx(theirs[:, 1], rel=0.1)  # the loss goes on from where it was


def test_a_run_of_0_4_resumes_with_the_head_and_the_split_that_it_began_with():
    shutil.copytree(FIXTURES / "run_v4", "m")
    train_model(make_crops(), "m", resume=True, **OPTIONS["run_v3"])
    ours, theirs = (np.loadtxt(path, delimiter=",", skiprows=1) for path in ("m/history.csv", FIXTURES / "run_v4_finished.csv"))  # fmt: skip
    assert ours[:, 1:3] == pytest.approx(theirs[:, 1:3], rel=0.05)  # both losses
    assert json.loads(Path("m/run.json").read_text())["parts"]["head_options"]["width"] == 64


def test_a_side_file_that_is_open_elsewhere_does_not_end_the_run(data, monkeypatch, capsys):
    replace_file = os.replace

    def as_on_windows(source, target, **options):
        if Path(target).name in ("history.csv", "curves.png"):
            raise PermissionError(errno.EACCES, "Access is denied")
        replace_file(source, target, **options)

    monkeypatch.setattr(os, "replace", as_on_windows)
    assert train_model(data, "m", **QUICK)["epoch"] and capsys.readouterr().err.count("open in another program") == 2
    assert {path.name for path in Path("m").glob("[!.]*")} == {"model.json", "model.safetensors", "run.json"}


@pytest.mark.parametrize("recorded", [True, False])
def test_a_resumed_run_keeps_its_backbone_when_the_preset_changes(recorded, data, monkeypatch):
    backbone, create = "test_efficientnet" if recorded else "mobilenetv4_conv_small.e2400_r224_in1k", timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda name, pretrained=False, **options: create(name, False, **options))
    with monkeypatch.context() as earlier:
        earlier.setitem(PRESETS["detect"], "fast", replace(PRESETS["detect"]["fast"], backbone=backbone))
        train_model(data, "whole", **QUICK)
        interrupted(data, "m", 3, **QUICK)
    if not recorded:  # as 0.1.0 and 0.2.0 wrote it
        record = json.loads(Path("m/run.json").read_text())
        del record["backbone"]
        Path("m/run.json").write_text(json.dumps(record))
    interrupted(data, "m", 3, **QUICK)
    train_model(data, "m", resume=True, **QUICK)
    assert outcome("m") == outcome("whole") and backbone in outcome("m")[1]


def test_resuming_something_else_names_the_difference(scenes, refused):
    root = shutil.copytree(scenes, "data")
    interrupted(root, "m", 3, **QUICK)
    assert "seed was 0 and is now 1" in refused("train", root, "--out", "m", "--resume", *ARGUMENTS, "--seed=1")
    shutil.copy("data/train/train_0001.jpg", "data/train/train_0000.jpg")
    assert "the hash of the train images" in refused("train", root, "--out", "m", "--resume", *ARGUMENTS)


def test_a_full_disk_spoils_no_checkpoint(data, monkeypatch):
    interrupted(data, "m", 3, **QUICK)
    before, write = snapshot("m"), Path.write_bytes

    def fill_up(path, content):
        write(path, content[:5000])
        if len(content) > 5000:
            raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(DetkitError, match="^Cannot write.*No space left"):
        train_model(data, "m", resume=True, **QUICK)
    assert snapshot("m") == before


def test_kill_9(scenes, data):
    options = {**QUICK, "epochs": 8}
    train_model(data, "whole", **options)
    with subprocess.Popen(
        [sys.executable, "-m", "detkit", "train", scenes, "--out", "killed", *ARGUMENTS, "--epochs=8"]
    ) as process:
        while not Path("killed/checkpoint.pt").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert Path("killed/checkpoint.pt").exists() and Detector.load("killed").classes == data.classes
    train_model(data, "killed", resume=True, **options)
    assert outcome("killed") == outcome("whole")


def test_minutes_run_the_whole_schedule_by_the_clock(data, monkeypatch):
    clock, positions = [1000.0], []

    class Tick(Callback):
        def after_step(self):
            clock[0] += 3
            positions.append(self.pct_train)

    built, build = [], BoxLearner.__init__
    monkeypatch.setattr(BoxLearner, "__init__", lambda *parts, **options: built.append(build(*parts, **options)))
    monkeypatch.setattr("detkit.callbacks.time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    monkeypatch.setattr("detkit.training.train.time", type("Clock", (), {"monotonic": lambda: clock[0]}))
    train_model(data, "m", cbs=[Tick()], model="fast", size=64, minutes=1)
    assert positions == sorted(positions) and (positions[0], positions[-1]) == (0, 1) and 1054 <= clock[0] <= 1063
    assert len(built) == 1


def test_a_teacher_labels_new_images_but_no_validation_image(data, scenes, model, capsys):
    shutil.copytree(scenes / "valid", make({"new.jpg": None}, "more") / "copies")
    train_model(data, "m", teacher=str(model), unlabelled="more", **{**QUICK, "epochs": 1})
    assert (
        json.loads(Path("m/run.json").read_text())["plan"]["train"] == 9
        and "Left out 5 unlabelled" in capsys.readouterr().err
    )


TWO_PROCESSES = """
import multiprocessing, os, sys, torch
from pathlib import Path
from fastai.callback.core import Callback
from detkit.all import *
from detkit.models.network import checksum

class Weights(Callback):
    def before_backward(self):  # one process runs out of memory, halfway through a backward pass
        if os.environ["RANK"] == "1" and len(self.xb[0]) > 2:
            self.model.head.out.weight.register_hook(self.allocate)

    def allocate(self, gradient):
        if len(self.xb[0]) > 2:
            raise torch.OutOfMemoryError("CUDA out of memory")

    def after_fit(self):
        Path("weights" + os.environ["RANK"]).write_text(checksum(self.learn.network.state_dict()))
        Path("images" + os.environ["RANK"]).write_text(str([len(dl.dataset) for dl in self.dls.loaders] + [self.learn.parts]))

multiprocessing.set_start_method("spawn", force=True)
data = read_dataset(sys.argv[1])
data.splits["valid"] = data.train.take(range(7))
train_model(data, "m", model=sys.argv[2], epochs=2, bs=3, lr=1e-4, cbs=[Weights()])
"""


def test_two_processes_end_with_equal_weights_and_one_process_scores_though_one_lacks_memory(scenes, data, model):
    Path("train.py").write_text(TWO_PROCESSES)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    subprocess.run([*launch, "train.py", scenes, model], check=True, timeout=300, env=os.environ | loopback)
    assert Path("weights0").read_text() == Path("weights1").read_text()
    assert (Path("images0").read_text(), Path("images1").read_text()) == ("[4, 4, 1]", "[4, 3, 2]")
    together = json.loads(Path("m/run.json").read_text())["result"]
    alone = evaluate(Detector.load("m"), type(data)(data.classes, {"valid": data.train.take(range(7))}))
    assert together["ap"] > 0.3 and (together["ap"], together["ap50"]) == pytest.approx(
        (alone["ap"], alone["ap50"]), abs=1e-6
    )
