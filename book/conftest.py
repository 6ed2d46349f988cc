"""Hand the MyST chapters to nbval, so that pytest runs them and no notebook is kept."""

import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from queue import Empty
from time import monotonic
from typing import Any
from unittest import mock

import jupytext
from nbval.plugin import IPyNbFile

sys.path.append(str(Path(__file__).with_name("_ext")))
from claims import RAISING, as_calls  # noqa: E402


def await_success(kernel: Any, request: str, timeout: float) -> None:
    """Wait for a cell while its kernel lives, and raise unless it succeeded in time.

    nbval alone passes a cell with an unknown magic, and waits on for a dead kernel.
    """
    deadline = monotonic() + timeout
    while kernel.is_alive():
        if monotonic() > deadline:
            raise Empty  # which nbval reports as a timeout
        with suppress(Empty):
            message = kernel.get_message("shell", timeout=1)
            if message["parent_header"].get("msg_id") != request:
                continue
            reply = message["content"]
            if reply["status"] == "ok":
                return
            error = f"{reply.get('ename')}: {reply.get('evalue')}"
            raise RuntimeError("\n".join([error, *reply.get("traceback", [])]))
    raise RuntimeError("The kernel died.")


class Chapter(IPyNbFile):
    """A chapter passes if its cells run, with their asserts."""

    def collect(self) -> list[Any]:
        """Give nbval the chapter in place of the notebook that it would read."""
        self.compare_outputs = False  # chapters store none
        chapter = jupytext.read(self.path)
        code = [cell for cell in chapter.cells if cell.cell_type == "code"]
        for cell in code:
            with suppress(SyntaxError):  # which the kernel will report, in its cell
                cell.source = as_calls(cell.source)
        code[0].source = f"{RAISING}\n{code[0].source}"
        with mock.patch("nbformat.read", return_value=chapter):
            cells = list(super().collect())
        for cell in cells:
            cell.output_timeout = 600  # nbval's 5 seconds are short on a busy machine
        return cells

    def setup(self) -> None:
        """Start the kernel, and watch its replies."""
        super().setup()
        self.kernel.await_reply = partial(await_success, self.kernel)


def pytest_collect_file(file_path: Path, parent: Any) -> Chapter | None:
    """Collect every Markdown file that has code cells."""
    if file_path.suffix == ".md" and "{code-cell}" in file_path.read_text("utf-8"):
        return Chapter.from_parent(parent, path=file_path)
    return None
