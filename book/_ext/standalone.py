"""Turn an executed chapter into a notebook that needs nothing else from the book."""

import base64
import os
import posixpath
import re
from pathlib import Path
from textwrap import dedent
from typing import Any

import nbformat
from claims import REPORTING, as_calls
from nbformat.v4 import new_code_cell, new_markdown_cell
from pybtex.richtext import Text
from sphinx.directives.code import LiteralIncludeReader

#: Where the book and its repository are published, if they are. The Pages workflow
#: sets both.
BOOK_URL = os.environ.get("METRICRL_BOOK_URL")
REPOSITORY_URL = os.environ.get("METRICRL_REPOSITORY_URL")
#: The package's extras, each with a pattern for the code that needs it.
EXTRAS = {
    "notebook": "",
    "dask": r"\bdask\b|import .*\bdistributed\b|from distributed\b",
    "tables": r"\bskrub\b|\bfrom_log\(",
    "data": r"\bcausaldata\b",
    "images": r"\bphotographs\(",
    "games": r"\bale_py\b|\bmin(atar|igrid)\b|\bpygame\b|LunarLander-v|ALE/",
}

SETUP = """\
*This is a chapter of the metricrl book. To run it, install the package from a clone \
of {repository} with `pip install ".[{extras}]"`. It then runs in any folder.*

"""

ADVICE = """\
*Change whatever you like. The numbers in the text are from the book's own run, and \
the cells print yours. Each `claim` checks a sentence of the text. If your change \
makes one false, it says so, and the run goes on.*"""

RECORDS = """\
# The rows of the long benchmarks that this chapter reads.
import pathlib
import tempfile

import metricrl.experiment.records

folder = metricrl.experiment.records.RECORDS = pathlib.Path(tempfile.mkdtemp())
"""


class PlainMarkdown:
    """Rewrite one chapter's MyST as the Markdown that Jupyter can show."""

    def __init__(self, app: Any, page: str) -> None:
        self.app, self.env, self.page = app, app.env, page
        self.works = self.env.get_domain("cite").bibdata.data.entries
        self.cited: set[str] = set()

    def __call__(self, text: str) -> str:
        """Return `text` without roles, directives, labels or relative links."""
        values = self.env.metadata[self.page].get("evaluated", {})
        rules = {
            r"\{eval\}`(.*?)`": lambda expression: values[expression],
            r"\{cite(?::(\w+))?\}`(.*?)`": self.citation,
            r"\{eq\}`(.*?)`": self.equation,
            r"\{[\w:]+\}`(?:~[\w.]*\.)?([^`]*?)(?: <[^`]*>)?`": "`{}`".format,
            r"\s*\$\$ \((\S+)\)": lambda label: f" \\tag{{{self.number(label)}}}\n$$",
            r"\[([^][]*)\]\(([\w-]*)(?:\.md)?(#[\w-]+)?\)": self.link,
            r"^\([\w-]+\)=\n": str,
            r"^(:::+|```)\{(\w+)\} *([^\n]*)\n((?::[\w-]+:[^\n]*\n)*)(.*?)^\1$": (
                self.directive
            ),
        }
        for pattern, rule in rules.items():
            rewrite = lambda match, rule=rule: rule(*match.groups(""))  # noqa: E731
            text = re.sub(pattern, rewrite, text, flags=re.S | re.M)
        return text

    def citation(self, style: str, keys: str) -> str:
        """Write "Li et al. (2006)", or "(Li et al., 2006)"."""
        cited = []
        for key in map(str.strip, keys.split(",")):
            self.cited.add(key)
            who, year = byline(self.works[key]), self.works[key].fields["year"]
            cited.append(f"{who} ({year})" if style == "t" else f"{who}, {year}")
        return ", ".join(cited) if style == "t" else f"({'; '.join(cited)})"

    def references(self) -> str:
        """List the works that have been cited."""
        lines = []
        for key in sorted(self.cited):
            fields = self.works[key].fields
            venue = ("journal", "booktitle", "publisher", "howpublished", "year")
            where = ", ".join(plain(fields[name]) for name in venue if name in fields)
            who = ", ".join(surnames(self.works[key])).replace(
                ", others", " and others"
            )
            lines.append(f"- {who}. *{plain(fields['title'])}*. {where}.")
        return "## References\n\n" + "\n".join(lines)

    def number(self, label: str) -> str:
        """Return the number that an equation has in the book."""
        page, _ = self.env.get_domain("math").equations[label]
        numbers = self.env.toc_fignumbers[page]["displaymath"]
        return ".".join(map(str, numbers[f"equation-{label}"]))

    def equation(self, label: str) -> str:
        """Refer to an equation, with its chapter if that is another."""
        page, _ = self.env.get_domain("math").equations[label]
        text = f"({self.number(label)})"
        if page == self.page:
            return text
        return self.link(text, posixpath.basename(page), f"#equation-{label}")

    def link(self, text: str, name: str, anchor: str) -> str:
        """Link to the published book if it has an address, or else name the chapter."""
        page = f"book/{name}"
        if page not in self.env.titles:  # a heading of this chapter, or a label
            return text
        if BOOK_URL:
            anchor = anchor.replace("_", "-")  # as docutils writes it
            return f"[{text}]({posixpath.join(BOOK_URL, page)}.html{anchor})"
        title = self.env.titles[page].astext()
        return f"{text} (in “{title}”)" if text else f"“{title}”"

    def directive(self, _: str, name: str, title: str, head: str, body: str) -> str:
        """Include a listing or a drawing; fold a dropdown; quote any other box."""
        options = dict(re.findall(r":([\w-]+): *(.*)", head))
        if options.get("class") == "dropdown":
            return f"<details><summary>{title}</summary>\n\n{self(body)}\n</details>"
        if name == "figure":
            svg = Path(self.env.relfn2path(title, self.page)[1]).read_bytes()
            source = f"data:image/svg+xml;base64,{base64.b64encode(svg).decode()}"
            image = f'<img src="{source}" alt="{options["alt"]}">'
            return f"{image}\n\n**Figure.** {body.strip()}"
        if name != "literalinclude":
            body = self(body)  # a box may hold a listing
            lines = [f"**{title or name.capitalize()}**", "", *body.splitlines()]
            return "\n".join(f"> {line}".rstrip() for line in lines)
        options.pop("dedent", None)
        path = Path(self.env.relfn2path(title, self.page)[1])
        code, _ = LiteralIncludeReader(path, options, self.app.config).read()
        return f"```python\n{dedent(code)}```"


