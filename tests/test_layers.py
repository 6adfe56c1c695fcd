"""Imports point down the layer map in CONTRIBUTING.md, and only the training layer knows fastai."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_imports_point_down():
    rows = re.findall(r"^\| ([A-Z][\w ]+) \| (`.*) \|$", (ROOT / "CONTRIBUTING.md").read_text(), re.MULTILINE)
    depth = {name: i for i, (_, names) in enumerate(rows) for name in re.findall(r"`(\w+)", names)}
    depth["fastai"] = [layer for layer, _ in rows].index("Training")
    for path in (ROOT / "detkit").rglob("[!_]*.py"):
        module = path.relative_to(ROOT / "detkit").parts[0].removesuffix(".py")
        for node in ast.parse(path.read_text()).body:
            if isinstance(node, ast.ImportFrom) and (node.level or node.module.startswith(("detkit.", "fastai"))):
                beside = node.level == 1 and module == "formats"
                imported = module if beside else node.module.removeprefix("detkit.").partition(".")[0]
                assert depth[imported] >= depth[module], f"{module} imports {imported}"
