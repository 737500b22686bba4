import re
import shlex
import subprocess
import sys
from pathlib import Path

import jupytext
import nbformat
import pytest
import yaml

ROOT = Path(__file__).parents[2]
CHAPTERS = sorted(ROOT.glob("book/part*/*.md"))


def run_pytest(*arguments, cwd=ROOT):
    command = [sys.executable, "-m", "pytest", "-q"]
    return subprocess.run([*command, *arguments], cwd=cwd, capture_output=True, text=True)


def test_every_page_is_in_the_table_of_contents():
    toc = yaml.safe_load((ROOT / "_toc.yml").read_text())
    listed = {toc["root"]} | {c["file"] for part in toc["parts"] for c in part["chapters"]}
    assert {ROOT / f"{name}.md" for name in listed} == set(ROOT.glob("book/**/*.md"))


def test_the_pages_that_start_first_exist():
    names = yaml.safe_load((ROOT / "_config.yml").read_text())["sphinx"]["config"]["slowest_pages"]
    assert [name for name in names if not (ROOT / f"{name}.md").exists()] == []


@pytest.mark.slow
def test_nbval_collects_every_chapter():
    collected = run_pytest("--collect-only", "book").stdout
    assert CHAPTERS
    for path in CHAPTERS:
        assert f"{path.relative_to(ROOT).as_posix()}::Cell 1" in collected


@pytest.fixture
def outcomes(tmp_path):
    """Run pytest with the project's settings on one notebook, and give each cell's outcome."""
    for name in ("conftest.py", "pyproject.toml"):
        (tmp_path / name).write_bytes((ROOT / name).read_bytes())

    def outcomes(name, cells, *options):
        notebook = jupytext.read(CHAPTERS[0])
        notebook.cells = cells
        jupytext.write(notebook, tmp_path / name)
        extensions = f"pythonpath={shlex.quote(str(ROOT / 'book/_ext'))}"
        result = run_pytest("-vv", "-o", extensions, *options, name, cwd=tmp_path)
        return re.findall(r"::Cell \d+ ([A-Z]+)", result.stdout)

    return outcomes


@pytest.mark.slow
@pytest.mark.parametrize("options", [[], ["--nbval"]], ids=["plain", "strict"])
def test_a_chapter_obeys_the_markers_of_nbval(outcomes, options):
    cell = nbformat.v4.new_code_cell
    cells = [
        cell("x = 1\nprint(x)"),
        cell("# NBVAL_SKIP\nx = 2"),
        cell("x = 2", metadata={"tags": ["nbval-skip"]}),
        cell("# NBVAL_RAISES_EXCEPTION\n1 / 0"),
        cell("1 / 0", metadata={"tags": ["raises-exception"]}),
        cell("assert x == 2"),
    ]
    expected = ["PASSED", "SKIPPED", "SKIPPED", "PASSED", "PASSED", "FAILED"]
    assert outcomes("chapter.md", cells, *options) == expected


@pytest.mark.slow
@pytest.mark.parametrize(("option", "unmarked"), [("--nbval", "FAILED"), ("--nbval-lax", "PASSED")])
def test_a_stored_output_is_compared_as_nbval_documents(outcomes, option, unmarked):
    stale = nbformat.v4.new_output("stream", name="stdout", text="1\n")
    cells = [
        nbformat.v4.new_code_cell(f"{marker}\nprint(2)", execution_count=1, outputs=[stale])
        for marker in ("", "# NBVAL_CHECK_OUTPUT", "# NBVAL_IGNORE_OUTPUT")
    ]
    assert outcomes("stored.ipynb", cells, option) == [unmarked, "FAILED", "PASSED"]


@pytest.mark.parametrize("path", CHAPTERS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_a_chapter_has_its_parts(path):
    text = path.read_text(encoding="utf-8")
    assert ":class: paper" in text
    assert ":class: finding" in text
    assert text.count("```{exercise}") == text.count("```{solution-start}") == 2
    cells = [cell for cell in jupytext.read(path).cells if cell.cell_type == "code"]
    assert any("assert " in cell.source for cell in cells)
    assert "remove-cell" not in text  # a page's notebook needs a place for every cell
    figures = [cell.metadata.get("mystnb") for cell in cells if "plt.show()" in cell.source]
    assert figures
    assert all(figure["figure"]["caption"] and figure["image"]["alt"] for figure in figures)
