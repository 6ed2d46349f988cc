"""Find where given patches lie in images."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from sklearn.utils import gen_batches

from ..validation import Array

CONTRAST = 2.0  # a clear match is this many times closer than its rivals
ROUNDING = 1 / 12  # the mean squared error of rounding to whole levels
CACHE = 2**17  # values that are worked on at once
SPAN = 3  # an object spans at most one part in this many of an image


def distances(images: Array, patches: Array) -> Array:
    """Return |x - p|^2 - |p|^2 for every patch p, at every place x of every image.

    The result has shape (n, h - s + 1, k, w - s + 1). With the squares of the pixels
    as one more channel, it is one matrix product.
    """
    k, side = patches.shape[:2]
    images = images.astype(np.float32)
    squares = np.einsum("nhcw,nhcw->nhw", images, images)[:, :, None]
    images = np.concatenate([images, squares], axis=2)
    weights = np.concatenate([-2 * patches, np.ones_like(patches[:, :, :1])], axis=2)
    depth, places = weights[0].size, images.shape[3] - side + 1
    strips = sliding_window_view(images, places, 3).reshape(len(images), -1, places)
    windows = sliding_window_view(strips, depth, 1)[:, :: depth // side]
    return weights.reshape(k, depth) @ windows.swapaxes(2, 3)


def profiles(images: Array, patches: Array) -> tuple[Array, Array]:
    """Return the least of the `distances` in each row and column, (n, k, places)."""
    rows, columns = [], []
    batch = 1 + CACHE // (images[0].size + len(patches) * images[0, :, 0].size)
    for some in gen_batches(len(images), batch):
        D = distances(images[some], patches)
        least = np.minimum.reduceat(D.ravel(), np.arange(0, D.size, D.shape[3]))
        rows.append(least.reshape(D.shape[:3]).swapaxes(1, 2))  # D.min(3), but faster
        columns.append(D.min(axis=1))
    return np.concatenate(rows), np.concatenate(columns)


class Matches(NamedTuple):
    """How k patches match n images. For one patch, the axis of k is left out."""

    places: Array  #: The row and the column of the centre, shape (n, k, 2).
    sizes: Array  #: The rows and the columns that good matches cover, (n, k, 2).
    best: Array  #: The root mean square difference at the best place, (n, k).
    rival: Array  #: The same at the best place over a third of the image away.

    def of(self, patch: int) -> "Matches":
        """Return the matches of one patch."""
        return Matches._make(field[:, patch] for field in self)


#: From the errors along one axis, the least and its rival, to each place's weight.
Weighting: TypeAlias = Callable[[Array, Array, Array], Array]


def nearly_best(errors: Array, best: Array, rival: Array) -> Array:
    """Weigh the places that match about as well as the best, by how well they do."""
    return np.maximum(best + rival / CONTRAST**2 - errors, 0) ** 2


def match(
    images: Array, patches: list[Array], weighting: Weighting = nearly_best
) -> Matches:
    """Find k patches of any sides in n images, each at a weighted mean of places."""
    places, sizes = np.empty((2, len(images), len(patches), 2))
    differences = np.empty((len(images), len(patches), 2))
    for side in set(map(len, patches)):
        group = [i for i, patch in enumerate(patches) if len(patch) == side]
        stack = np.array([patches[i] for i in group], np.float32)
        squares = np.sum(stack**2, axis=(1, 2, 3))[:, None]
        # Mean squared errors: the least in each row, and then in each column.
        errors = [
            np.maximum(line + squares, 0) / stack[0].size + ROUNDING
            for line in profiles(images, stack)
        ]
        nears = [_near_best(error, side) for error in errors]
        best = errors[1].min(axis=2, keepdims=True).astype(float)
        rivals = [
            error.min(axis=2, keepdims=True, where=~near, initial=255**2)
            for error, near in zip(errors, nears, strict=True)
        ]
        rival = np.minimum(*rivals)
        for axis, (error, near) in enumerate(zip(errors, nears, strict=True)):
            weights = near * weighting(error, best, rival)
            centres = np.arange(error.shape[2]) + (side - 1) / 2
            places[:, group, axis] = (weights * centres).sum(2) / weights.sum(2)
            sizes[:, group, axis] = np.count_nonzero(weights, axis=2) + side - 1
        differences[:, group] = np.sqrt(np.dstack([best, rival]))
    return Matches(places, sizes, best=differences[..., 0], rival=differences[..., 1])


def _near_best(errors: Array, side: int) -> Array:
    """Mark the places, (n, k, places), that one object could share with the best."""
    count = errors.shape[2]
    apart = abs(np.arange(count) - errors.argmin(axis=2, keepdims=True))
    return apart <= (count + side - 1) // SPAN
