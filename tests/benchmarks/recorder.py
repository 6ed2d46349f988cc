"""What every benchmark shares: saving as it runs, and how its rows reach the book.

A record carries a hash of the source that made it, and the rows of a quick sample
run. tests/test_records.py accepts it while either of the two is still the same.
"""

import argparse
import ast
import hashlib
import json
import math
import platform
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.metadata import version
from pathlib import Path

from joblib import cpu_count
from threadpoolctl import threadpool_limits

from metricrl.experiment import run_trials
from metricrl.experiment.records import to_csv, write_files

ROOT = Path(__file__).parents[2]
# The defaults were chosen on other seeds than this one.
REPORT_SEED = 2013
# Other hardware rounds differently, which sends the odd fit elsewhere.
SHARE_THAT_MUST_AGREE = 0.85


def flags(description, parts=(), trials=None):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--jobs", type=int, default=-1, help="worker processes")
    if parts:
        parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    if trials:
        parser.add_argument("--trials", type=int, default=trials, help="seeds to run")
    return parser.parse_args()


def hardware():
    info = Path("/proc/cpuinfo")
    model = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    name = model.group(1) if model else platform.processor() or platform.machine()
    return f"{cpu_count()} cores of {name}, {platform.system()}"


def outline(node):
    """Return a syntax tree as lists, without docstrings.

    Empty fields are left out, because each version of Python adds some.
    """
    if isinstance(node, list):
        return [outline(item) for item in node if not is_docstring(item)]
    if not isinstance(node, ast.AST):
        return node
    fields = sorted((k, v) for k, v in ast.iter_fields(node) if v not in (None, []))
    return [type(node).__name__, *((name, outline(value)) for name, value in fields)]


def is_docstring(node):
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def code_of(path):
    """Return a Python file, or the cells of a chapter that are tagged "sweep"."""
    text = path.read_text("utf-8")
    if path.suffix != ".md":
        return text
    sweep = r"^```\{code-cell\}[^\n]*\n:tags: \[[^\n]*\bsweep\b[^\n]*\n(.*?)^```$"
    cells = re.findall(sweep, text, re.S | re.M)
    if not cells:
        raise ValueError(f"{path} has no cell that starts with `:tags: [sweep]`.")
    return "".join(cells)


def source_hash(sources, root=ROOT):
    """Hash files and folders of code, but not their comments, docstrings or layout."""
    digest = hashlib.sha256()
    for source in (root / name for name in sorted(sources)):
        for path in sorted(source.rglob("*.py")) if source.is_dir() else [source]:
            digest.update(ascii(outline(ast.parse(code_of(path)))).encode())
    return digest.hexdigest()


def to_json(value, **options):
    return json.dumps(value, default=lambda scalar: scalar.item(), **options).encode()


def saved_call(folder, function, **setting):
    """Return ``function(**setting)``, from its file in `folder` if it has run."""
    label = re.sub(r"[^\w.=,-]", "_", ",".join(f"{k}={v}" for k, v in setting.items()))
    name = f"{label[:150]}.{hashlib.sha256(to_json(setting)).hexdigest()[:8]}.json"
    if not (folder / name).exists():
        write_files(folder, {name: to_json(function(**setting))})
    return json.loads((folder / name).read_bytes())


@dataclass
class Benchmark:
    """One record in book/records. A script defines it at its top level.

    Parameters
    ----------
    name : str
        Of the record's two files.
    script : str
        The script's ``__file__``. It counts among the sources.
    sources : list of str
        The files and folders that the rows depend on, from the repository's root.
        Name the whole package, since a list of its modules goes out of date.
    sample : callable, optional
        Takes a few seconds, runs the same code as the benchmark, and returns rows
        that a seed fixes (so no timings). Without it, any change to the sources
        makes the record stale.
    packages : list of str
        Whose versions to note, besides NumPy, SciPy, scikit-learn and Gymnasium.
    tolerance : float
        The relative or absolute difference within which sampled numbers agree.
    """

    name: str
    script: str
    sources: Sequence[str]
    sample: Callable[[], list[dict]] | None = None
    packages: Sequence[str] = ()
    tolerance: float = 0.01
    root: Path = ROOT

    def run(self, trial, grids, *, trials, seed=REPORT_SEED, jobs=-1):
        """Return the rows of `run_trials` for a grid, or for a list of grids.

        Every setting finishes one seed before any starts the next, so a run that
        was stopped can be recorded as it stands, by asking for fewer trials.
        """
        grids = [grids] if isinstance(grids, Mapping) else grids
        run = partial(run_trials, self.saving(trial), seed=seed, jobs=jobs)
        for count in range(1, trials + 1):
            rows = [row for grid in grids for row in run(grid, trials=count)]
            print(f"{self.name}: {count} of {trials} seeds done", flush=True)
        return rows

    def saving(self, function):
        """Wrap `function`, so that it runs once for each set of keyword arguments."""
        return partial(saved_call, self._folder, function)

    def record(self, rows, versions=None):
        """Write the rows, and how they were made, to book/records."""
        packages = ["numpy", "scipy", "scikit-learn", "gymnasium", *self.packages]
        about = {
            "command": f"python {self._script}",
            "hardware": hardware(),
            "versions": {"Python": platform.python_version()}
            | {package: version(package) for package in packages}
            | (versions or {}),
            **self._stamp,
        }
        rounded = [
            {k: float(f"{v:.5g}") if isinstance(v, float) else v for k, v in r.items()}
            for r in rows
        ]
        files = {
            f"{self.name}.csv": to_csv(rounded),
            f"{self.name}.json": to_json(about, indent=2) + b"\n",
        }
        write_files(self.root / "book" / "records", files)
        print(f"Recorded {len(rows)} rows as {self.name}.csv")

    def still_gives(self, stamp):
        """Say whether today's source has the hash, or else the sample, of `stamp`."""
        if stamp["hash"] == source_hash(self._sources, self.root):
            return True
        live, stored = self._stamp["sample"], stamp["sample"]
        if not stored or len(live) != len(stored):
            return False
        agreeing = sum(map(self._agree, live, stored))
        return agreeing >= SHARE_THAT_MUST_AGREE * len(stored)

    def _agree(self, row, other):
        def near(a, b):
            if isinstance(a, float) and isinstance(b, float):
                within = {"rel_tol": self.tolerance, "abs_tol": self.tolerance}
                return math.isclose(a, b, **within) or math.isnan(a) and math.isnan(b)
            return a == b

        return row.keys() == other.keys() and all(near(row[k], other[k]) for k in row)

    @property
    def _script(self):
        return Path(self.script).resolve().relative_to(self.root.resolve()).as_posix()

    @property
    def _sources(self):
        return [self._script, *self.sources]

    @cached_property
    def _stamp(self):
        """Taken before the first trial, since files may be edited during a long run."""
        stamp = {"sources": self._sources}
        stamp["hash"] = source_hash(self._sources, self.root)
        with threadpool_limits(1):
            rows = self.sample() if self.sample else []
        return stamp | {"sample": json.loads(to_json(rows))}

    @cached_property
    def _folder(self):
        """Where finished trials wait. They are held to the same rule as a record."""
        folder = self.root / ".trials" / self.name
        folder.mkdir(parents=True, exist_ok=True)
        path, stamp = folder / "stamp", self._stamp
        if not path.exists():
            write_files(folder, {path.name: to_json(stamp)})
        elif self.still_gives(json.loads(path.read_bytes())):
            print(f"Resuming from {folder}. Delete a trial's file to run it again.")
        else:
            raise SystemExit(f"Other code made the trials in {folder}. Delete it.")
        return folder
