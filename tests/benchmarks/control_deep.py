"""Stable-Baselines3's DQN and PPO on the control tasks. Needs PyTorch.

They get the same steps as our agents; the Zoo allows up to 20 times as many.
Some of the committed rows give `seconds` by the wall clock.
"""

import time
from functools import partial

from control_protocol import CLASSIC, curve, final_return, make
from recorder import Benchmark, flags, source_hash

LANDER = "LunarLander-v3"
SMALL = [env for env in CLASSIC if env != LANDER]
TORCH_CODE = ["tests/benchmarks/control_deep.py", "tests/benchmarks/deep_agents.py"]


def trial(env, kind, agent, seed, steps=None):
    from deep_agents import greedy, train

    # The two DQNs differ only in rounding, but over a long run that changes a row.
    quick = kind == "none" or env == LANDER or steps is not None
    steps = steps or CLASSIC[env]
    began = time.process_time()
    model, log = train(agent, env, partial(make, env, kind), steps, seed, quick)
    seconds = time.process_time() - began
    return {
        "final": final_return(greedy(model), make(env, kind), seed),
        "seconds": seconds,
        **curve(log.ends, log.returns, steps),
    }


def sample():
    """Play by the distractors, to see that they have not changed.

    The tests have no PyTorch, so the code that needs it is held to its hash.
    """
    return [
        {
            "code": source_hash(TORCH_CODE),
            "final": final_return(lambda x: int(x[-1] > 0), make("CartPole-v1", k), 0),
        }
        for k in ("noise", "driven")
    ]


SOURCES = ["tests/benchmarks/deep_agents.py", "metricrl/control/distractors.py"]
SOURCES += ["tests/benchmarks/control_protocol.py"]
PACKAGES = ["stable-baselines3", "torch", "box2d"]
DEEP = Benchmark("control_deep", __file__, SOURCES, sample, PACKAGES)

if __name__ == "__main__":
    from deep_agents import AGENTS, check_quick_dqn

    args = flags(__doc__, trials=5)
    check_quick_dqn(partial(make, "Acrobot-v1", "driven"))
    grids = [
        {"env": SMALL, "kind": ["none", "noise", "driven"], "agent": AGENTS},
        {"env": [LANDER], "kind": ["none", "driven"], "agent": AGENTS},
    ]
    DEEP.record(DEEP.run(trial, grids, trials=args.trials, jobs=args.jobs))
