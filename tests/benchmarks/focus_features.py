"""Which features Focus keeps, beside three rivals, and what its search costs.

Every feature of a task counts as real. The rivals get Focus's own random steps, and its
cautions: they keep a feature that moves too little to be judged, or that the actions
steer, and they keep everything if they find nothing.

It needs MuJoCo, Box2D, MinAtar and flappy-bird-gymnasium. Memory is measured on Linux.
"""

import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial

import control_protocol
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

SEED, STEPS, DISTRACTORS, COPIES = 861_203, 4000, 96, 3
#: Focus was developed on these tasks, with other seeds.
TASKS = [
    "CartPole-v1",
    "Acrobot-v1",
    "Pendulum-v1",
    "Blackjack-v1",
    "LunarLander-v3",
    "FlappyBird-v0",
    "InvertedDoublePendulum-v5",
    "Reacher-v5",
    "Pusher-v5",
    "Hopper-v5",
    "Walker2d-v5",
    "Ant-v5",
]
#: It first ran on these when its code was final.
UNSEEN = ["InvertedPendulum-v5", "Humanoid-v5", "MinAtar/Breakout-v1"]
KINDS = ["none", "noise", "drift", "driven", "copies"]
COSTS = [0.001, 0.01, 0.1, 1.0]


def task(env):
    if env.startswith("Flappy"):
        return gymnasium.make(f"flappy_bird_gymnasium:{env}", use_lidar=False)
    return FlattenObservation(control_protocol.make(env, "none"))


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
    spared = motion.still | motion.steered
    kept = {k: mask | spared | ~mask.any() for k, mask in found.items()}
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
            "enough": told,
            "reward_spread": float(play.rewards.std()),
        }
        for method, mask in kept.items()
    ]


def kept_trial(env, kind, seed):
    return compare(partial(make, env, kind), task(env).observation_space.shape[0], seed)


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


PACKAGES = ["mujoco", "box2d", "MinAtar", "flappy-bird-gymnasium"]
PARTS = {
    "focus_cost": (cost_trial, {"env": ["CartPole-v1", "Hopper-v5"], "n": [100, 1000]}),
    "focus_kept": (kept_trial, {"env": TASKS, "kind": KINDS}),
    "focus_unseen": (kept_trial, {"env": UNSEEN, "kind": ["none", "driven"]}),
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
