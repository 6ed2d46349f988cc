"""Record, at full size, the sweeps that chapters define.

A chapter's cells tagged "sweep" define ``trial``, ``SEED`` and ``SWEEP``, so there is
one copy of the code.
"""

from recorder import Benchmark, cells_of, flags

CHAPTERS = ["claims", "baselines", "choices", "rivals"]

if __name__ == "__main__":
    args = flags(__doc__, CHAPTERS)
    for name in args.only:
        benchmark, cells, rows = Benchmark(name), cells_of(name), []
        for grids, trials in cells["SWEEP"]:
            rows += benchmark.run(
                cells["trial"], grids, trials=trials, seed=cells["SEED"], jobs=args.jobs
            )
        benchmark.record(rows)
