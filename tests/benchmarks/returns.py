"""compare_returns on logs where the truth is known. Needs minigrid and icu-sepsis.

The truth comes from dynamic programming where there is a table, and otherwise from
playing many episodes. A learned policy is fitted on one log and valued on another.
"""

import time
import warnings
from types import SimpleNamespace

import gymnasium
import numpy as np
from gymnasium.wrappers import FlattenObservation
from recorder import Benchmark, flags

from metricrl import AddDistractors, FittedQ, QMetric, compare_returns

SEED = 301_029
KEYS = "states", "actions", "rewards", "next_states", "terminated", "truncated"


def rule(predict):
    return SimpleNamespace(predict=predict)


def as_log(steps):
    return dict(zip(KEYS, map(np.array, zip(*steps, strict=True)), strict=True))


class Table:
    """An MDP with transitions P and rewards R, (S, A, S), and `ends`, (S,)."""

    def __init__(self, P, R, ends, starts, gamma):
        self.P, self.R, self.ends, self.starts, self.gamma = P, R, ends, starts, gamma

    def q(self, chances):
        """Return Q, (S, A), of the policy that has these `chances`, (S, A)."""
        going, paid = self.gamma * self.P * ~self.ends, np.sum(self.P * self.R, axis=2)
        system = np.eye(len(paid)) - np.einsum("sa,sat->st", chances, going)
        return paid + going @ np.linalg.solve(system, np.sum(chances * paid, axis=1))

    def value(self, chances):
        return self.starts @ np.sum(chances * self.q(chances), axis=1)

    def log(self, chances, show, n, limit, noise, rng):
        steps, (S, A) = [], chances.shape
        while len(steps) < n:
            x = show(s := rng.choice(S, p=self.starts))
            for t in range(1, limit + 1):
                a = rng.choice(A, p=chances[s])
                after = rng.choice(S, p=self.P[s, a])
                paid, y = self.R[s, a, after] + rng.normal(0, noise), show(after)
                steps.append((x, a, paid, y, self.ends[after], t == limit))
                if self.ends[after]:
                    break
                s, x = after, y
        return as_log(steps)


def random_mdp(seed, n=3000):
    """Eight states in a plane, among ten features of noise, with a time limit."""
    rng, (S, A) = np.random.default_rng(seed), (9, 3)
    P, R = rng.dirichlet([0.3] * S, (S, A)), rng.normal(size=(S, A, 1))
    ends, starts = np.arange(S) == S - 1, np.r_[rng.dirichlet([1] * (S - 1)), 0]
    table = Table(P, R * np.ones(S), ends, starts, 0.9)
    places = rng.permutation(list(np.ndindex(3, 3)))

    def show(s):
        return np.r_[places[s] + rng.uniform(-0.2, 0.2, 2), rng.normal(size=10)]

    def follow(actions):
        return rule(lambda X: actions[abs(X[:, None, :2] - places).sum(2).argmin(1)])

    old = 0.1 + 0.7 * rng.dirichlet([1] * A, S)
    tried = {"greedy": table.q(old).argmax(axis=1), "any": rng.integers(A, size=S)}
    truth = {name: table.value(np.eye(A)[a]) for name, a in tried.items()}
    policies = {name: follow(actions) for name, actions in tried.items()}
    log = table.log(old, show, n, 15, 0.5, rng) | {"gamma": table.gamma}
    return policies, log, truth | {"log": table.value(old)}


def sepsis(seed):
    """The clinicians' log, and the policy that FittedQ learns from another."""
    import icu_sepsis  # noqa: F401  (registers it)

    env, rng = (
        gymnasium.make("Sepsis/ICU-Sepsis-v2").unwrapped,
        np.random.default_rng(seed),
    )
    P, R, starts = (env.dynamics[key] for key in ("tx_mat", "r_mat", "d_0"))
    table = Table(P, R, np.arange(len(P)) >= 713, starts, 0.99)
    old, features = env.expert_policy.copy(), env.state_cluster_centers
    old[table.ends] = 1 / old.shape[1]
    first, log = (
        table.log(old, features.__getitem__, 13_500, 500, 0, rng) for _ in "12"
    )
    agent = FittedQ(QMetric(), random_state=seed).fit(**first)
    new = np.eye(old.shape[1])[agent.predict(features)]
    return (
        {"learned": agent},
        log,
        {"learned": table.value(new), "log": table.value(old)},
    )


