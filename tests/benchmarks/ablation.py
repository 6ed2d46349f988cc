"""From a plain agent to FittedQ: what each use of its standard deviation adds.

The tasks are clean and the agent has no metric, so that nothing else is at stake.
"""

import warnings
from functools import partial
from unittest import mock

from control_protocol import final_return, make, train
from recorder import Benchmark, flags

from metricrl.control import plan
from metricrl.control import round as rounds
from metricrl.control.bellman import q_targets

SEED = 733_019
STEPS = {"CartPole-v1": 3000, "MountainCar-v0": 6000, "CliffWalking-v1": 4000}
#: Each stage switches on one more use, in this order.
USES = ["none", "lower bound", "optimism", "constant trace", "cutting it", "advantage"]


def trial(env, up_to, seed):
    on = USES[: USES.index(up_to) + 1]
    options = {} if "constant trace" in on else {"trace": 0.0}
    options |= {} if "cutting it" in on else {"fade": 1e12}
    options |= {} if "advantage" in on else {"advantage": 0.0}
    # Not quite 0, since the sign of its bonus tells the agent which Q explores.
    optimism = plan.OPTIMISM if "optimism" in on else 1e-12
    changes = {
        "PESSIMISM": plan.PESSIMISM if "lower bound" in on else 0.0,
        "OPTIMISM": optimism,
        "q_targets": partial(q_targets, **options),
    }
    world = make(env, "none")
    with (
        mock.patch.multiple(plan, **changes),
        mock.patch.object(rounds, "OPTIMISM", optimism),
    ):
        agent, _ = train(world, "no metric", STEPS[env], seed)
    with warnings.catch_warnings(action="ignore"):  # of states far outside the log
        return {"final": final_return(agent.act, world, seed)}


ABLATION = Benchmark("ablation")

if __name__ == "__main__":
    args = flags(__doc__, trials=5)
    grid = {"env": list(STEPS), "up_to": USES}
    options = {"trials": args.trials, "seed": SEED, "jobs": args.jobs}
    ABLATION.record(ABLATION.run(trial, grid, **options))
