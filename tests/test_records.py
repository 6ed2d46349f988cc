"""The records are those of today's source, and a long benchmark can be resumed."""

import importlib
import json
import sys
from pathlib import Path

import pytest

from metricrl.experiment import run_trials

sys.path.append(str(Path(__file__).parent / "benchmarks"))
from recorder import ROOT, Benchmark, source_hash  # noqa: E402

RECORDS = sorted((ROOT / "book" / "records").glob("*.csv"))


@pytest.mark.parametrize("path", RECORDS, ids=lambda path: path.stem)
def test_record_is_that_of_todays_source(path):
    about = json.loads(path.with_suffix(".json").read_text())
    sources = about["sources"]
    present = all((ROOT / source).exists() for source in sources)
    if present and "metricrl" in sources and source_hash(sources) == about["hash"]:
        return  # without importing the script, which may need PyTorch
    stale = f"The source of {path.name} has changed. Run `{about['command']}`."
    assert about["sample"], stale
    defined = vars(importlib.import_module(Path(sources[0]).stem)).values()
    benchmarks = {item.name: item for item in defined if isinstance(item, Benchmark)}
    assert benchmarks[path.stem].still_gives(about), stale


@pytest.fixture
def toy(tmp_path):
    """Make a Benchmark in a repository of its own, whose one source holds `code`."""
    (tmp_path / "book" / "records").mkdir(parents=True)
    script = tmp_path / "toy.py"

    def make(code="x = 1", sampled=None):
        script.write_text(code)
        sample = None if sampled is None else lambda: [{"score": sampled}]
        return Benchmark("toy", script, [], sample, root=tmp_path)

    return make


def test_a_stopped_run_resumes_with_the_seeds_of_run_trials(toy):
    calls, grid = [], {"size": [1, 2]}

    def trial(size, seed):
        calls.append((size, seed))
        if len(calls) == 4:
            raise KeyboardInterrupt
        return {"score": size * seed}

    with pytest.raises(KeyboardInterrupt):
        toy().run(trial, grid, trials=3, seed=5, jobs=1)
    assert [size for size, _ in calls] == [1, 2, 1, 2]  # seed by seed
    rows = toy().run(trial, grid, trials=3, seed=5, jobs=1)
    assert len(calls) == 7  # only the interrupted trial ran twice
    assert rows == run_trials(trial, grid, trials=3, seed=5, jobs=1)


def test_trials_of_other_code_are_neither_used_nor_lost(toy, tmp_path):
    toy().saving(dict)(size=1)
    with pytest.raises(SystemExit, match="Other code"):
        toy("x = 2").saving(dict)
    assert len(list(tmp_path.glob(".trials/toy/size=1*"))) == 1


@pytest.mark.parametrize(
    ("code", "sampled", "current"),
    [
        ('"""New words."""\nx = (1)  # and a comment', 0.1, True),
        ("x = 2", 0.501, True),
        ("x = 2", 0.6, False),
        ("x = 2", float("nan"), False),
        ("x = 2", None, False),
    ],
)
def test_a_record_needs_its_hash_or_its_sample(toy, tmp_path, code, sampled, current):
    toy("x = 1", 0.5).record([{"score": 0.5}])
    about = json.loads((tmp_path / "book/records/toy.json").read_text())
    assert toy(code, sampled).still_gives(about) == current


def test_only_the_sweep_of_a_chapter_is_hashed(tmp_path):
    def hashed(prose, sweep, other):
        cell = "```{{code-cell}} ipython3\n:tags: [{}]\n\n{}\n```\n".format
        text = prose + cell("hide-input", other) + cell("hide-cell, sweep", sweep)
        (tmp_path / "page.md").write_text(text)
        return source_hash(["page.md"], tmp_path)

    assert hashed("A.\n", "x = 0", "y = 1") == hashed("B.\n", "x = 0", "y = 2")
    assert hashed("A.\n", "x = 0", "y = 1") != hashed("A.\n", "x = 1", "y = 1")
