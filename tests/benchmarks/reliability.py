"""How often FittedQ fails on CartPole. Five seeds cannot show a rare failure."""

import warnings

import control
from control_protocol import final_return, make
from recorder import Benchmark, flags

SEED = 223_606


def trial(agent, seed):
    world = make(control.POLE, "noise")
    learner, _ = control.train(world, agent, control.STEPS[control.POLE], seed)
    greedy = [row["return"] for row in learner.learning_curve_ if row["greedy"]]
    with warnings.catch_warnings(action="ignore"):  # of states far outside the log
        row = {"final": final_return(learner.act, world, seed), "best": max(greedy)}
    if learner.metric_ is not None:
        row["real_kept"] = int(learner.metric_.get_support()[:4].sum())
    return row


RELIABILITY = Benchmark("reliability")

if __name__ == "__main__":
    args = flags(__doc__, trials=20)
    grid = {"agent": ["Q metric", "no metric"]}
    options = {"trials": args.trials, "seed": SEED, "jobs": args.jobs}
    RELIABILITY.record(RELIABILITY.run(trial, grid, **options))
