"""Remake the pictures in `_static`. It needs the `test` extra, and `chromium` on the PATH.

The report is that of the demo. Every other picture is the output of the tutorial's cell whose metadata name it.
"""

import base64
import io
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient
from PIL import Image
from playwright.sync_api import sync_playwright

from scvi_graph.cli import main

DOCS = Path(__file__).parent
NAMES = {"FCGR3A": "Monocyte", "FCER1A": "Dendritic", "CD3D": "T", "GZMH": "NK", "MZB1": "Plasma", "MS4A1": "B"}


def save(name: str, png: bytes) -> None:
    """Store a picture with a palette, which keeps the file small."""
    picture = Image.open(io.BytesIO(png)).convert("RGB").quantize(method=Image.Quantize.FASTOCTREE)
    picture.save(DOCS / "_static" / f"{name}.png", optimize=True)


def photograph_report(folder: Path) -> None:
    """Name some of the demo's clusters by their markers, and show the panel of the last one."""
    if main(["demo", "--quiet", "--out", str(folder)]):
        raise SystemExit(1)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": 1320, "height": 700})
        page.goto((folder / "report.html").as_uri())
        page.wait_for_selector("body[data-ready]")
        for marker, name in NAMES.items():
            row = page.locator("#clusters tr", has_text=marker).first
            row.locator("input").fill(name)
        row.locator("button").click()
        page.click("#reset")
        page.evaluate("document.querySelector('h2').scrollIntoView(); scrollBy(0, -12)")
        page.wait_for_timeout(1000)
        save("report", page.screenshot())


def run_tutorial(path: Path, folder: str) -> None:
    """Save the first figure of each cell that has a `picture` in its metadata."""
    notebook = nbformat.read(path, as_version=4)
    if cells := [cell for cell in notebook.cells if "picture" in cell.metadata]:
        NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    for cell in cells:
        png = next(output.data["image/png"] for output in cell.outputs if "image/png" in output.get("data", {}))
        save(cell.metadata["picture"], base64.b64decode(png))


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        photograph_report(Path(scratch))
        for tutorial in sorted(DOCS.glob("tutorials/*.ipynb")):
            run_tutorial(tutorial, scratch)
