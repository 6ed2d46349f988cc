"""A chapter that goes wrong fails as a test."""

import shutil
import subprocess
import sys
from pathlib import Path

import jupytext
from nbformat.v4 import new_code_cell, new_notebook

CELLS = [
    "x = 1",
    "assert x == 2, 'a false claim'",
    "%%no_such_magic\nassert False",
    "assert x == 1",
    "import os; os._exit(1)",
]


def test_a_false_claim_an_unknown_magic_and_a_dead_kernel_fail(tmp_path):
    shutil.copy(Path(__file__).parents[1] / "book" / "conftest.py", tmp_path)
    chapter = new_notebook(cells=list(map(new_code_cell, CELLS)))
    jupytext.write(chapter, tmp_path / "chapter.md", fmt="md:myst")
    flags = ["--nbval-current-env", "--nbval-kernel-startup-timeout=600"]
    command = [sys.executable, "-m", "pytest", *flags]
    output = subprocess.run(
        command, cwd=tmp_path, capture_output=True, text=True
    ).stdout
    assert "3 failed, 2 passed" in output
    for words in ("a false claim", "no_such_magic", "The kernel died"):
        assert words in output
