"""Sphinx hooks: how and when chapters run, their links, and their downloads."""

import os
import re
import sys
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import nbformat
import sphinx.builders
from claims import FAILED
from docutils import nodes
from joblib import cpu_count
from launch import BRANCH, launch_button, on_github, write_launchable
from myst_nb.ext.eval import EvalRoleAny
from nbclient import NotebookClient
from provenance import list_records
from pybtex.plugin import register_plugin
from pybtex.style.formatting.unsrt import Style as UnsortedStyle
from pybtex.style.labels import BaseLabelStyle
from sphinx.util.nodes import make_refnode
from standalone import REPOSITORY_URL, byline, standalone

ROOT = Path(__file__).parents[2]
#: Set by `make chapter`: the one chapter whose code runs.
CHAPTER = os.environ.get("METRICRL_CHAPTER")
#: The paper's equations, by their labels in the book.
PAPER_EQUATIONS = {"1": "entropy", "2": "problem", "3": "lagrangian"}
#: Chapters start workers of their own, so more would only compete for the cores.
MOST_CHAPTERS_AT_ONCE = 4
#: Extensions that keep no state while an HTML book is read, but do not say so.
UNDECLARED_BUT_SAFE = (
    "sphinx-mathjax-offline",
    "sphinx_jupyterbook_latex",
    "sphinx_multitoc_numbering",
)


class RememberedEval(EvalRoleAny):
    """The {eval} role, which also keeps its results for the downloaded notebook."""

    def run(self) -> Any:
        """Evaluate, and note the text under its expression."""
        results, messages = super().run()
        env = self.document.settings.env
        values = env.metadata[env.docname].setdefault("evaluated", {})
        values[self.text] = "".join(node.astext() for node in results)
        return results, messages


def depend_on_package(app: Any, docname: str, source: list[str]) -> None:
    """Run a chapter again when the code or the records that it uses have changed."""
    if CHAPTER is None:
        for path in [*ROOT.glob("metricrl/**/*.py"), *ROOT.glob("book/records/*")]:
            app.env.note_dependency(str(path))


def skip_other_chapters(app: Any, docname: str, source: list[str]) -> None:
    """Keep only the prose of the other chapters, so that links to them resolve."""
    if docname != f"book/{CHAPTER}":
        code = r"\A---\n.*?\n---\n|^```\{code-cell\}.*?^```$"
        prose = re.sub(code, "", source[0], flags=re.S | re.M)
        source[0] = re.sub(r"\{eval\}`.*?`", "(not run)", prose, flags=re.S)


def link_equations(app: Any, doctree: Any, page: str) -> None:
    """Make each "Eq. 2" in the prose a link to that equation of the paper."""
    equations = app.env.get_domain("math").equations
    for text in list(doctree.findall(nodes.Text)):
        pieces = re.split(r"\b(Eq\.\s[123])\b(?!\.\d)", text)
        if len(pieces) == 1 or not is_prose(text):
            continue
        linked: list[Any] = [nodes.Text(piece) for piece in pieces]
        for i in range(1, len(pieces), 2):
            number = pieces[i][-1]
            label = PAPER_EQUATIONS[number]
            target = equations[label][0], f"equation-{label}"
            name = nodes.Text(f"Eq.\N{NO-BREAK SPACE}{number}")
            linked[i] = make_refnode(app.builder, page, *target, name)
            linked[i]["classes"].append("paper-equation")
        text.parent.replace(text, linked)


def link_names(app: Any, doctree: Any, page: str) -> None:
    """Link a page's first mention of each public name, as `QMetric()`, to the API."""
    listed = app.env.get_domain("py").objects
    entries = {name.split(".")[-1]: listed[name] for name in listed}
    entries = {k: v for k, v in entries.items() if v.objtype != "method"}
    for code in list(doctree.findall(nodes.literal)):
        name = re.split(r"[.(]", code.astext())[0]
        entry = entries.get(name)
        if entry and entry.docname != page and is_prose(code.parent):
            target = entries.pop(name).docname, entry.node_id
            link = make_refnode(app.builder, page, *target, code.deepcopy())
            code.parent.replace(code, link)


def number_tables(app: Any, doctree: Any, page: str) -> None:
    """Number each caption: a paragraph that begins in italics, just below a table."""
    chapter = app.env.toc_secnumbers.get(page, {}).get("")
    count = sum(
        bool(table.next_node(nodes.title)) for table in doctree.findall(nodes.table)
    )
    for paragraph in doctree.findall(nodes.paragraph) if chapter else ():
        above = paragraph.previous_sibling()
        if not (above and paragraph.children and paragraph[0].tagname == "emphasis"):
            continue
        drawn = any("<table" in raw.astext() for raw in above.findall(nodes.raw))
        if drawn or isinstance(above, nodes.table):
            count += 1
            paragraph[0].insert(0, nodes.Text(f"Table {chapter[0]}.{count} "))
            paragraph["classes"].append("table-caption")


class AuthorAndYear(BaseLabelStyle):
    """Label the bibliography as the text cites it: "Li et al., 2006"."""

    def format_labels(self, entries: Any) -> Any:
        """Yield a label for each entry."""
        for entry in entries:
            yield f"{byline(entry)}, {entry.fields['year']}"


class BibliographyStyle(UnsortedStyle):
    """Sort by author, under those labels."""

    default_label_style = AuthorAndYear
    default_sorting_style = "author_year_title"


