"""A record names the commit that made it, and a long benchmark can be resumed."""

import json
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from metricrl.experiment import records, run_trials

sys.path.append(str(Path(__file__).parent / "benchmarks"))
from objectives import trial as objectives_trial  # noqa: E402
from recorder import Benchmark, cells_of  # noqa: E402
from sweeps import CHAPTERS  # noqa: E402


@pytest.mark.parametrize("name", sorted(p.stem for p in records.RECORDS.glob("*.csv")))
def test_a_record_names_its_commit_command_and_versions(name):
    assert re.search(
        r"commit \w{7,} by “python .*numpy \d", records.read_record(name)[1]
    )


def test_a_missing_record_says_why(tmp_path, monkeypatch):
    with pytest.raises(FileNotFoundError, match="records there are: .*figure2"):
        records.read_record("figure3")
    monkeypatch.setattr(records, "RECORDS", tmp_path / "none")  # as from a wheel
    monkeypatch.setitem(sys.modules, "pandas", None)  # which does not bring pandas
    with pytest.raises(FileNotFoundError, match="not the wheel"):
        records.read_record("figure2")


@pytest.mark.parametrize("chapter", CHAPTERS)
def test_the_sweep_of_a_chapter_still_runs(chapter):
    cells = cells_of(chapter)
    grids = cells["SWEEP"][0][0]
    grid = grids if isinstance(grids, dict) else grids[0]
    first = {key: list(values)[:1] for key, values in grid.items()}
    row = run_trials(cells["trial"], first, trials=1, jobs=1)[0]
    assert set(row) <= set(records.read_record(chapter)[0])
    assert np.isfinite([v for v in row.values() if isinstance(v, float)]).all()


def test_the_trial_of_objectives_still_runs():
    grid = {"task": ["xor"], "method": ["Eq. 2", "real"]}
    published, real = run_trials(objectives_trial, grid, trials=1, jobs=1)
    assert set(published) == set(records.read_record("objectives")[0])
    assert np.isfinite(published["score"]) and real["score"] > 0.9


def commit(root, code):
    """Commit `code` as the one source of a repository, and return the commit."""
    (root / "toy.py").write_text(code)
    git = ["git", "-C", root, "-c", "user.name=A", "-c", "user.email=a@example.org"]
    for command in ("init -q", "add .", "commit -q --no-gpg-sign -m toy"):
        subprocess.run([*git, *command.split()], check=True)
    return subprocess.check_output([*git, "rev-parse", "HEAD"], text=True)


@pytest.fixture
def toy(tmp_path):
    """Make a Benchmark in a repository of its own."""
    (tmp_path / "book" / "records").mkdir(parents=True)
    (tmp_path / ".gitignore").write_text(".trials/")
    commit(tmp_path, "x = 1")
    return partial(Benchmark, "toy", root=tmp_path)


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


def test_trials_of_another_commit_are_neither_used_nor_lost(toy, tmp_path):
    assert toy().saving(lambda size: "old")(size=1) == "old"
    commit(tmp_path, "x = 2")
    assert toy().saving(lambda size: "new")(size=1) == "new"
    assert len(list(tmp_path.glob(".trials/toy/*/size=1*"))) == 2


@pytest.mark.parametrize("changed", ["toy.py", "untracked.py"])
def test_a_record_is_of_a_clean_commit(toy, tmp_path, changed):
    head = commit(tmp_path, "x = 2")
    for score in (0.4, 0.5):  # an uncommitted record does not stop the next
        toy().record([{"score": score}])
    about = json.loads((tmp_path / "book/records/toy.json").read_text())
    assert about["commit"][:7] == head[:7]
    (tmp_path / changed).write_text("x = 3")
    with pytest.raises(SystemExit, match=changed):
        toy().saving(dict)
