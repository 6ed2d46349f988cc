"""Stable-Baselines3's DQN and PPO on the control tasks. Needs PyTorch.

They get the same steps as our agents; the Zoo allows up to 20 times as many.
"""

import time
from functools import partial

from control_protocol import CLASSIC, curve, final_return, make
from recorder import Benchmark, flags


def trial(env, kind, agent, seed, steps=None):
    from deep_agents import greedy, train

    steps = steps or CLASSIC[env]
    began = time.process_time()
    model, log = train(agent, env, partial(make, env, kind), steps, seed)
    seconds = time.process_time() - began
    return {
        "final": final_return(greedy(model), make(env, kind), seed),
        "seconds": seconds,
        **curve(log.ends, log.returns, steps),
    }


PACKAGES = ["stable-baselines3", "torch", "box2d"]
DEEP = Benchmark("control_deep", PACKAGES)

if __name__ == "__main__":
    from deep_agents import AGENTS, check_quick_dqn

    args = flags(__doc__, trials=5)
    check_quick_dqn(partial(make, "Acrobot-v1", "driven"))
    grid = {"env": list(CLASSIC), "kind": ["none", "driven"], "agent": AGENTS}
    DEEP.record(DEEP.run(trial, grid, trials=args.trials, jobs=args.jobs))
