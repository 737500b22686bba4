"""Offer each executable page as an .ipynb file, and on Colab and Binder if there is a repository.

The theme's own buttons point at the Markdown source, which Colab cannot open. Ours point at the
branch ``notebooks``, to which the publishing workflow copies the folder that this writes.
"""

import os
import re
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urljoin, urlsplit

import nbformat
from sphinx.application import Sphinx

from prose import prose_of

FOLDER = "_sources/notebooks"
EXECUTED = "jupyter_execute"  # where myst-nb leaves each page with its outputs, beside the site
INTRODUCTION = """\
*A page of* The Geometry of Adversarial Examples. *To run it, you need the package `advgeom`. {} \
The numbers in the prose are those of the saved outputs.*"""
INSTALL = """\
import importlib.util

if not all(map(importlib.util.find_spec, ["advgeom", "vl_convert"])):
    %pip install --quiet "{}\""""
FOLDED = {"hide-cell", "hide-input", "remove-input"}


def setup(app: Sphinx) -> dict[str, bool]:
    app.connect("html-page-context", _offer, priority=500)  # before the theme draws its buttons
    app.connect("html-page-context", _drop_thebe)
    return {"parallel_read_safe": True}


def repository() -> str:
    """The GitHub repository as OWNER/NAME, or nothing."""
    name = os.environ.get("ADVGEOM_REPOSITORY", "")
    if name and not re.fullmatch(r"[\w.-]+/[\w.-]+", name):
        raise ValueError(f"ADVGEOM_REPOSITORY must be a GitHub OWNER/NAME, not {name!r}")
    return name


def notebook(name: str, executed: nbformat.NotebookNode, body: str) -> nbformat.NotebookNode:
    """A page as a notebook that stands alone: its executed cells, among the prose of its HTML."""
    how = (
        "The next cell installs it."
        if repository()
        else 'Run `pip install ".[figures]"` in its source.'
    )
    cells = [nbformat.v4.new_markdown_cell(INTRODUCTION.format(how))]
    if repository():
        cells.append(nbformat.v4.new_code_cell(INSTALL.format(_requirement())))

    prose = prose_of(body, partial(address, name))
    code = [cell for cell in executed.cells if cell.cell_type == "code"]
    cells.append(nbformat.v4.new_markdown_cell(prose.between[0]))
    for cell, markdown, after in zip(code, prose.outputs, prose.between[1:], strict=True):
        cells.append(_code_cell(cell, markdown))
        if after:
            cells.append(nbformat.v4.new_markdown_cell(after))
    metadata = {key: executed.metadata[key] for key in ("kernelspec", "language_info")}
    return nbformat.v4.new_notebook(cells=cells, metadata=metadata)


def address(name: str, link: str) -> str | None:
    """Where a link on this page leads from anywhere. One within the book needs a published site."""
    if urlsplit(link).scheme:
        return link
    if not repository():
        return None
    owner, project = repository().split("/")
    return urljoin(f"https://{owner}.github.io/{project}/{name}.html", link)


def _code_cell(executed: nbformat.NotebookNode, markdown: str) -> nbformat.NotebookNode:
    cell = nbformat.v4.new_code_cell(executed.source, outputs=executed.outputs)
    if markdown:
        cell.outputs = [nbformat.v4.new_output("display_data", {"text/markdown": markdown})]
    if FOLDED & set(executed.metadata.get("tags", [])):
        cell.metadata["jupyter"] = {"source_hidden": True}
    return cell


def launchers(name: str) -> dict[str, str]:
    """Where a page's notebook can be run online."""
    where = repository()
    if not where:
        return {}
    return {
        "Colab": f"https://colab.research.google.com/github/{where}/blob/notebooks/{name}.ipynb",
        "Binder": f"https://mybinder.org/v2/gh/{where}/notebooks?urlpath=lab/tree/{name}.ipynb",
    }


def _requirement() -> str:
    return f"advgeom[figures] @ git+https://github.com/{repository()}"


def _offer(app: Sphinx, name: str, template: str, context: dict[str, Any], doctree: Any) -> None:
    if doctree is None or "```{code-cell}" not in Path(app.env.doc2path(name)).read_text("utf-8"):
        return
    executed = nbformat.read(Path(app.outdir).parent / EXECUTED / f"{name}.ipynb", 4)
    folder = Path(app.outdir, FOLDER)
    path = folder / f"{name}.ipynb"
    path.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook(name, executed, context["body"]), path)
    context["ipynb_source"] = f"notebooks/{name}.ipynb"
    if links := launchers(name):
        (folder / "requirements.txt").write_text(f"{_requirement()}\nipywidgets\n")
        (folder / "runtime.txt").write_text("python-3.11\n")
        buttons = [
            {"type": "link", "text": text, "tooltip": f"Run on {text}", "url": url}
            | {"icon": "fas fa-play", "label": f"{text.lower()}-button"}
            for text, url in links.items()
        ]
        group = {"type": "group", "tooltip": "Run this page", "icon": "fas fa-rocket"}
        context["header_buttons"].append(group | {"buttons": buttons, "label": "launch-buttons"})


def _drop_thebe(app: Sphinx, name: str, template: str, context: dict[str, Any], _: Any) -> None:
    """Jupyter Book's own launcher is unused, and its script, added twice, raises an error."""
    scripts = context["script_files"]
    scripts[:] = [script for script in scripts if "thebe" not in script.attributes.get("body", "")]
