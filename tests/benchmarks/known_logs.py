"""Logs whose truth is known, for the benchmark of verdicts and for the tests.

Each function takes a seed and returns a `Case`. The truth comes from dynamic
programming where there is a table, and otherwise from playing many episodes. A learned
policy is fitted on one log and valued on another.
"""

from dataclasses import dataclass, replace
from types import SimpleNamespace

import gymnasium
import numpy as np
import pandas as pd
from gymnasium.wrappers import FlattenObservation

from metricrl import (
    AddDistractors,
    FittedQ,
    QMetric,
    compare_policies,
    compare_returns,
)

KEYS = "states", "actions", "rewards", "next_states", "terminated", "truncated"


@dataclass
class Case:
    policies: dict
    log: dict  # the arguments of compare_returns, or of compare_policies
    worth: object  # from a policy to its true value
    logged: float  # the true value of the policy that wrote the log
    spread: float  # the standard deviation of what its episodes earn
    supported: bool = True  # whether every action had a fair chance in every state

    def compare(self, name, seed=0):
        function = compare_returns if "terminated" in self.log else compare_policies
        return function({name: self.policies[name]}, **self.log, random_state=seed)

    def true_lead(self, policy):
        return float(self.worth(policy) - self.logged)


def rule(predict):
    return SimpleNamespace(predict=predict)


def always(action):
    return rule(lambda X: np.full(len(X), action))


def where(test):
    """The policy that takes action 1 where `test` holds, and 0 elsewhere."""
    return rule(lambda X: test(np.asarray(X)).astype(int))


def as_log(steps):
    return dict(zip(KEYS, map(np.array, zip(*steps, strict=True)), strict=True))


def as_table(log):
    """Write a log of episodes as one table, for from_log."""
    ends = log["terminated"] | log["truncated"]
    table = pd.DataFrame(log["states"]).add_prefix("x")
    table = table.assign(action=log["actions"], reward=log["rewards"])
    table["episode"] = ends.cumsum() - ends
    return table.assign(step=table.groupby("episode").cumcount())


def returns_of(log, gamma):
    ends = np.flatnonzero(log["terminated"] | log["truncated"])
    episodes = np.split(log["rewards"], ends[:-1] + 1)
    return np.array([each @ gamma ** np.arange(len(each)) for each in episodes])


# Tasks that are simulated for many episodes at once.


@dataclass
class Simulation:
    start: object  # (rng, m) to states, (m, d)
    step: object  # (rng, states, actions) to next states, rewards and terminations
    limit: int
    gamma: float

    def play(self, chance, episodes, seed):
        """Return a log, given each state's `chance` of action 1."""
        rng, steps = np.random.default_rng(seed), []
        x, going = self.start(rng, episodes), np.arange(episodes)
        for t in range(self.limit):
            a = (rng.random(len(x)) < chance(x)).astype(int)
            y, paid, over = self.step(rng, x, a)
            over = np.broadcast_to(over, len(x))
            steps.append((going, x, a, paid, y, over, ~over & (t == self.limit - 1)))
            x, going = y[~over], going[~over]
            if not len(x):
                break
        episode, *columns = map(np.concatenate, zip(*steps, strict=True))
        order = np.argsort(episode, kind="stable")
        return {key: each[order] for key, each in zip(KEYS, columns, strict=True)}

    def case(self, policies, chance, episodes, seed, **rest):
        def earned(chance):
            return returns_of(self.play(chance, 4000, seed + 1), self.gamma)

        return Case(
            policies=policies,
            log=self.play(chance, episodes, seed) | {"gamma": self.gamma},
            worth=lambda policy: earned(policy.predict).mean(),
            logged=earned(chance).mean(),
            spread=earned(chance).std(),
            **rest,
        )


def normal(d):
    return lambda rng, m: rng.normal(size=(m, d))


def fixed_length(seed):
    """Thirty episodes of exactly 200 steps, which terminate, and show no clock."""

    def step(rng, x, a):
        paid = -1 + 0.2 * a * np.sign(x[:, 0]) + rng.normal(0, 0.3, len(x))
        return rng.normal(size=x.shape), paid, False

    policies = {
        "wrong side": where(lambda X: X[:, 0] < 0),
        "right side": where(lambda X: X[:, 0] > 0),
        "a little wrong": where(lambda X: X[:, 1] > 0.2 * X[:, 0]),
    }
    case = Simulation(normal(3), step, 200, 0.99).case(
        policies, lambda _: 0.5, 30, seed
    )
    case.log["terminated"], case.log["truncated"] = case.log["truncated"], None
    return case