def is_prose(node: Any) -> bool:
    """Say whether `node` is outside every heading, link, formula and piece of code."""
    other = nodes.title, nodes.reference, nodes.math, nodes.literal
    if isinstance(node, (*other, nodes.FixedTextElement)):
        return False
    return node.parent is None or is_prose(node.parent)


def keep_straight_quotes(app: Any, domain: str, kind: str, content: Any) -> None:
    """Leave the quotes in docstrings alone, so that a default can be copied."""
    content["support_smartquotes"] = False


def set_dashes(*arguments: Any) -> None:
    """Make a dash of the "--" that Napoleon writes after each parameter."""
    lines = arguments[-1]
    lines[:] = [re.sub(r" --( |$)", " \N{EN DASH}\\1", line) for line in lines]


def name_functions(*arguments: Any) -> tuple[str, str] | None:
    """Show a default that is a function by its name, and not as "<function gram>"."""
    signature, returned = arguments[-2:]
    if not signature:
        return None
    return re.sub(r"<function (\w+)[^>]*>", r"\1", signature), returned


def link_repository(app: Any, config: Any) -> None:
    """Put a button for the repository on every page."""
    config.html_theme_options.update(
        repository_url=REPOSITORY_URL, use_repository_button=True
    )


def offer_notebook(
    app: Any, page: str, _: str, context: dict[str, Any], __: Any
) -> None:
    """Put an executed chapter among the downloads, and let a published one launch."""
    executed = Path(app.outdir).parent / "jupyter_execute" / f"{page}.ipynb"
    if not executed.exists() or CHAPTER and page != f"book/{CHAPTER}":
        return
    notebook = standalone(app, page, nbformat.read(executed, as_version=4))
    target = Path(app.outdir, "_sources", f"{page}.ipynb")
    target.parent.mkdir(parents=True, exist_ok=True)
    nbformat.write(notebook, target)
    context["ipynb_source"] = f"{page}.ipynb"
    if project := on_github(REPOSITORY_URL):
        folder = Path(app.outdir).parent / BRANCH
        write_launchable(folder, project, target.stem, notebook)
        context["header_buttons"].append(launch_button(project, target.stem))


def drop_thebe(app: Any, page: str, _: str, context: dict[str, Any], __: Any) -> None:
    """Leave out the live-code scripts, which we do not use and which load twice."""
    context["script_files"][:] = [
        script
        for script in context["script_files"]
        if "thebe" not in f"{script.filename} {script.attributes}".lower()
    ]


def keep_kernels_off_tcp() -> None:
    """Talk to kernels through socket files. ipykernel warns of plain TCP."""
    create = NotebookClient.create_kernel_manager
    folder = TemporaryDirectory(dir="/tmp")  # TMPDIR may be too long for a socket

    def create_local(client: Any) -> Any:
        manager = create(client)
        manager.transport, manager.ip = "ipc", f"{folder.name}/{os.getpid()}"
        return manager

    NotebookClient.create_kernel_manager = create_local


def show_failure(execute_reply: dict[str, Any], **_: Any) -> None:
    """Print a cell's traceback. A parallel build passes on only the chapter's name."""
    error = execute_reply["content"]
    print(*error["traceback"], sep="\n", file=sys.stderr)
    if error["ename"] == "AssertionError":
        print(FAILED, error["evalue"], file=sys.stderr)


def run_chapters_in_parallel(app: Any) -> None:
    """Do what ``sphinx-build -j`` does, which Jupyter Book has no flag for."""
    NotebookClient.on_cell_error.default_value = show_failure
    app.parallel = min(cpu_count(), MOST_CHAPTERS_AT_ONCE)
    # Sphinx deals pages in batches of ten, which leaves a core idle at the end.
    sphinx.builders.make_chunks = lambda pages, _: [[page] for page in pages]
    for name in UNDECLARED_BUT_SAFE:
        app.extensions[name].parallel_read_safe = True


def shortest_first(app: Any, env: Any, pages: list[str]) -> None:
    """Sort the pages by length. Sphinx takes waiting work from the end of the list."""
    pages.sort(key=lambda page: os.path.getsize(env.doc2path(page)))


def setup(app: Any) -> dict[str, Any]:
    """Register the hooks."""
    if os.name == "posix":
        keep_kernels_off_tcp()
    if CHAPTER:
        app.connect("source-read", skip_other_chapters)
        app.connect("env-get-outdated", lambda *_: [f"book/{CHAPTER}"])
    else:
        app.connect("builder-inited", run_chapters_in_parallel)
        app.connect("env-before-read-docs", shortest_first)
    if REPOSITORY_URL:
        app.connect("config-inited", link_repository)
    register_plugin("pybtex.style.formatting", "author_year", BibliographyStyle)
    app.add_role("eval", RememberedEval(), override=True)
    app.connect("source-read", depend_on_package)
    app.connect("source-read", list_records)
    app.connect("doctree-resolved", link_equations)
    app.connect("doctree-resolved", link_names)
    app.connect("doctree-resolved", number_tables)
    app.connect("autodoc-process-docstring", set_dashes, priority=900)
    app.connect("autodoc-process-signature", name_functions)
    app.connect("object-description-transform", keep_straight_quotes)
    # The theme starts its list of buttons at 500, and adds the downloads at 501.
    app.connect("html-page-context", offer_notebook, priority=500.5)
    app.connect("html-page-context", drop_thebe, priority=900)
    return {"parallel_read_safe": True}
