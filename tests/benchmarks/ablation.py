"""What each choice in FittedQ's targets and exploration is worth.

The tasks are clean and the agent has no metric, so that nothing else is at stake.
"""

import warnings
from contextlib import contextmanager, nullcontext
from functools import partial
from unittest import mock

import numpy as np
from control_protocol import final_return, make
from recorder import Benchmark, flags

from metricrl import FittedQ
from metricrl.control import exploration, returns

SEED, LANDER = 412_871, "LunarLander-v3"
TASKS = {  # steps, and episodes of the test
    "CartPole-v1": (8000, 10),
    "MountainCar-v0": (10_000, 10),
    "CliffWalking-v1": (10_000, 1),
    LANDER: (50_000, 10),
}
TARGETS = {
    "nothing": {},
    "traces": {"trace": 0},
    "fading": {"tolerance": np.inf},
    "clipping": {"clip": False},
}
EXPLORATION = {
    "random actions": {"epsilon": 0},
    "holds": {"hold": 1},
    "perturbation": {"perturb": False},
    "count bonus": {"count": False},
}


def two_steps(seed):
    """Fit random episodes, and return the share of starts that go on, as is best.

    Two of four actions quit for 0.6. The others go on, to where one action pays 1.
    """
    rng, rows = np.random.default_rng(seed), []
    for first, second in rng.integers(4, size=(1500, 2)):
        start, middle = [0, rng.random()], [1, rng.random()]
        rows.append((start, first, 0.6 * (first < 2), middle, first < 2))
        if first >= 2:
            rows.append((middle, second, second == 0, middle, True))
    X, actions, rewards, after, ended = map(np.array, zip(*rows, strict=True))
    rewards += rng.normal(0, 0.3, len(X))
    agent = FittedQ(random_state=seed)
    agent.fit(X, actions=actions, rewards=rewards, next_states=after, terminated=ended)
    return np.mean(agent.predict(X[X[:, 0] == 0]) >= 2)


@contextmanager
def last_fit():
    """Make the agent refit until its last step, and return that fit."""
    with (
        mock.patch("metricrl.control.agent.TRIALS", 0),
        mock.patch.object(
            exploration.Explorer, "best", lambda run, **_: run.rounds[-1]
        ),
    ):
        yield


def trial(env, without, seed):
    targets = partial(returns.q_targets, **TARGETS.get(without, {}))
    off = {"share": 0} if without == "advantage learning" else {}
    lead = {"lead": 0} if without == "a steady policy" else {}
    margin = partial(returns.switching_margin, **lead)
    explore = partial(exploration.explore, **EXPLORATION.get(without, {}))
    with (
        mock.patch("metricrl.control.round.q_targets", targets),
        mock.patch(
            "metricrl.control.round.gap_penalty", partial(returns.gap_penalty, **off)
        ),
        mock.patch("metricrl.control.round.switching_margin", margin),
        mock.patch.object(exploration, "explore", explore),
        warnings.catch_warnings(action="ignore"),
    ):
        if env == "two steps":
            return {"final": two_steps(seed)}
        (steps, episodes), world = TASKS[env], make(env, "none")
        agent = FittedQ(random_state=seed)
        with last_fit() if without == "keeping the best" else nullcontext():
            agent.learn(world, steps)
        if agent.n_steps_ < steps:
            raise KeyboardInterrupt  # learn() survives Ctrl-C, but a record must not
        return {"final": final_return(agent.act, world, seed, episodes)}


ABLATION = Benchmark("ablation", ["Box2D"])

if __name__ == "__main__":
    args = flags(__doc__, trials=5)
    online = ["a steady policy", "advantage learning"]
    choices = [*TARGETS, *online, *EXPLORATION, "keeping the best"]
    grids = [
        {"env": list(TASKS)[:-1], "without": choices},
        {"env": [LANDER], "without": ["nothing", online[0]]},
        {"env": ["two steps"], "without": list(TARGETS)},
    ]
    options = {"trials": args.trials, "seed": SEED, "jobs": args.jobs}
    ABLATION.record(ABLATION.run(trial, grids, **options))
