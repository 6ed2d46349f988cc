"""A small convolutional network on the logs of the two image tasks. Needs PyTorch."""

import numpy as np
from recorder import Benchmark, flags

from metricrl.experiment.images import ball_task, jumping_task, photographs

TASKS = ["ball", "wide", "narrow", "random"]
UPDATES, BATCH, RATE, SHIFT = 1200, 32, 2e-3, 2


def make(task, seed):
    if task == "ball":
        return ball_task(*photographs(), seed)
    return jumping_task(task, seed)


def trial(task, seed):
    import torch
    from torch import nn

    torch.set_num_threads(1)
    torch.manual_seed(seed)
    log = make(task, seed)

    def tensor(screens):
        screens = screens.reshape(*screens.shape[:3], -1)
        return torch.tensor(screens / 255 - 0.5).float().permute(0, 3, 1, 2)

    X, actions = tensor(log.X), torch.tensor(log.actions)
    good = torch.tensor(log.y > 0).float()
    network = nn.Sequential(
        nn.Conv2d(X.shape[1], 16, 5, stride=2),
        nn.ReLU(),
        nn.Conv2d(16, 16, 3, stride=2),
        nn.ReLU(),
        nn.Conv2d(16, 16, 3, stride=2),
        nn.ReLU(),
        nn.Flatten(),
        nn.LazyLinear(64),
        nn.ReLU(),
        nn.Linear(64, log.actions.max() + 1),
    )
    network(X[:1])
    optimizer = torch.optim.AdamW(network.parameters(), RATE)
    # Q takes two values. Draw each equally often under each action: jumps are rare.
    kinds = 2 * actions + good.long()
    chances = 1 / torch.bincount(kinds)[kinds]
    for _ in range(UPDATES):
        rows = torch.multinomial(chances, BATCH, replacement=True)
        # Moving a screen up or down changes the answer in neither task.
        shift = int(torch.randint(-SHIFT, SHIFT + 1, ()))
        q = network(X[rows].roll(shift, dims=2))[range(BATCH), actions[rows]]
        optimizer.zero_grad()
        nn.functional.binary_cross_entropy_with_logits(q, good[rows]).backward()
        optimizer.step()
    with torch.no_grad():
        fitted = (network(X)[range(len(X)), actions] > 0) == good
        parts = np.array_split(log.X_test, 10)
        chosen = torch.cat([network(tensor(part)).argmax(1) for part in parts])
    return {
        "success": log.solved(chosen.numpy()),
        "fitted": float(fitted.float().mean()),
    }


NETWORK = Benchmark("convolution", ["torch", "scikit-image"])

if __name__ == "__main__":
    args = flags(__doc__, trials=5)
    grid = {"task": TASKS}
    NETWORK.record(NETWORK.run(trial, grid, trials=args.trials, jobs=args.jobs))
