"""Record the paper's Figure 2: the rows of `python -m metricrl figure2 --seed SEED`."""

from functools import partial

from recorder import Benchmark, flags

from metricrl.figure2 import METHODS, WIDTHS, game_trial

SEED = 510_202
BENCHMARK = Benchmark("figure2")

if __name__ == "__main__":
    args = flags(__doc__, trials=20)
    trial, grid = partial(game_trial, METHODS), {"width": WIDTHS, "method": METHODS}
    rows = BENCHMARK.run(trial, [grid], trials=args.trials, seed=SEED, jobs=args.jobs)
    BENCHMARK.record(rows)
