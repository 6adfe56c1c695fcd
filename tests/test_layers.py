"""The package has the rooms that CONTRIBUTING.md maps, and imports point down that map."""

import ast
import inspect
import re
from importlib import import_module
from importlib.util import resolve_name
from pathlib import Path

ROOT = Path(__file__).parents[1]
ROWS = re.findall(r"^\| ([A-Z]\w+) \| (`[^|]*) \|", (ROOT / "CONTRIBUTING.md").read_text("utf-8"), re.MULTILINE)
LAYERS = [layer for layer, _ in ROWS]
DEPTH = {name: depth for depth, (_, names) in enumerate(ROWS) for name in re.findall(r"`(\w+)", names)}
MODULES = [path for path in (ROOT / "detkit").rglob("*.py") if not path.name.startswith("_")]


def imports(path, nodes):
    """The full names that these statements of a module import."""
    package = ".".join(path.relative_to(ROOT).parts[:-1])
    for node in nodes:
        if isinstance(node, ast.ImportFrom):
            yield resolve_name("." * node.level + (node.module or ""), package)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def room(path):
    return path.relative_to(ROOT / "detkit").parts[0].removesuffix(".py")


def test_the_map_names_every_room_and_few_modules_are_outside_folders():
    assert {room(path) for path in MODULES} == set(DEPTH)
    assert len(list((ROOT / "detkit").glob("*.py"))) <= 20


def test_imports_point_down():
    for path in MODULES:
        for name in imports(path, ast.walk(ast.parse(path.read_text("utf-8")))):
            if name.startswith("detkit."):
                assert DEPTH[name.split(".")[1]] >= DEPTH[room(path)], f"{path.name} imports {name}"


def test_only_training_loads_fastai_and_data_loads_no_torch():
    lowest = {"fastai": LAYERS.index("Training"), "torch": LAYERS.index("Models")}
    for path in MODULES:
        for name in imports(path, ast.parse(path.read_text("utf-8")).body):
            assert DEPTH[room(path)] <= lowest.get(name.split(".")[0], len(LAYERS)), f"{path.name} imports {name}"


def test_notebooks_and_tests_have_the_same_folders():
    for path in MODULES:
        folder = "/".join(path.relative_to(ROOT / "detkit").parts[:-1]).lstrip("_")
        assert list((ROOT / "nbs" / folder).glob(f"[0-9][0-9]_{path.stem}.ipynb")), path
        assert list((ROOT / "tests" / folder).glob("test_*.py")), folder


def test_the_docs_site_can_evaluate_every_public_signature():
    names = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in MODULES if path.stem != "all"]
    exported = [getattr(module, name) for module in map(import_module, names) for name in module.__all__]
    signatures = [inspect.signature(each, eval_str=True) for each in exported if inspect.isfunction(each)]
    assert len(signatures) > 100
