"""A downloaded chapter stands alone. Run `make book` first."""

import ast
import os
import re
import shutil
import sys
import tomllib
from importlib.metadata import packages_distributions
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[1]
BUILT = ROOT / "_build" / "html" / "_sources" / "book"
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
SOURCES = {path.stem: path.read_text("utf-8") for path in (ROOT / "book").glob("*.md")}
CHAPTERS = sorted(name for name, text in SOURCES.items() if "{code-cell}" in text)
# Every chapter's code has run in the build. These quick ones run again, in isolation.
RERUN = ["kernel", "index"]


def download(name):
    path = BUILT / f"{name}.ipynb"
    if not path.exists() and not os.environ.get("METRICRL_REQUIRE_BROWSER"):
        pytest.skip("The book is not built; run `make book`.")
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    return notebook


def text_of(notebook, kind):
    return "\n\n".join(c.source for c in notebook.cells if c.cell_type == kind)


def installed_by(requirements):
    """Return the distributions that these requirements name, through our extras."""
    names = set()
    for requirement in map(Requirement, requirements):
        names.add(canonicalize_name(requirement.name))
        if requirement.name == "metricrl":
            for extra in requirement.extras:
                names |= installed_by(PROJECT["optional-dependencies"][extra])
    return names


@pytest.fixture(scope="module")
def distributions():
    return packages_distributions()


@pytest.mark.parametrize("name", CHAPTERS)
def test_notebook_reads_without_the_book(name):
    notebook = download(name)
    prose = re.sub(r"```python.*?```", "", text_of(notebook, "markdown"), flags=re.S)
    raw = r"\{[\w:]+\}`|(?::::|```)\{|\$\$ \(|\]\((?!https?:)|^\([\w-]+\)="
    assert not re.findall(raw, prose, re.M)
    figures = re.findall(r"\n    caption:|\{figure\}", SOURCES[name])
    assert prose.count("**Figure.**") == len(figures)
    assert ("## References" in prose) == ("{cite" in SOURCES[name])
    outputs = [out for cell in notebook.cells for out in cell.get("outputs", ())]
    pages = [out.get("data", {}).get("text/html", "") for out in outputs]
    assert all(html.count("<img") <= 1 and "<input" not in html for html in pages)
    ran = [cell for cell in notebook.cells if cell.get("execution_count")]
    assert len(ran) == SOURCES[name].count("```{code-cell}")


@pytest.mark.parametrize("name", CHAPTERS)
def test_notebook_names_its_extras_and_holds_its_records(name, distributions):
    notebook = download(name)
    extras = re.search(r'pip install "\.(\[.*?\])"', notebook.cells[0].source)[1]
    installed = installed_by([f"metricrl{extras}", *PROJECT["dependencies"]])
    code = text_of(notebook, "code")
    for module in re.findall(r"^ *(?:import (\w+)|from (\w+)\S* import)", code, re.M):
        if (top := "".join(module)) not in {*sys.stdlib_module_names, "metricrl"}:
            assert installed & set(map(canonicalize_name, distributions[top])), top
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.Call) and ast.unparse(node.func) == "read_record":
            record = node.args[0]
            assert isinstance(record, ast.Constant | ast.Name), "spell the name out"
            if isinstance(record, ast.Constant):
                rows = (ROOT / "book" / "records" / f"{record.value}.csv").read_bytes()
                assert repr(rows) in code


@pytest.mark.parametrize("name", RERUN)
def test_notebook_runs_in_an_empty_folder(name, tmp_path):
    notebook, empty = download(name), tmp_path / "empty"
    empty.mkdir()
    # A copy of the package has no book beside it, as after a plain `pip install`.
    shutil.copytree(ROOT / "metricrl", tmp_path / "site" / "metricrl")
    where = f"import metricrl; assert metricrl.__file__.startswith({str(tmp_path)!r})"
    notebook.cells.append(nbformat.v4.new_code_cell(where))
    paths = {"PYTHONPATH": str(tmp_path / "site")}
    NotebookClient(notebook, timeout=None, startup_timeout=3600).execute(
        cwd=empty, env=os.environ | paths
    )
    assert not list(empty.iterdir())


def test_a_claim_that_a_student_makes_false_is_reported_and_the_run_goes_on(tmp_path):
    notebook = download("naive")
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    (settings,) = (cell for cell in code if re.search(r"^SIGMA = ", cell.source, re.M))
    settings.source += "\nSIGMA = 1000"
    NotebookClient(notebook, timeout=None, startup_timeout=3600).execute(cwd=tmp_path)
    printed = [out.get("text", "") for cell in code for out in cell.outputs]
    assert re.search(r"This claim no longer holds\. \w.*\d", "".join(printed))


def test_a_notebook_that_is_rerun_reads_records():
    assert any("read_record(" in SOURCES[name] for name in RERUN)
