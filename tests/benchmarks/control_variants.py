"""FittedQ with other metrics, and on two more clean tasks, on control.py's seeds."""

from control import ACROBOT, CAR, CLEAN, NOISE, POLE, SEED, trial
from recorder import Benchmark, flags

VARIANTS = Benchmark("control_variants")

if __name__ == "__main__":
    args = flags(__doc__, trials=5)
    grids = [
        {"env": [POLE], **NOISE, "agent": ["Eq. 2", "tree importance"]},
        {"env": [ACROBOT, CAR], **CLEAN},
    ]
    options = {"trials": args.trials, "seed": SEED, "jobs": args.jobs}
    VARIANTS.record(VARIANTS.run(trial, grids, **options))