def time_limit(seed):
    """A step pays 1 for the right action, and episodes are cut at 30 steps."""

    def step(rng, x, a):
        after = 0.5 * x + rng.normal(size=x.shape)
        return after, 1.0 * (a == (x[:, 0] > 0)), False

    policies = {
        "right": where(lambda X: X[:, 0] > 0),
        "wrong": where(lambda X: X[:, 0] < 0),
        "blind": where(lambda X: X[:, 1] > 0),
    }

    def chance(x):
        return np.where(x[:, 0] > 0, 0.6, 0.4)

    return Simulation(normal(3), step, 30, 0.99).case(policies, chance, 80, seed)


def _treated_by_rule(limit, episodes, seed):
    def step(rng, x, a):
        paid = a * np.where(x.sum(axis=1) > 0, 0.3, -1) + rng.normal(0, 0.3, len(x))
        return rng.normal(size=x.shape), paid, False

    task, old = Simulation(normal(12), step, limit, 0.99), where(lambda X: X.sum(1) > 0)
    return task.case(
        {"treat all": always(1)}, old.predict, episodes, seed, supported=False
    )


def no_overlap(seed):
    """The old policy treats exactly where the sum of 12 features is above 0."""
    return _treated_by_rule(10, 300, seed)


def odd_units(seed):
    """The old policy treats by one column, which is tiny or has a large offset."""

    def step(rng, x, a):
        paid = a * np.where(x[:, 0] > 0, 0.3, -1) + rng.normal(0, 0.3, len(x))
        return rng.normal(size=x.shape), paid, False

    task, old = Simulation(normal(4), step, 10, 0.99), where(lambda X: X[:, 0] > 0)
    case = task.case({"treat all": always(1)}, old.predict, 200, seed, supported=False)
    for key in ("states", "next_states"):
        column = case.log[key][:, 0]
        column[:] = column * 1e-8 if seed % 2 else column + 1.7e9
    return case


def untried_start(seed):
    """Action 1 pays at every step but the first, where the log never takes it."""

    def start(rng, m):
        return np.c_[np.zeros(m), rng.normal(size=(m, 2))]

    def step(rng, x, a):
        paid = a * np.where(x[:, 0], 0.2, -20) + rng.normal(0, 0.3, len(x))
        return np.c_[x[:, 0] + 1, rng.normal(size=(len(x), 2))], paid, False

    def chance(x):
        return 0.5 * (x[:, 0] > 0)

    task = Simulation(start, step, 80, 0.99)
    return task.case({"act always": always(1)}, chance, 40, seed, supported=False)


def _shop(rng, x, a):
    habit, loyal = x.T[:2]
    sale = rng.random(len(x)) < 0.3 + 0.2 * loyal + 0.25 * a - 0.45 * habit
    after = np.c_[0.8 * habit + 0.2 * a, loyal, rng.normal(size=len(x))]
    return after, sale * (1 - 0.1 * a), rng.random(len(x)) < 0.04


def _customers(rng, m):
    return np.c_[np.zeros(m), rng.random(m), rng.normal(size=m)]


SHOP = Simulation(_customers, _shop, 24, 1.0)


def habit(seed):
    """A discount makes a sale likelier now, and forms a habit of waiting for one."""
    policies = {
        "discount": always(1),
        "never": always(0),
        "for the loyal": where(lambda X: X[:, 1] > 0.3),
    }
    return SHOP.case(policies, lambda _: 0.4, 500, seed)


def hidden_habit(seed):
    """The same, with the habit left out of the log."""
    case = habit(seed)
    for key in ("states", "next_states"):
        case.log[key][:, 0] = 0
    return case


def _wear(rng, x, service):
    wear = np.where(service, 0, x[:, 0] + rng.uniform(0.1, 0.3, len(x)))
    paid = np.where(service, -0.2, 1.0)
    return np.c_[wear, rng.normal(size=len(x))], paid, wear > 1


def _machines(rng, m):
    return np.c_[rng.uniform(0, 0.3, m), rng.normal(size=m)]


MACHINE = Simulation(_machines, _wear, 30, 1.0)


def machine(seed):
    """It pays 1 to run, and wears until it breaks. A service, action 1, costs 0.2."""
    policies = {
        "run": always(0),
        "service when worn": where(lambda X: X[:, 0] > 0.65),
        "service late": where(lambda X: X[:, 0] > 0.95),
        "service early": where(lambda X: X[:, 0] > 0.05),
    }
    return MACHINE.case(policies, lambda _: 0.3, 200, seed)


def _walk(rng, x, a):
    place = (x[:, 0] + np.where(a, 1, -0.5) + rng.normal(0, 0.2, len(x))).clip(1)
    return np.c_[place, rng.normal(size=len(x))], -np.ones(len(x)), place > 7