def play(env, act, seed, n):
    steps, (x, _) = [], env.reset(seed=seed)
    while len(steps) < n or not any(steps[-1][4:]):
        y, paid, terminated, truncated, _ = env.step(a := act(x))
        steps.append((x, a, paid, y, terminated, truncated))
        x = env.reset()[0] if terminated or truncated else y
    return as_log(steps)


def played(env, act, seed, n):
    """Return the mean discounted return of about n steps of play."""
    log = play(env, act, seed, n)
    ends = np.flatnonzero(log["terminated"] | log["truncated"])
    episodes = np.split(log["rewards"], ends[:-1] + 1)
    return np.mean([each @ 0.99 ** np.arange(len(each)) for each in episodes])


def cartpole(seed):
    """Among ten features of noise. The log is random, or half follows a good rule."""
    env, rng = (
        AddDistractors(gymnasium.make("CartPole-v1"), 10),
        np.random.default_rng(seed),
    )
    policies = {
        "angle and spin": rule(lambda X: (X[:, 2] + 0.5 * X[:, 3] > 0).astype(int)),
        "angle": rule(lambda X: (X[:, 2] > 0).astype(int)),
    }
    acts = {k: lambda x, p=p: p.predict(x[None])[0] for k, p in policies.items()}
    skill = 0.3 * (seed % 2)
    acts["log"] = lambda x: (
        acts["angle and spin"](x) if rng.random() < skill else rng.integers(2)
    )
    # The return goes on past a time limit, so the truth is played with a long one.
    long = gymnasium.make("CartPole-v1", max_episode_steps=2000)
    truth = {name: played(long, act, seed + 1, 30_000) for name, act in acts.items()}
    return policies, play(env, acts["log"], seed, 5000), truth


def minigrid(seed):
    """Random play among moving obstacles, and FittedQ's policy from another log."""
    from minigrid.wrappers import ImgObsWrapper

    name, rng = "MiniGrid-Dynamic-Obstacles-Random-6x6-v0", np.random.default_rng(seed)
    env = FlattenObservation(ImgObsWrapper(gymnasium.make(name)))
    first, log = (play(env, lambda _: rng.integers(3), seed + i, 4000) for i in (0, 1))
    agent = FittedQ(QMetric(), random_state=seed).fit(**first)
    acts = {"learned": agent.act, "log": lambda _: rng.integers(3)}
    truth = {name: played(env, act, seed + 2, 10_000) for name, act in acts.items()}
    return {"learned": agent}, log, truth


TASKS = {
    "random MDPs": random_mdp,
    "CartPole": cartpole,
    "MiniGrid": minigrid,
    "ICU-Sepsis": sepsis,
}


def judge(policies, log, truth, seed):
    began, first = time.process_time(), next(iter(policies))
    found = compare_returns(policies, **log, random_state=seed)
    return [
        {"policy": name, "truth": truth[name], **value._asdict()}
        | {"true_lead": truth[first] - truth[name]}
        | {f"lead_{end}": number for end, number in lead._asdict().items()}
        | {"switch": "switch" in found.verdict, "seconds": time.process_time() - began}
        for name, (value, lead) in found.items()
    ]


def trial(task, seed):
    with warnings.catch_warnings(action="ignore"):
        return judge(*TASKS[task](seed), seed)


RETURNS = Benchmark("returns", ["minigrid", "icu-sepsis"])

if __name__ == "__main__":
    options = {"seed": SEED, "jobs": flags(__doc__).jobs}
    rows = RETURNS.run(trial, {"task": ["random MDPs"]}, trials=25, **options)
    rows += RETURNS.run(trial, {"task": list(TASKS)[1:]}, trials=5, **options)
    RETURNS.record(rows)
