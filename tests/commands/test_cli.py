"""What all commands share: options, signals, memory and threads."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import make

from detkit._support.messages import is_out_of_memory
from detkit.commands import options, predict
from detkit.formats.convert import WRITERS
from detkit.formats.voc import VOC_ORIGINS
from detkit.inference.outputs import OUTPUTS

SIGNALLED = """
import os, shutil, signal, sys
from PIL import Image
from detkit.cli import main

def signalling(function):
    def call(*arguments, **options):
        result = function(*arguments, **options)
        if function is not unlink:
            os.unlink = signalling(unlink)
        os.kill(os.getpid(), int(sys.argv[1]))
        return result
    return call

# Once while the first image is being written, and again while tidying up.
shutil.copyfile, shutil.copyfileobj = signalling(shutil.copyfile), signalling(shutil.copyfileobj)
Image.Image.save, unlink = signalling(Image.Image.save), os.unlink
sys.exit(main(sys.argv[2:]))
"""
posix = pytest.mark.skipif(os.name == "nt", reason="Windows ends a process without a signal")


def signalled(number, *arguments, **options):
    command = [sys.executable, "-c", SIGNALLED, str(int(number)), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120, **options)


@posix
@pytest.mark.parametrize(("name", "command"), [("SIGTERM", "convert"), ("SIGHUP", "convert"), ("SIGTERM", "predict")])
def test_a_signal_leaves_no_draft(scenes, model, name, command):
    number = getattr(signal, name)
    arguments = (
        [scenes, "out", "--to=yolo"]
        if command == "convert"
        else [model, scenes, "--out=out", "--to=images", "--to=yolo"]
    )
    result = signalled(number, command, *arguments, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL))
    assert result.returncode == 128 + number and result.stderr.endswith("detkit: interrupted\n")
    assert list(Path().rglob("*")) == ([Path("out")] if command == "predict" else [])


@posix
def test_nohup_still_ignores_a_hangup(scenes):
    arguments = ["convert", scenes, "out", "--to=yolo"]
    result = signalled(signal.SIGHUP, *arguments, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_IGN))
    assert result.returncode == 0 and os.listdir() == ["out"]


def raising(error):
    def fail():
        raise error

    return fail


def too_much_for_onnx_runtime():
    from onnx import parser
    from onnxruntime import InferenceSession

    graph = '<ir_version: 8, opset_import: ["": 17]> fill (int64[1] n) => (float[N] y) { y = ConstantOfShape(n) }'
    session = InferenceSession(parser.parse_model(graph).SerializeToString(), providers=["CPUExecutionProvider"])
    session.run(None, {"n": np.array([2**56])})


@pytest.mark.parametrize(
    "allocate",
    [
        lambda: bytearray(2**60),
        lambda: np.empty(2**60, np.uint8),
        lambda: torch.empty(2**60, dtype=torch.uint8),
        too_much_for_onnx_runtime,
        raising(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")),
        raising(RuntimeError("MPS backend out of memory (MPS allocated: 8.2 GB, max allowed: 9.07 GB)")),
    ],
)
def test_running_out_of_memory_gets_one_line(allocate, refused, monkeypatch):
    monkeypatch.setattr("detkit.dataset.read_dataset", lambda *arguments, **options: allocate())
    assert refused("check", "data").startswith("detkit: out of memory.")
    assert "--size" in refused("train", "data", "--out", "m")


def test_other_errors_are_not_taken_for_memory(cli, monkeypatch):
    assert not is_out_of_memory(FileNotFoundError(2, "No such file", "out of memory.jpg"))
    monkeypatch.setattr("detkit.dataset.read_dataset", lambda *arguments, **options: torch.ones(2) @ torch.ones(3))
    with pytest.raises(RuntimeError):
        cli("check", "data")
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL


@pytest.mark.parametrize(("cores", "limits"), [(2, [2]), (16, [])])
def test_a_command_tunes_its_process_and_never_adds_threads(cli, model, monkeypatch, cores, limits):
    asked, tuned = [], []
    monkeypatch.setattr("detkit._support.files.core_count", lambda: cores)
    monkeypatch.setattr("detkit.memory.reuse_freed_memory", lambda: tuned.append(True))
    monkeypatch.setattr(torch, "get_num_threads", lambda: 8)
    monkeypatch.setattr(torch, "set_num_threads", asked.append)
    assert cli("predict", model, model.parent / "scene.png")[0] == 0 and asked == limits and tuned


def test_the_choices_are_the_librarys():
    from detkit.models.presets import PRESETS

    ours = [options.TASKS, options.FORMATS, predict.OUTPUTS, options.VOC_ORIGINS]
    assert ours == [list(PRESETS), list(WRITERS), list(OUTPUTS), list(VOC_ORIGINS)]


@pytest.mark.parametrize(("choice", "images"), [("background", 4), ("skip", 1)])
def test_no_label_file_reaches_the_reader(cli, choice, images):
    root = make(dict.fromkeys(["a.jpg", "b.jpg", "c.jpg", "d.jpg"]) | {"a.txt": "0 .5 .5 .2 .2"})
    assert cli("convert", root, "out", "--to=yolo", "--no-label-file", choice)[0] == 0
    assert len(list(Path("out").rglob("*.jpg"))) == images