def _path(seed):
    def start(rng, m):
        return np.c_[1 + rng.random(m), rng.normal(size=m)]

    policies = {
        "onward": always(1),
        "dawdle": where(lambda X: X[:, 1] > 0.5),
        "turn back": where(lambda X: X[:, 0] < 5),
    }
    return Simulation(start, _walk, 20, 0.99).case(policies, lambda _: 0.6, 150, seed)


def padded(seed):
    """Each step to a goal costs 1. Rows of zeros fill each episode up to 20."""
    case = _path(seed)
    ends = np.flatnonzero(case.log["terminated"] | case.log["truncated"])
    real = (np.arange(20) < np.diff(ends, prepend=-1)[:, None]).ravel()
    for key in KEYS:
        steps = case.log[key]
        case.log[key] = np.zeros((len(real), *steps.shape[1:]), steps.dtype)
        case.log[key][real] = steps
    return case


def frozen(seed):
    """The same, but a finished episode stays at its last state, with action 0."""
    case = padded(seed)
    spare = case.log["rewards"] == 0
    last = np.maximum.accumulate(np.arange(len(spare)) * ~spare)
    for key in ("states", "next_states"):
        case.log[key][spare] = case.log["next_states"][last[spare]]
    case.log["terminated"][spare] = True
    return case


def sampled_padding(seed):
    """The same rows of zeros, but the old policy went on choosing actions."""
    case = padded(seed)
    spare = case.log["rewards"] == 0
    case.log["actions"][spare] = np.random.default_rng(seed).integers(
        2, size=spare.sum()
    )
    return case


def unpaid_start(seed):
    """A first step pays 0, and decides the rest. The next states are the next rows'."""

    def start(rng, m):
        return np.c_[np.zeros((m, 2)), rng.normal(size=m)]

    def step(rng, x, a):
        made = np.where(x[:, 0], x[:, 1], a * np.sign(x[:, 2]))
        paid = (x[:, 0] > 0) * (made / 3 + rng.normal(0, 0.3, len(x)))
        return np.c_[x[:, 0] + 1, made, rng.normal(size=len(x))], paid, x[:, 0] == 3

    policies = {
        "right": where(lambda X: X[:, 2] > 0),
        "wrong": where(lambda X: X[:, 2] < 0),
    }
    case = Simulation(start, step, 4, 1.0).case(policies, lambda _: 0.5, 200, seed)
    case.log["next_states"] = np.roll(case.log["states"], -1, axis=0)
    case.log["autoreset"] = False
    return case


def stored_resets(seed):
    """The same walk. An episode's last next state is the first of the next episode."""
    case = _path(seed)
    case.log["next_states"] = np.roll(case.log["states"], -1, axis=0)
    return case


# Single decisions.


def _decisions(case):
    """Turn episodes of one step into the arguments of compare_policies."""
    steps = case.log
    log = {"X": steps["states"], "y": steps["rewards"], "actions": steps["actions"]}
    return replace(case, log=log | {"probabilities": "estimate"})


def no_overlap_once(seed):
    return _decisions(_treated_by_rule(1, 3000, seed))


RULES = {
    "product": lambda X: (X[:, 0] + X[:, 1]) * (X[:, 2] - X[:, 3]) > 0,
    "gaps": lambda X: abs(X[:, 0] - X[:, 1]) > abs(X[:, 2] + X[:, 3]),
    "wave": lambda X: np.sin(X[:, 0] + X[:, 1]) > X[:, 2] * X[:, 3],
}


def curved_rule(seed, name=None):
    """The old policy treats exactly where a rule holds. That earns 0.3, and else -1."""
    holds = RULES[name or list(RULES)[seed % len(RULES)]]

    def step(rng, x, a):
        return x, a * np.where(holds(x), 0.3, -1) + rng.normal(0, 0.3, len(x)), True

    task, policies = Simulation(normal(6), step, 1, 1.0), {"treat all": always(1)}
    return _decisions(task.case(policies, holds, 4000, seed, supported=False))


def sixty_rows(seed):
    def step(rng, x, a):
        return x, a * np.sign(x[:, 0]) + rng.normal(0, 0.5, len(x)), True

    policies = {
        "right": where(lambda X: X[:, 0] > 0),
        "wrong": where(lambda X: X[:, 0] < 0),
    }
    task = Simulation(normal(2), step, 1, 1.0)
    return _decisions(task.case(policies, lambda _: 0.5, 60, seed, supported=False))


