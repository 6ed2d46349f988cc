"""Which features Focus keeps, beside three rivals, and what its search costs.

Every feature of a task counts as real. The rivals get Focus's own random steps, and its
two cautions: they keep a feature that moves too little to be judged, and they keep
everything if they find nothing.

It needs MuJoCo, Box2D and flappy-bird-gymnasium. Memory is measured on Linux.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import gymnasium
import numpy as np
from focus_tasks import Copies, Priced
from gymnasium.wrappers import FlattenObservation
from peer_worker import peak_mib
from recorder import Benchmark, flags
from scipy.stats import rankdata
from sklearn.ensemble import RandomForestRegressor
from threadpoolctl import threadpool_limits
from tqdm import tqdm

from metricrl import AddDistractors, Focus
from metricrl.control import focus

SEED, STEPS, DISTRACTORS, COPIES = 730_914, 4000, 96, 3
#: Whether Focus was developed on each task. That was on other seeds.
TASKS = {
    "CartPole-v1": True,
    "Acrobot-v1": True,
    "Pendulum-v1": True,
    "Blackjack-v1": True,
    "LunarLander-v3": True,
    "FlappyBird-v0": True,
    "InvertedDoublePendulum-v5": False,
    "Reacher-v5": True,
    "Pusher-v5": False,
    "Hopper-v5": True,
    "Walker2d-v5": False,
    "Ant-v5": True,
}
KINDS = ["none", "noise", "drift", "driven", "copies"]
COSTS = [0.001, 0.01, 0.1, 1.0]


def task(env):
    if env.startswith("Flappy"):
        return gymnasium.make(f"flappy_bird_gymnasium:{env}", use_lidar=False)
    return FlattenObservation(gymnasium.make(env))


def make(env, kind, n=DISTRACTORS):
    if kind == "copies":
        return Copies(partial(task, env), COPIES)
    return task(env) if kind == "none" else AddDistractors(task(env), n, kind)


def by_forest(play, targets, seed):
    """Mark the features that a forest finds more important than any of their shadows.

    A shadow is a feature half a log later: as slow as the feature, but of no use.
    """
    X = play.states
    inputs, d = np.c_[X, np.roll(X, len(X) // 2, axis=0), play.actions], X.shape[1]
    forest = RandomForestRegressor(
        50, min_samples_leaf=5, max_features="sqrt", max_samples=0.5, random_state=seed
    )
    found = np.zeros(d, bool)
    for y in targets.T:
        importances = forest.fit(inputs, rankdata(y)).feature_importances_
        found |= importances[:d] > importances[d : 2 * d].max()
    return found


def by_correlation(play, motion, targets):
    """Grow from the features whose rank correlation with a target is sure."""
    X = focus.Spectra.of(focus.normal_scores(play.states))
    z = focus.strongest([focus.normal_scores(targets)], [X], motion.common)
    first = z > focus.SURE
    return focus.grow(play, motion, first)[0] != "hidden" if first.any() else first


def compare(world, real, seed):
    """Return a row for each method on `world()`, whose first features are `real`."""
    rng = np.random.default_rng(seed)
    play = focus.play_at_random(world(), range(STEPS), rng)
    reasons = focus.select(play, rng, tqdm(disable=True))[0]
    motion = focus.own_motion(play)
    targets = np.c_[play.surplus, play.returns(play.surplus)]
    nothing, told = np.zeros(len(reasons), bool), focus.can_tell(play, motion)
    found = {
        "Focus": nothing if (reasons == "unjudged").all() else reasons != "hidden",
        "metric": reasons == "weighed",
        "forest": by_forest(play, targets, seed) if told else nothing,
        "correlation": by_correlation(play, motion, targets) if told else nothing,
    }
    kept = {k: (mask | motion.still) | ~mask.any() for k, mask in found.items()}
    return [
        {
            "method": method,
            "real": real,
            "lost": int((~mask[:real]).sum()),
            "which": " ".join(f"x{i}" for i in np.flatnonzero(~mask[:real])),
            "added": len(mask) - real,
            "added_kept": int(mask[real:].sum()),
            "found": bool(found[method].any()),
            "reward_changes": int(np.count_nonzero(np.diff(play.surplus))),
            "reward_spread": float(play.rewards.std()),
        }
        for method, mask in kept.items()
    ]


def kept_trial(env, kind, seed):
    rows = compare(partial(make, env, kind), task(env).observation_space.shape[0], seed)
    return [row | {"developed": TASKS[env]} for row in rows]


def faint_trial(env, cost, seed):
    """The last real feature is a price, which scales a `cost` of acting."""

    def world():
        return AddDistractors(Priced(task(env), cost), DISTRACTORS, "driven")

    return compare(world, task(env).observation_space.shape[0] + 1, seed)


def timed(env, n, seed):
    world = make(env, "driven", n)
    with threadpool_limits(1):
        began = time.process_time()
        kept = Focus(world, random_state=seed).support_
    return {
        "seconds": time.process_time() - began,
        "mib": peak_mib(),
        "lost": int((~kept[:-n]).sum()),
        "added_kept": int(kept[-n:].sum()),
    }


def cost_trial(env, n, seed):
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as fresh:
        return fresh.submit(timed, env, n, seed).result()


PACKAGES = ["mujoco", "box2d", "flappy-bird-gymnasium"]
PARTS = {
    "focus_cost": (cost_trial, {"env": ["CartPole-v1", "Hopper-v5"], "n": [100, 1000]}),
    "focus_kept": (kept_trial, {"env": list(TASKS), "kind": KINDS}),
    "focus_faint": (
        faint_trial,
        {"env": ["Pendulum-v1", "LunarLander-v3"], "cost": COSTS},
    ),
}

if __name__ == "__main__":
    args = flags(__doc__, list(PARTS), trials=5)
    for name in args.only:
        benchmark = Benchmark(name, PACKAGES)
        options = {"seed": SEED, "jobs": args.jobs}
        benchmark.record(benchmark.run(*PARTS[name], trials=args.trials, **options))
