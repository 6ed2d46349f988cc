"""A published chapter launches on Colab and Binder, as far as we can tell offline."""

import os
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import nbformat
import pytest
import yaml
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook
from packaging.requirements import Requirement

ROOT = Path(__file__).parents[1]
sys.path.append(str(ROOT / "book" / "_ext"))
from launch import BRANCH, launch_button, on_github, write_launchable  # noqa: E402

REPOSITORY = "https://github.com/ada/metric.rl"


def launchable(folder, code):
    download = new_notebook(cells=[new_markdown_cell("Clone it."), new_code_cell(code)])
    write_launchable(folder, "ada/metric.rl", "naive", download)
    return nbformat.read(folder / "naive.ipynb", as_version=4)


@pytest.mark.parametrize("ending", ["", "/", ".git"])
def test_an_address_on_github_names_its_project(ending):
    assert on_github(REPOSITORY + ending) == "ada/metric.rl"


@pytest.mark.parametrize(
    "address", [None, "", "https://github.com/ada", "https://gitlab.com/ada/metricrl"]
)
def test_any_other_address_launches_nothing(address):
    assert on_github(address) is None


@pytest.mark.parametrize(
    ("code", "extras"), [("import numpy", set()), ("import skrub", {"tables"})]
)
def test_a_notebook_first_installs_what_it_needs(tmp_path, code, extras):
    notebook = launchable(tmp_path, code)
    nbformat.validate(notebook)
    words, install, chapter = (cell.source for cell in notebook.cells)
    assert REPOSITORY in words and "Clone it." not in words and chapter == code
    assert install.startswith("%pip install")
    package = Requirement(install.split('"')[1])
    assert (package.name, package.url) == ("metricrl", f"git+{REPOSITORY}")
    assert package.extras == extras
    lines = (tmp_path / "requirements.txt").read_text().splitlines()
    assert package.url in [Requirement(line).url for line in lines]


def test_the_links_name_a_file_that_the_workflow_pushes(tmp_path):
    jobs = yaml.safe_load((ROOT / ".github/workflows/pages.yml").read_text())["jobs"]
    assert jobs["publish"]["steps"][-1]["with"]["path"] == f"_build/{BRANCH}"
    remote = tmp_path / "remote"
    subprocess.run(["git", "init", "-q", "--bare", remote], check=True)
    for code in ("x = 1", "x = 2"):  # a later build replaces the branch
        launchable(folder := tmp_path / code, code)
        push = ["bash", "-ec", jobs["launch"]["steps"][-1]["run"]]
        given = {"REMOTE": str(remote), "GITHUB_SHA": "abc"}
        subprocess.run(push, cwd=folder, env=os.environ | given, check=True)

    def pushed(branch, file):
        show = ["git", "--git-dir", remote, "show", f"{branch}:{file}"]
        return subprocess.check_output(show, text=True)

    links = launch_button("ada/metric.rl", "naive")["buttons"]
    colab, binder = (urlsplit(link["url"]) for link in links)
    branch, file = colab.path.removeprefix("/github/ada/metric.rl/blob/").split("/")
    assert "x = 2" in pushed(branch, file)
    branch = binder.path.removeprefix("/v2/gh/ada/metric.rl/")
    assert "x = 2" in pushed(branch, binder.query.removeprefix("urlpath=lab/tree/"))
    assert pushed(branch, "runtime.txt").startswith("python-3.")