def confounded(seed, column, n=4000):
    """One column raises the reward, and the chance of a treatment that costs 0.3."""
    rng = np.random.default_rng(seed)
    if column == "hour":
        seconds = pd.to_timedelta(rng.integers(365 * 86_400, size=n), "s")
        cells = pd.Timestamp("2024-01-01") + seconds
        busy = np.asarray((cells.hour >= 9) & (cells.hour < 21))
    else:
        count = 200 if column == "name" else 80
        store = rng.integers(count, size=n)
        busy = rng.permutation(count)[store] < count / 2
        names = [f"store {number}" for number in store]
        cells = names if column == "name" else pd.Categorical(store)
    X = pd.DataFrame({column: cells, "size": rng.normal(size=n)})
    actions = (rng.random(n) < np.where(busy, 0.8, 0.2)).astype(int)
    y = 1.5 * busy - 0.3 * actions + rng.normal(size=n)
    return Case(
        policies={"treat all": always(1), "treat none": always(0)},
        log={"X": X, "y": y, "actions": actions, "probabilities": "estimate"},
        worth=lambda policy: 0.75 - 0.3 * np.mean(policy.predict(X)),
        logged=0.6,
        spread=y.std(),
    )


def joined(seed, n=600):
    """A join has repeated each row 1 to 5 times. Treating costs a little, 0.02."""
    rng = np.random.default_rng(seed)
    X, y, chance = rng.normal(size=(n, 4)), rng.normal(size=n), rng.uniform(0.3, 0.7, n)
    actions = (rng.random(n) < chance).astype(int)
    log = {"X": X, "y": y - 0.02 * actions, "actions": actions}
    log["probabilities"] = np.where(actions, chance, 1 - chance)
    rows = np.arange(n).repeat(rng.integers(1, 6, n))
    return Case(
        policies={"treat all": always(1), "mostly": where(lambda X: X[:, 0] > -1)},
        log={key: column[rows] for key, column in log.items()},
        worth=lambda policy: -0.02 * np.mean(policy.predict(X)),
        logged=-0.01,
        spread=1.0,
    )


def offsets(seed):
    """The local hour confounds, and the timestamps have five offsets from UTC."""
    case = confounded(seed, "hour")
    X, zones = case.log["X"], ["-08:00", "-03:00", "+00:00", "+05:30", "+09:00"]
    X["hour"] = X.hour.astype(str) + np.random.default_rng(seed).choice(zones, len(X))
    return case


# Tasks that are tables.


@dataclass
class Table:
    """An MDP with transitions P and rewards R, (S, A, S), and `ends`, (S,)."""

    P: np.ndarray
    R: np.ndarray
    ends: np.ndarray
    starts: np.ndarray
    gamma: float
    limit: int

    def q(self, chances):
        """Return Q at a first step, (S, A), of the policy with these `chances`."""
        paid = np.sum(self.P * self.R, axis=2)
        q = paid
        for _ in range(self.limit - 1):
            q = paid + self.gamma * self.P @ (~self.ends * np.sum(chances * q, axis=1))
        return q

    def value(self, chances):
        return self.starts @ np.sum(chances * self.q(chances), axis=1)

    def log(self, chances, show, n, noise, rng):
        steps, (S, A) = [], chances.shape
        while len(steps) < n:
            x = show(s := rng.choice(S, p=self.starts))
            for t in range(1, self.limit + 1):
                a = rng.choice(A, p=chances[s])
                after = rng.choice(S, p=self.P[s, a])
                paid, y = self.R[s, a, after] + rng.normal(0, noise), show(after)
                steps.append((x, a, paid, y, self.ends[after], t == self.limit))
                if self.ends[after]:
                    break
                s, x = after, y
        return as_log(steps)

    def case(self, policies, old, log, features, **rest):
        certain = np.eye(old.shape[1])
        return Case(
            policies=policies,
            log=log | {"gamma": self.gamma},
            worth=lambda policy: self.value(certain[policy.predict(features)]),
            logged=self.value(old),
            spread=returns_of(log, self.gamma).std(),
            **rest,
        )


def random_mdp(seed, n=3000):
    """Eight states in a plane, among ten features of noise, with a time limit."""
    rng, (S, A) = np.random.default_rng(seed), (9, 3)
    P, R = rng.dirichlet([0.3] * S, (S, A)), rng.normal(size=(S, A, 1))
    ends, starts = np.arange(S) == S - 1, np.r_[rng.dirichlet([1] * (S - 1)), 0]
    table = Table(P, R * np.ones(S), ends, starts, gamma=0.9, limit=15)
    places = rng.permutation(list(np.ndindex(3, 3)))

    def show(s):
        return np.r_[places[s] + rng.uniform(-0.2, 0.2, 2), rng.normal(size=10)]

    def follow(actions):
        return rule(lambda X: actions[abs(X[:, None, :2] - places).sum(2).argmin(1)])

    old = 0.1 + 0.7 * rng.dirichlet([1] * A, S)
    policies = {
        "greedy": follow(table.q(old).argmax(axis=1)),
        "any": follow(rng.integers(A, size=S)),
        "another": follow(rng.integers(A, size=S)),
    }
    return table.case(policies, old, table.log(old, show, n, 0.5, rng), places)


