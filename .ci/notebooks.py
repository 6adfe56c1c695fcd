"""Runs the notebooks, and keeps README.md equal to nbs/index.ipynb.

python .ci/notebooks.py [NOTEBOOK...] [--store] [--data FOLDER]
"""

import argparse
import base64
import io
import os
import re
import tempfile
import time
from pathlib import Path

import nbformat
from nbclient import NotebookClient
from PIL import Image

ROOT = Path(__file__).resolve().parents[1]


def readme() -> str:
    """The index notebook's text, with its links made relative to the repository."""
    text = "\n\n".join(cell.source for cell in nbformat.read(ROOT / "nbs/index.ipynb", 4).cells)
    return re.sub(r"\]\((?!https?:|#)", "](nbs/", text) + "\n"


def small(outputs: list[nbformat.NotebookNode]) -> list[nbformat.NotebookNode]:
    """Outputs fit to commit: one small encoding of each picture, and no progress bars."""
    kept = []
    for output in outputs:
        data = output.get("data", {})
        data.pop("application/vnd.jupyter.widget-view+json", None)  # a stored widget has no model behind it
        if "image/png" in data:
            picture, jpeg = Image.open(io.BytesIO(base64.b64decode(data["image/png"]))), io.BytesIO()
            picture.convert("RGB").save(jpeg, "JPEG", quality=75)
            photo = picture.getcolors(5000) is None
            output.data = (
                {"image/jpeg": base64.b64encode(jpeg.getvalue()).decode()}
                if photo
                else {"image/png": data["image/png"]}
            )
        page = data.get("text/html")
        is_noise = output.get("name") == "stderr" or "%|" in data.get("text/plain", "")
        if not is_noise and (page is None or re.search("<table|<pre", page)):
            output.update({key: value for key, value in [("execution_count", None), ("metadata", {})] if key in output})
            kept.append(output)
    return kept


def run(paths: list[Path], store: bool, data: str | None) -> None:
    """Run these notebooks in one new kernel, outside the checkout, forgetting all names between them."""
    notebooks = {path: nbformat.read(path, 4) for path in paths}
    cells = [cell for each in notebooks.values() for cell in [nbformat.v4.new_code_cell("%reset -f"), *each.cells]]
    for cell in cells if data else []:
        cell.source = re.sub(r"(?m)^DATA = .*", lambda _: f"DATA = {os.path.abspath(data)!r}", cell.source)
    joined, start = nbformat.v4.new_notebook(), time.monotonic()
    joined["cells"] = cells
    with tempfile.TemporaryDirectory() as folder:
        NotebookClient(joined, timeout=900, record_timing=False, coalesce_streams=True).execute(cwd=folder)
    warned = [o.text for cell in cells for o in cell.get("outputs", []) if "Warning" in o.get("text", "")]
    if warned:
        raise SystemExit(f"{paths[0].name} showed a warning:\n{warned[0]}")
    print(
        f"{time.monotonic() - start:4.0f} s  {paths[0].name if len(paths) == 1 else f'{len(paths)} notebooks'}",
        flush=True,
    )
    for path, notebook in notebooks.items() if store else []:
        for cell in notebook.cells:
            if cell.cell_type == "code":
                cell.update(outputs=small(cell.outputs), execution_count=None, metadata={})
        nbformat.write(notebook, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, default=sorted(ROOT.glob("nbs/**/[0-9]*.ipynb")))
    choice = parser.add_mutually_exclusive_group()
    choice.add_argument("--store", action="store_true", help="keep the outputs, and write README.md")
    choice.add_argument("--data", help="run the tutorials on this dataset")
    args = parser.parse_args()
    if args.store:
        (ROOT / "README.md").write_text(readme(), encoding="utf-8")
    elif (ROOT / "README.md").read_text(encoding="utf-8") != readme():
        raise SystemExit("README.md differs from nbs/index.ipynb. Run: python .ci/notebooks.py --store nbs/index.ipynb")
    paths = [path for path in args.notebooks if ".ipynb_checkpoints" not in path.parts]
    tutorials = [path for path in paths if path.parent.name == "tutorials"]
    lessons = [[path] for path in tutorials] if args.store else [tutorials]  # a new kernel spends seconds on imports
    for group in filter(None, [[path for path in paths if path not in tutorials], *lessons]):
        run(group, args.store, args.data)


if __name__ == "__main__":
    main()
