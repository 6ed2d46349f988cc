"""The frozen agent on three environments that played no part in making it.

The list, the budgets and the seeds were committed before any agent ran on them. Do not
tune on these: replace them if a result ever changes the code.
"""

import warnings

import control
from control_protocol import final_return, make
from recorder import Benchmark, flags

SEED, STEPS, EPISODES = 374_165, 6000, 30
#: None gets distractors from us.
TASKS = ["MiniGrid-LavaGapS5-v0", "MiniGrid-DoorKey-5x5-v0", "MinAtar/Seaquest-v1"]


def trial(env, agent, seed):
    world = make(env, "none")
    if agent == "random":
        world.action_space.seed(seed)
        act, row = lambda _: world.action_space.sample(), {}
    else:
        learner, row = control.train(world, agent, STEPS, seed)
        act = learner.act
    with warnings.catch_warnings(action="ignore"):  # of states far outside the log
        return {"final": final_return(act, world, seed, EPISODES)} | row


UNSEEN = Benchmark("unseen", ["MinAtar", "minigrid"])

if __name__ == "__main__":
    args = flags(__doc__, trials=5)
    grid = {"env": TASKS, "agent": ["Q metric", "no metric", "random"]}
    rows = UNSEEN.run(trial, grid, trials=args.trials, seed=SEED, jobs=args.jobs)
    UNSEEN.record(rows)