def sepsis(seed):
    """The clinicians' log, and the policy that FittedQ learns from another."""
    import icu_sepsis  # noqa: F401  (registers it)

    env = gymnasium.make("Sepsis/ICU-Sepsis-v2").unwrapped
    P, R, starts = (env.dynamics[key] for key in ("tx_mat", "r_mat", "d_0"))
    table = Table(P, R, np.arange(len(P)) >= 713, starts, gamma=0.99, limit=200)
    old, features = env.expert_policy.copy(), env.state_cluster_centers
    old[table.ends] = 1 / old.shape[1]
    rng = np.random.default_rng(seed)
    first, log = (table.log(old, features.__getitem__, 8000, 0, rng) for _ in "12")
    agent = FittedQ(QMetric(), random_state=seed).fit(**first)
    return table.case({"learned": agent}, old, log, features, supported=False)


# Gymnasium's environments.


def play(env, act, seed, n):
    steps, (x, _) = [], env.reset(seed=seed)
    while len(steps) < n or not any(steps[-1][4:]):
        y, paid, terminated, truncated, _ = env.step(a := act(x))
        steps.append((x, a, paid, y, terminated, truncated))
        x = env.reset()[0] if terminated or truncated else y
    return as_log(steps)


def played(env, policies, old, seed, n, truth):
    """A log of n steps by `old`, with true values from `truth` steps of play."""

    def earned(act):
        return returns_of(play(env, act, seed + 1, truth), 0.99)

    own = earned(old)
    return Case(
        policies=policies,
        log=play(env, old, seed, n),
        worth=lambda policy: earned(lambda x: policy.predict(x[None])[0]).mean(),
        logged=own.mean(),
        spread=own.std(),
    )


def mixture(policy, share, other, rng):
    """Act as `policy` for a `share` of the steps, and else as `other()` says."""
    return lambda x: policy.predict(x[None])[0] if rng.random() < share else other()


def cartpole(seed):
    """Among ten features of noise. The log is random, or partly follows a good rule."""
    env = AddDistractors(gymnasium.make("CartPole-v1"), 10)
    policies = {
        "angle and spin": where(lambda X: X[:, 2] + 0.5 * X[:, 3] > 0),
        "angle": where(lambda X: X[:, 2] > 0),
        "place": where(lambda X: X[:, 0] < 0),
    }
    rng = np.random.default_rng(seed)
    skill = 0.3 * (seed % 2)
    old = mixture(policies["angle and spin"], skill, lambda: rng.integers(2), rng)
    return played(env, policies, old, seed, n=5000, truth=20_000)


def minigrid(seed):
    """Random play among moving obstacles, and FittedQ's policy from another log."""
    from minigrid.wrappers import ImgObsWrapper

    name, rng = "MiniGrid-Dynamic-Obstacles-Random-6x6-v0", np.random.default_rng(seed)
    env = FlattenObservation(ImgObsWrapper(gymnasium.make(name)))

    def old(_):
        return rng.integers(3)

    agent = FittedQ(QMetric(), random_state=seed).fit(**play(env, old, seed + 2, 4000))
    policies = {"learned": agent, "forward": always(2)}
    return played(env, policies, old, seed, n=4000, truth=6000)


def flappy_bird(seed):
    """Flap when below a line in the next gap. A fifth of the log's steps are random."""
    import flappy_bird_gymnasium  # noqa: F401  (registers it)

    def flap_below(clearance):
        def test(X):
            floor = np.where(X[:, 0] > 0.02, X[:, 2], X[:, 5])
            return X[:, 9] + 0.025 * X[:, 10] > floor - clearance

        return where(test)

    env = gymnasium.make("FlappyBird-v0", use_lidar=False, max_episode_steps=500)
    policies = {
        "the rule": flap_below(0.07),
        "too high": flap_below(0.16),
        "too low": flap_below(0.02),
    }
    rng = np.random.default_rng(seed)
    old = mixture(policies["the rule"], 0.8, lambda: int(rng.random() < 0.25), rng)
    return played(env, policies, old, seed, n=6000, truth=15_000)
