"""Record, at full size, the sweeps that chapters define.

A chapter's cells tagged "sweep" define ``trial``, ``SEED``, ``SWEEP`` and ``SAMPLE``,
so there is one copy of the code.
"""

from functools import partial

from recorder import ROOT, Benchmark, code_of, flags

from metricrl.experiment import run_trials


def cells_of(chapter):
    cells = {"__name__": "__main__"}  # so that workers get its functions by value
    exec(code_of(ROOT / "book" / f"{chapter}.md"), cells)
    return cells


def sample(chapter):
    cells = cells_of(chapter)
    run = partial(run_trials, cells["trial"], trials=1, seed=cells["SEED"], jobs=1)
    rows = (row for grid in cells["SAMPLE"] for row in run(grid))
    return [{k: v for k, v in row.items() if k != "seconds"} for row in rows]


CHOICES, OBJECTIVES = (
    Benchmark(
        name,
        __file__,
        [f"book/{name}.md", "metricrl"],
        partial(sample, name),
        tolerance=0.03,
    )
    for name in ("choices", "objectives")
)

if __name__ == "__main__":
    benchmarks = {"choices": CHOICES, "objectives": OBJECTIVES}
    args = flags(__doc__, list(benchmarks))
    for name in args.only:
        cells, rows = cells_of(name), []
        for grids, trials in cells["SWEEP"]:
            rows += benchmarks[name].run(
                cells["trial"], grids, trials=trials, seed=cells["SEED"], jobs=args.jobs
            )
        benchmarks[name].record(rows)
