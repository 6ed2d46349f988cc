"""Record, at full size, the sweeps that chapters define.

A chapter's cells tagged "sweep" define ``trial``, ``SWEEP`` and ``SWEEP_SEED``, so
there is one copy of the code.
"""

from recorder import Benchmark, cells_of, flags

CHAPTERS = ["claims", "baselines", "slope", "choices", "rivals"]

if __name__ == "__main__":
    args = flags(__doc__, CHAPTERS)
    for name in args.only:
        benchmark, cells, rows = Benchmark(name), cells_of(name), []
        for grids, trials in cells["SWEEP"]:
            options = {"trials": trials, "seed": cells["SWEEP_SEED"], "jobs": args.jobs}
            rows += benchmark.run(cells["trial"], grids, **options)
        benchmark.record(rows)
