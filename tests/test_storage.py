"""A pickle names no private class, and carries its format."""

import io
import pickle

import gymnasium
import numpy as np
import pytest
from sklearn.tree import DecisionTreeRegressor

import metricrl
from metricrl import FittedQ, KernelPolicy, NeighborPolicy, QMetric


class PublicOnly(pickle.Unpickler):
    def find_class(self, module, name):
        assert not module.startswith("metricrl") or name in metricrl.__all__, name
        return super().find_class(module, name)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [
        KernelPolicy(QMetric()),
        NeighborPolicy(QMetric()),
        FittedQ(QMetric()),
        FittedQ(
            QMetric("gap"), regressor=DecisionTreeRegressor(max_depth=2), gamma=0.5
        ),
    ],
    ids=repr,
)
def test_a_pickle_names_only_public_classes(log, estimator):
    X, y, actions = log[0][:, :4], *log[1:]
    if isinstance(estimator, FittedQ):
        estimator.learn(gymnasium.make("CartPole-v1"), 200)
    else:
        estimator.fit(X, y, actions=actions)
    opened = PublicOnly(io.BytesIO(pickle.dumps(estimator))).load()
    assert np.array_equal(opened.q_values(X), estimator.q_values(X))
    assert vars(opened).keys() == vars(estimator).keys()


def test_a_later_format_is_refused():
    with pytest.raises(ValueError, match="format 7"):
        QMetric().__setstate__(QMetric().__getstate__() | {"_format": 7})


def test_a_later_format_is_named_even_if_it_has_parts_that_we_lack():
    with pytest.raises(ValueError, match="Open it with a later one"):
        QMetric().__setstate__({"_format": 99, "_q": {"_part": "not yet invented"}})