def plain(latex: str) -> str:
    """Return a field of the bibliography as text."""
    return Text.from_latex(latex).render_as("text")


def surnames(work: Any) -> list[str]:
    """Return the surnames of a work's authors."""
    return [plain(" ".join(person.last_names)) for person in work.persons["author"]]


def byline(work: Any) -> str:
    """Return "Peng and Williams", or "Li et al."."""
    names = surnames(work)
    few = len(names) < 3 and "others" not in names
    return " and ".join(names) if few else f"{names[0]} et al."


def embedded_records(code: str, folder: Path) -> list[Any]:
    """Return a folded cell that holds the records which `code` names, if any."""
    named = re.findall(r'"(\w+)"', code) if "read_record" in code else []
    paths = [path for path in sorted(folder.iterdir()) if path.stem in named]
    lines = [
        f"_ = (folder / {path.name!r}).write_bytes({path.read_bytes()!r})"
        for path in paths
    ]
    folded = {"jupyter": {"source_hidden": True}}
    return [new_code_cell(RECORDS + "\n".join(lines), metadata=folded)] if paths else []


def still(output: Any) -> Any:
    """Reduce a slider to its first picture: an untrusted notebook runs no script."""
    html = output.get("data", {}).get("text/html", "")
    if 'class="slider"' not in html:
        return output
    shown = re.search(r"<img [^>]*\">", html)
    assert shown, "A slider shows one of its pictures."
    words = "<p><em>Run this cell to get the slider.</em></p>"
    return nbformat.from_dict(output | {"data": {"text/html": shown[0] + words}})


def code_of(notebook: Any) -> str:
    """Return the code of a notebook, without the folded cell of records."""
    code = [cell.source for cell in notebook.cells if cell.cell_type == "code"]
    return "\n".join(source for source in code if not source.startswith(RECORDS))


def extras_of(notebook: Any) -> list[str]:
    """Name the package's extras that a notebook needs."""
    code = code_of(notebook)
    return [name for name, pattern in EXTRAS.items() if re.search(pattern, code)]


def standalone(app: Any, page: str, chapter: Any) -> Any:
    """Return the notebook to download for an executed chapter."""
    markdown, cells = PlainMarkdown(app, page), []
    for cell in chapter.cells:
        if cell.cell_type == "markdown":
            cells.append(new_markdown_cell(markdown(cell.source)))
            continue
        options = cell.metadata.get("mystnb", {})
        solution = "solution" in options.get("code_prompt_show", "")
        if solution:
            cells.append(new_markdown_cell("*The folded cell checks the solution.*"))
        folded = {"source_hidden": solution, "outputs_hidden": solution}
        cells.append(new_code_cell(as_calls(cell.source), metadata={"jupyter": folded}))
        outputs = list(map(still, cell.outputs))
        cells[-1].update(outputs=outputs, execution_count=cell.execution_count)
        if caption := options.get("figure", {}).get("caption"):
            cells.append(new_markdown_cell(f"**Figure.** {markdown(caption)}"))
    if markdown.cited:
        cells.append(new_markdown_cell(markdown.references()))
    extras = ",".join(extras_of(chapter))
    home = f"[its repository]({REPOSITORY_URL})" if REPOSITORY_URL else "its repository"
    setup = new_markdown_cell(SETUP.format(extras=extras, repository=home) + ADVICE)
    records = embedded_records(code_of(chapter), Path(app.srcdir, "book", "records"))
    metadata = {key: chapter.metadata[key] for key in ("kernelspec", "language_info")}
    cells = [setup, *records, new_code_cell(REPORTING), *cells]
    return nbformat.v4.new_notebook(cells=cells, metadata=metadata)
