"""Verdicts on logs whose truth is known, one for each policy.

It needs minigrid, icu-sepsis and flappy-bird-gymnasium.
"""

import re
import time
import warnings
from functools import partial

import known_logs as logs
from recorder import Benchmark, flags

SEED = 359_027
EPISODES = {
    "random MDPs": logs.random_mdp,
    "CartPole": logs.cartpole,
    "MiniGrid": logs.minigrid,
    "ICU-Sepsis": logs.sepsis,
    "FlappyBird": logs.flappy_bird,
    "fixed length": logs.fixed_length,
    "time limit": logs.time_limit,
    "no overlap": logs.no_overlap,
    "odd units": logs.odd_units,
    "untried start": logs.untried_start,
    "habit": logs.habit,
    "hidden habit": logs.hidden_habit,
    "machine": logs.machine,
    "padded": logs.padded,
    "frozen": logs.frozen,
    "padded, with actions": logs.sampled_padding,
    "stored resets": logs.stored_resets,
    "unpaid start": logs.unpaid_start,
}
DECISIONS = {
    "no overlap, one step": logs.no_overlap_once,
    "curved rule": logs.curved_rule,
    "joined": logs.joined,
    "60 rows": logs.sixty_rows,
    "hour": partial(logs.confounded, column="hour"),
    "hour, five zones": logs.offsets,
    "store's name": partial(logs.confounded, column="name"),
    "store's number": partial(logs.confounded, column="number"),
}


def judge(case, name, seed):
    began = time.process_time()
    found = case.compare(name, seed)
    seconds = time.process_time() - began
    true_lead = case.true_lead(case.policies[name])
    advice, gain = "cannot tell" if "cannot tell." in found.verdict else "stay", 0.0
    if "switch to" in found.verdict:
        advice, gain = "switch", true_lead
    elif constant := re.search(r"always take the action '(\d+)'", found.verdict):
        advice, gain = "constant", case.true_lead(logs.always(int(constant[1])))
    return {
        "policy": name,
        "supported": case.supported,
        "spread": float(case.spread),
        "true_lead": true_lead,
        **found["log"].lead._asdict(),
        "advice": advice,
        "true_gain": gain,  # of following the advice
        "seconds": seconds,
    }


def trial(task, seed):
    with warnings.catch_warnings(action="ignore"):
        case = (EPISODES | DECISIONS)[task](seed)
        rows = [judge(case, name, seed) for name in case.policies]
    return [{"episodes": task in EPISODES} | row for row in rows]


RETURNS = Benchmark("returns", ["minigrid", "icu-sepsis", "flappy-bird-gymnasium"])

if __name__ == "__main__":
    args = flags(__doc__, trials=5)
    grid = {"task": [*EPISODES, *DECISIONS]}
    RETURNS.record(
        RETURNS.run(trial, grid, trials=args.trials, seed=SEED, jobs=args.jobs)
    )
