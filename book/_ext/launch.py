"""Launch a chapter on Colab or Binder.

Both open notebooks from a repository, and ours holds only Markdown. So the build writes
notebooks to _build/launch, which the Pages workflow pushes to a branch of that name.
"""

import re
from pathlib import Path
from typing import Any

import nbformat
from nbformat.v4 import new_code_cell, new_markdown_cell
from standalone import ADVICE, extras_of

BRANCH = "launch"
PYTHON = "python-3.11"  # Binder's own choice may be older than the package needs
SETUP = """\
*This is a chapter of the metricrl book. The first cell installs the package from \
[its repository]({repository}).*

"""


def on_github(repository: str | None) -> str | None:
    """Return "owner/name", or None for an address that Colab cannot open."""
    address = r"https://github\.com/([\w.-]+/[\w.-]+?)(?:\.git)?/?"
    match = re.fullmatch(address, repository or "")
    return match[1] if match else None


def launch_button(project: str, name: str) -> dict[str, Any]:
    """Return the theme's menu for a chapter of the GitHub `project`, "owner/name"."""
    file = f"{name}.ipynb"
    colab = f"https://colab.research.google.com/github/{project}/blob/{BRANCH}/{file}"
    binder = f"https://mybinder.org/v2/gh/{project}/{BRANCH}?urlpath=lab/tree/{file}"
    links = ("Colab", "logo_colab.png", colab), ("Binder", "logo_binder.svg", binder)
    return {
        "type": "group",
        "tooltip": "Run this page",
        "icon": "fas fa-rocket",
        "label": "launch-buttons",
        "buttons": [
            {
                "type": "link",
                "text": text,
                "tooltip": f"Run on {text}",
                "icon": f"_static/images/{logo}",
                "url": url,
            }
            for text, logo, url in links
        ],
    }


def write_launchable(folder: Path, project: str, name: str, download: Any) -> None:
    """Write a chapter's `download` with a cell to install by, and Binder's files."""
    repository = f"https://github.com/{project}"
    # Both services bring their own Jupyter, which the extra "notebook" would replace.
    extras = [extra for extra in extras_of(download) if extra != "notebook"]
    package = f"metricrl[{','.join(extras)}]" if extras else "metricrl"
    cells = [
        new_markdown_cell(SETUP.format(repository=repository) + ADVICE),
        new_code_cell(f'%pip install -q pandas "{package} @ git+{repository}"'),
        *download.cells[1:],
    ]
    folder.mkdir(exist_ok=True)
    notebook = nbformat.v4.new_notebook(cells=cells, metadata=download.metadata)
    nbformat.write(notebook, folder / f"{name}.ipynb")
    (folder / "runtime.txt").write_text(f"{PYTHON}\n")
    (folder / "requirements.txt").write_text(f"pandas\nmetricrl @ git+{repository}\n")
