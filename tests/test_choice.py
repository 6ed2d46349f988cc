"""The rule that chooses among scored candidates."""

import numpy as np
import pytest

from metricrl.metric.candidates import by_cutting
from metricrl.metric.choice import choose
from metricrl.metric.scoring import clearly_worse, score
from metricrl.regression.log import Log
from metricrl.regression.nystrom import Setting
from metricrl.regression.tuning import Folds

rng = np.random.default_rng(0)
Z = rng.normal(size=(300, 8))
Y = np.sin(Z[:, :1]) + Z[:, 1:2] / 2 + rng.normal(0, 0.2, (300, 1))


def folds_of(groups):
    return Folds(Log(Z, Y, np.zeros(300, int), groups), 300, np.random.default_rng(0))


FOLDS = folds_of(np.arange(300))


def scored(*weights):
    theta = np.pad(np.array(weights, float), (0, 8 - len(weights)))
    return score("slope", theta, Setting(), FOLDS)


PLAIN = scored(*[1] * 8)


def test_idle_features_are_cut_and_a_useful_one_is_not():
    chosen = choose(PLAIN, [scored(1, 0.3, 0.01, 0.002, 0.001)], FOLDS)
    assert np.array_equal(chosen.theta, [1, 0.3, 0, 0, 0, 0, 0, 0])


def test_fewer_features_must_not_cost_more_than_chance():
    assert choose(PLAIN, [scored(1), scored(1, 1)], FOLDS).size == 2


@pytest.mark.parametrize(("errors", "stays"), [(1.5, True), (2.5, False)])
def test_the_plain_metric_stays_unless_beaten_by_two_standard_errors(errors, stays):
    plain = PLAIN._replace(errors=np.ones(300))
    saved = 1e-3 * (np.resize([1.0, -1.0], 300) + errors / np.sqrt(300))
    rival = scored(1, 1)._replace(errors=1 - saved)
    assert (choose(plain, [rival], FOLDS) is plain) == stays


def test_rows_that_err_together_are_less_evidence():
    grouped = folds_of(np.arange(300) // 50)
    rival = PLAIN._replace(errors=PLAIN.errors * (grouped.groups > 0))
    assert clearly_worse(PLAIN, rival, FOLDS)
    assert not clearly_worse(PLAIN, rival, grouped)


def test_each_cut_drops_what_is_at_most_twice_the_least():
    cuts = by_cutting(scored(8, 7, 3, 1.5, 1), FOLDS)
    assert [cut.size for cut in cuts] == [3, 2]


def test_a_candidate_that_errs_more_than_the_plain_metric_is_never_taken():
    plain = PLAIN._replace(errors=np.ones(300))
    good = scored(1, 1)._replace(errors=np.full(300, 0.9))
    spiky = scored(1)._replace(errors=np.r_[100, np.full(299, 0.9)])
    assert not clearly_worse(spiky, good, FOLDS)  # one row is no clear evidence
    assert choose(plain, [good, spiky], FOLDS) is good
