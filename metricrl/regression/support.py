"""Where has a log tried each action? A policy that cannot experiment stays there.

A regression fills in Q wherever it is asked, even for an action that is not allowed
there. So a classification tree divides the states into regions in which the log chose
differently. It sees every feature, since what allows an action need not affect Q.
"""

import warnings
from typing import NamedTuple

import numpy as np
from sklearn.tree import DecisionTreeClassifier

from ..data.hashing import number_rows
from ..storage import stored
from ..threads import FILTERS
from ..validation import Array

CELLS = 2_000_000  # of the sample of states that the tree is grown on


@stored("regions")
class Regions(NamedTuple):
    """A tree of k nodes, as plain arrays. Its leaves are the regions."""

    column: Array  #: That a node tests, or -1 for a leaf: shape (k,).
    threshold: Array  #: Shape (k,).
    children: Array  #: For states at or under the threshold, and over it: (k, 2).
    surprise: float  #: The most, in nats, that chance is likely to explain.

    def __call__(self, X: Array) -> Array:
        """Return the leaf, (n,), of each state, (n, d)."""
        node = np.zeros(len(X), int)
        while len(rows := np.flatnonzero(self.column[node] >= 0)):
            at = node[rows]
            over = X[rows, self.column[at]] > self.threshold[at]
            node[rows] = self.children[at, over.astype(int)]
        return node


@stored("support")
class Support(NamedTuple):
    """How often a log took each of A actions in each region."""

    regions: Regions
    counts: Array  #: Shape (k, A).

    def add(self, X: Array, actions: Array) -> "Support":
        """Count more states, (n, d), and their actions, (n,), numbered from 0."""
        counts = self.counts.copy()
        np.add.at(counts, (self.regions(X), actions), 1)
        return self._replace(counts=counts)

    def __call__(self, X: Array) -> Array:
        """Mark the actions that the log supports, (n, A), in states, (n, d).

        An action with the share s of the whole log would miss a region's m rows with
        probability (1 - s)^m. If it did miss them, and that is too small to be chance,
        the log avoids it there.
        """
        return self._allowed()[self.regions(X)]

    def deciders(self) -> list[int]:
        """Return the features that lead to regions where the log avoids an action."""
        column, children = self.regions.column, self.regions.children
        avoids = np.sum(~self._allowed(), axis=1) > 0
        for node in np.flatnonzero(column >= 0)[::-1]:  # a child follows its parent
            avoids[node] = avoids[children[node]].any()
        return list(dict.fromkeys(column[avoids & (column >= 0)].tolist()))

    def _allowed(self) -> Array:
        shares = self.counts.sum(axis=0) / self.counts.sum()
        p_value = (1 - shares) ** self.counts.sum(axis=1, keepdims=True)
        return (self.counts > 0) | (p_value > np.exp(-self.regions.surprise))


def find_support(
    X: Array, actions: Array, groups: Array | None, rng: np.random.Generator
) -> Support:
    """Find where a log of states, (n, d), has tried its actions, (n,).

    If no group has had two actions, each was given its own just once, and counts once.
    Without `groups`, (n,), the copies of a state are one.
    """
    groups = number_rows(X) if groups is None else groups
    _, first, group, _ = np.unique_all(groups)
    if len(first) < len(X) and (actions == actions[first][group]).all():
        X, actions = X[first], actions[first]
    regions = find_regions(X, actions, rng)
    counts = np.zeros((len(regions.column), actions.max() + 1), int)
    return Support(regions, counts).add(X, actions)


def find_regions(X: Array, actions: Array, rng: np.random.Generator) -> Regions:
    """Divide states, (n, d), by the actions that were taken in them, (n,).

    A split must raise the actions' log likelihood by more than it costs to describe:
    the log of the number of possible splits, and a nat for each action's new share.
    """
    rows = rng.permutation(len(X))[: 1 + CELLS // X.shape[1]]
    sample = X[rows].astype(float)
    # The tree works in single precision, so it is given each column's ranks.
    distinct, ranks = zip(*map(np.unique_inverse, sample.T), strict=True)
    surprise = float(np.log(sample.size))
    bits = (surprise + actions.max() + 1) / np.log(2)
    grower = DecisionTreeClassifier(
        criterion="entropy",
        min_impurity_decrease=bits / len(rows),
        random_state=int(rng.integers(2**31)),
    )
    with FILTERS, warnings.catch_warnings(action="ignore"):  # of very many actions
        tree = grower.fit(np.transpose(ranks), actions[rows]).tree_
    column = tree.feature.clip(-1)
    thresholds = [
        np.interp(rank, np.arange(len(distinct[j])), distinct[j])
        for j, rank in zip(column, tree.threshold, strict=True)
    ]
    return Regions(
        column=column,
        threshold=np.array(thresholds),
        children=np.column_stack([tree.children_left, tree.children_right]),
        surprise=surprise,
    )
