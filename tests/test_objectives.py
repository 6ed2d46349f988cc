from itertools import permutations

import numpy as np
import pytest
from scipy.optimize import approx_fprime
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.neighbors import KNeighborsRegressor
from sklearn.preprocessing import KernelCenterer

from metricrl import QMetric, joint_entropy, objectives, product_kernel
from metricrl.experiment.tasks import game_task
from metricrl.kernel import gram, neighbor_gram
from metricrl.optimizer import entropy_problems
from metricrl.problem import Block, Problem, check_objective, with_q_kernel

rng = np.random.default_rng(0)
X, q = rng.normal(size=(15, 4)), rng.normal(size=(15, 1))
blocks = [Block(X, q, 0.7), Block(X[:9], q[:9], 0.3)]
PROBLEMS = {
    "gap": Problem(blocks, with_q_kernel(objectives.gap)),
    "alignment": Problem(blocks, with_q_kernel(objectives.alignment)),
    "neighbors": Problem(
        [Block(X, np.column_stack([q, q**2, np.ones(15)]) * (1 + X[:, :1] ** 2), 1)],
        objectives.neighbors,
        neighbor_gram,
    ),
}
for alpha in (0.5, 1, 1.01, 2, 5):
    PROBLEMS[f"joint {alpha}"], PROBLEMS[f"marginal {alpha}"] = entropy_problems(
        blocks, alpha
    )


@pytest.mark.parametrize("shape", [(4,), (2, 4)])
@pytest.mark.parametrize("name", PROBLEMS)
def test_gradient_matches_finite_differences(name, shape):
    problem, metric = PROBLEMS[name], np.random.default_rng(1).uniform(0.2, 1, shape)
    numeric = approx_fprime(
        metric.ravel(), lambda m: problem.loss(m.reshape(shape)), 1e-6
    )
    assert np.allclose(problem.evaluate(metric)[1].ravel(), numeric, atol=1e-4)


def test_gap_is_against_the_mean_over_all_permutations():
    K, L = product_kernel(X[:5], 0.2), product_kernel(q[:5], 1)
    shuffled = [np.mean((K * L[np.ix_(p, p)]) ** 2) for p in permutations(range(5))]
    expected = joint_entropy(K, L, 2) + np.log(np.mean(shuffled))
    assert objectives.gap(K, L)[0] == pytest.approx(expected)


def test_alignment_is_a_cosine():
    K, L = product_kernel(X, 0.2), product_kernel(q, 1)
    a, b = (KernelCenterer().fit_transform(M).ravel() for M in (K, L))
    cosine = a @ b / np.linalg.norm(a) / np.linalg.norm(b)
    assert objectives.alignment(K, L)[0] == pytest.approx(-np.log(cosine))


def test_neighbors_is_leave_one_out_kernel_regression():
    model = KNeighborsRegressor(14, weights=lambda d: np.exp(-(d**2)))
    expected = np.mean((cross_val_predict(model, X, q, cv=LeaveOneOut()) - q) ** 2)
    loss, _ = objectives.neighbors(neighbor_gram(X), np.column_stack([q, np.ones(15)]))
    assert loss == pytest.approx(expected)


@pytest.mark.parametrize("factor", [-1, 0, 2])
@pytest.mark.parametrize("objective", [objectives.gap, objectives.alignment])
def test_one_finite_difference_tells_a_wrong_derivative(log, objective, factor):
    def wrong(K, L):
        loss, derivative = objective(K, L)
        return loss, factor * derivative

    blocks, weights = [Block(log[0], gram(log[1][:, None]), 1)], np.ones(6)
    check_objective(Problem(blocks, objective), weights)
    with pytest.raises(ValueError, match="derivative is wrong"):
        check_objective(Problem(blocks, wrong), weights)


@pytest.mark.parametrize(
    ("factor", "offset"), [(1e-8, 0), (1e-4, 0), (1e4, 0), (1, 1e3)]
)
def test_the_units_of_an_objective_do_not_change_the_metric(factor, offset):
    def rescaled(K, L):
        loss, derivative = objectives.alignment(K, L)
        return factor * loss + offset, factor * derivative

    X, y, actions = game_task(25, seed=0)[:3]
    usual = QMetric("alignment").fit(X, y, actions=actions)
    own = QMetric(rescaled).fit(X, y, actions=actions)
    assert np.allclose(own.feature_importances_, usual.feature_importances_, atol=0.01)
    loss = (own.history_[-1]["loss"] - offset) / factor
    assert loss == pytest.approx(usual.history_[-1]["loss"], abs=1e-3)


@pytest.mark.parametrize(
    "objective",
    [
        lambda K, L: -np.vdot(K, L),
        lambda K, L: (-np.vdot(K, L), None),
        lambda K, L: (-L, -np.vdot(K, L)),
        lambda K, L: (-np.vdot(K, L), -L[:2]),
    ],
)
def test_an_objective_without_its_derivative_is_told_what_to_return(log, objective):
    with pytest.raises(TypeError, match="return a pair: the loss.*derivative"):
        QMetric(objective).fit(*log[:2], actions=log[2])
