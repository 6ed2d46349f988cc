"""The README, the docstrings and the map of modules say what is true."""

import ast
import doctest
import importlib
import re
from pathlib import Path

import jupytext
import pytest

from metricrl.experiment.records import read_record

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text("utf-8")
EXAMPLES = re.findall(r"```python\n(.*?)```", README, re.S)
CHAPTERS = sorted(
    page for page in ROOT.glob("book/*.md") if "{code-cell}" in page.read_text("utf-8")
)


@pytest.mark.parametrize("code", EXAMPLES, ids=["paper", "Focus", "from_log"])
def test_a_readme_example_prints_what_it_says(code, capsys):
    exec(code, {})
    said = re.findall(r"print.*  # (.*)", code)
    assert said and capsys.readouterr().out.splitlines() == said


def test_the_readme_repeats_the_recorded_figures():
    game, public, control = (
        read_record(name)[0] for name in ("figure2", "public", "agent")
    )
    game = game.query("method == 'metric_learning' and width == 100").success_rate
    room = read_record("control_variants")[0].query("agent == 'Q metric'").final
    grid = control[control.env.str.startswith("MiniGrid")].groupby("agent").final.mean()
    pole = control[control.env == "CartPole-v1"].groupby("agent").final.mean()
    ball = read_record("stadium")[0].query("task == 'ball'")
    tables = public.query("shuffled == 100 and table != 'mnist'")
    figures = [
        f"{game.mean():.0%}",
        *(f"{mean:.2f}" for mean in (room.mean(), grid["no metric"])),
        *(f"{pole[agent]:.0f}" for agent in ("Q metric", "no metric")),
        *(f"{ball[column].mean():.0%}" for column in ("metric", "landmarks")),
        *(f"{tables[f'kernel, {m}'].mean():.0%}" for m in ("QMetric", "no metric")),
    ]
    assert re.findall(r"\*\*(-?[\d.]+%?)\*\*", README) == figures


def test_the_readme_links_to_every_part_and_page():
    contents = (ROOT / "_toc.yml").read_text("utf-8")
    for part in re.findall(r'caption: "?([^"\n]*)', contents):
        assert f"| {part} |" in README
    pages = set(re.findall(r"file: (\S+)", contents)) - {"book/bibliography"}
    assert set(re.findall(r"\((book/[\w-]+)\.md", README)) == pages


@pytest.mark.parametrize("name", ["kernel", "entropy", "metric.qmetric"])
def test_docstring_examples(name):
    result = doctest.testmod(importlib.import_module(f"metricrl.{name}"))
    assert result.attempted and not result.failed


def test_imports_point_down_the_map_of_modules():
    order = re.findall(r"── (\w+)", (ROOT / "book/modules.md").read_text("utf-8"))
    found = set()
    for path in (ROOT / "metricrl").rglob("*.py"):
        parts = path.relative_to(ROOT / "metricrl").with_suffix("").parts
        if parts[0] in ("__init__", "old_pickles"):
            continue
        found.add(parts[0])
        for node in ast.walk(ast.parse(path.read_text("utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.level == len(parts):
                names = [node.module] if node.module else [a.name for a in node.names]
                below = order[order.index(parts[0]) + 1 :]
                assert all(name.split(".")[0] in below for name in names), path
    assert found == set(order)


@pytest.mark.parametrize("page", CHAPTERS, ids=lambda p: p.stem)
def test_a_chapter_imports_only_what_the_api_page_lists(page):
    listed = re.findall(r"metricrl[\w.]*\w", (ROOT / "book/api.md").read_text("utf-8"))
    for cell in jupytext.read(page).cells:
        for node in (
            ast.walk(ast.parse(cell.source)) if cell.cell_type == "code" else ()
        ):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("metricrl"):
                assert {f"{node.module}.{a.name}" for a in node.names} <= set(listed)
