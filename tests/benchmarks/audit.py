"""Record the paper's claims, and the baselines that it omits.

The cells of each chapter that are tagged "sweep" define ``trial``, ``SEED``,
``SWEEP`` and ``SAMPLE``, so there is one copy of the code.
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
    return [row for grid in cells["SAMPLE"] for row in run(grid)]


CLAIMS, BASELINES = (
    Benchmark(name, __file__, [f"book/{name}.md", "metricrl"], partial(sample, name))
    for name in ("claims", "baselines")
)

if __name__ == "__main__":
    benchmarks = {"claims": CLAIMS, "baselines": BASELINES}
    args = flags(__doc__, list(benchmarks))
    for name in args.only:
        cells, rows = cells_of(name), []
        for grids, trials in cells["SWEEP"]:
            rows += benchmarks[name].run(
                cells["trial"], grids, trials=trials, seed=cells["SEED"], jobs=args.jobs
            )
        benchmarks[name].record(rows)
