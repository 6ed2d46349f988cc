"""A chapter that goes wrong fails as a test."""

import ast
import shutil
import subprocess
import sys
from pathlib import Path

import jupytext
import pytest
from nbformat.v4 import new_code_cell, new_notebook

BOOK = Path(__file__).parents[1] / "book"
CHAPTERS = [
    p for p in sorted(BOOK.glob("*.md")) if "{code-cell}" in p.read_text("utf-8")
]
CELLS = [
    "x = 1",
    "assert x == 2, 'a false claim'",
    "%%no_such_magic\nassert False",
    "assert x == 1, 'a true one'",
    "import os; os._exit(1)",
]


def run_chapter(tmp_path, cells, *options):
    shutil.copy(BOOK / "conftest.py", tmp_path)
    shutil.copytree(BOOK / "_ext", tmp_path / "_ext")
    chapter = new_notebook(cells=list(map(new_code_cell, cells)))
    jupytext.write(chapter, tmp_path / "chapter.md", fmt="md:myst")
    flags = ["--nbval-current-env", "--nbval-kernel-startup-timeout=600"]
    command = [sys.executable, "-m", "pytest", *flags, *options]
    return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout


def test_a_false_claim_an_unknown_magic_and_a_dead_kernel_fail(tmp_path):
    output = run_chapter(tmp_path, CELLS)
    assert "3 failed, 2 passed" in output
    for words in ("no longer holds. a false claim", "no_such_magic", "The kernel died"):
        assert words in output


@pytest.mark.parametrize("page", CHAPTERS, ids=lambda page: page.stem)
def test_every_claim_gives_its_sentence_and_its_figures(page):
    cells = [c.source for c in jupytext.read(page).cells if c.cell_type == "code"]
    for node in ast.walk(ast.parse("\n".join(cells))):
        if isinstance(node, ast.Assert):
            assert isinstance(node.msg, ast.JoinedStr), ast.unparse(node)


def test_a_cell_that_hangs_fails(tmp_path):
    output = run_chapter(
        tmp_path, ["import time; time.sleep(3600)"], "--nbval-cell-timeout=2"
    )
    assert "1 failed" in output and "Timeout" in output
