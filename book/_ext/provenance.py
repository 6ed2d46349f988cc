"""Write the page of methods from the notes that are kept with each record."""

import json
from pathlib import Path
from typing import Any

PAGE = "book/methods"


def describe(path: Path, pages: dict[str, str]) -> str:
    """Return a section on one record: how it was made, and which pages link to it."""
    about = json.loads(path.read_text("utf-8"))
    link = f"(methods.md#{path.stem})"
    users = [f"[]({name})" for name, text in pages.items() if link in text]
    versions = ", ".join(f"{key} {value}" for key, value in about["versions"].items())
    facts = {
        "Used in": "; ".join(users),
        "Command": f"`{about['command']}`",
        "Commit": f"`{about['commit']}`",
        "Run on": f"{about['hardware']}; {versions}",
    }
    lines = [f"- **{label}:** {fact}" for label, fact in facts.items() if fact]
    return f"\n### {path.stem}\n\n" + "\n".join(lines) + "\n"


def list_records(app: Any, docname: str, source: list[str]) -> None:
    """End the page of methods with a section for each record."""
    if docname != PAGE:
        return
    book = Path(app.srcdir, "book")
    pages, records = sorted(book.glob("*.md")), sorted(book.glob("records/*.json"))
    for path in (*pages, *records):
        app.env.note_dependency(str(path))
    texts = {path.name: path.read_text("utf-8") for path in pages}
    source[0] += "".join(describe(path, texts) for path in records)
