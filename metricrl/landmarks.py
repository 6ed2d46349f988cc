"""Features from images: find patches that recur and move, and say where they lie.

`Landmarks` checks and scales the images. Below it they are (n, h, c, w), and patches
(k, s, c, s), both in whole levels of 255. `choose` picks the patches, and `match`
finds them.
"""

import warnings
from itertools import combinations
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.ndimage import maximum_filter
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from .validation import Array, Seed, all_or_nothing, check_count, draw_seed

SAMPLE = 64  # images that a fit looks at
MAX_PIXELS = 500_000  # 800 x 600 fits
MAX_CHANNELS = 16
SIDES = (2, 3, 5, 8)  # of the patches, in pixels
STEPS = (1, 24, 48, 96)  # of 255: how coarsely patches are rounded to find repeats
HASHED = 10  # values of a patch; with more, noise would break every repeat
SOURCES, PEAKS = 8, 12  # images that give candidates, and how many of each side
REFINED = 32  # images from which a candidate is redrawn
LOW = 0.2  # the quantile, over images, that stands for a good match or a hard rival
CONTRAST = 2.0  # the least that a landmark has
JITTER = 1.5  # pixels: an offset that varies less is constant
ROUNDING = 1 / 12  # the mean squared error of rounding to whole levels
CACHE = 2**17  # values that are worked on at once
SPAN = 3  # an object spans at most one part in this many of an image


def describe(places: Array) -> Array:
    """Turn places, (n, k, 2), into features, which are NaN where a place is."""
    first, second = np.triu_indices(places.shape[1], 1)
    offsets = places[:, second] - places[:, first]
    parts = places, offsets, ~np.isnan(places[..., 0])
    return np.hstack([part.reshape(len(places), -1) for part in parts])


class Landmarks(TransformerMixin, BaseEstimator):
    r"""Describe an image by where a few small patches are found in it.

    A landmark is a patch p, 2 to 8 pixels wide, that turns up in many images, in one
    place in each, and moves. Its place in an image is

    .. math:: \arg\min_u \lVert x_u - p \rVert^2,

    where :math:`x_u` is the patch at u; nearby places that match about as well are
    averaged. The features are each landmark's row and column, the offsets between
    every pair, and whether each was seen. The place and offsets of a landmark that
    was not seen take their means. No reward is used: follow it with :class:`QMetric`,
    which chooses among the features.

    It finds objects that keep their look, are in view in a good share of the images,
    and span from 2 pixels to a third of the image. It warns if there are none.

    Parameters
    ----------
    n_landmarks : int, default=12
        The most landmarks to keep, the clearest first. Of patches that move together
        it keeps one, so there is about one landmark for each moving object.
    random_state : int, Generator, RandomState or None, default=None
        Draws the 64 images that a fit looks at, and the candidate patches.

    Attributes
    ----------
    patches_ : list of k ndarrays of shape (s, s, c)
        The landmarks, in the units of the images.
    contrast_ : ndarray of shape (k,)
        How many times closer each one's match is, typically, than any other part of
        an image. It is 1 for a patch that does not stand out.
    tolerance_ : ndarray of shape (k,)
        The root mean square difference, in 255ths of the range, up to which each
        counts as seen.
    range_ : ndarray of shape (2, c)
        The least and the greatest value of each channel, but for rare extremes.
    mean_ : ndarray of shape (k * (k + 2),)
        The mean of each feature, over the images in which it was seen.
    image_shape_ : tuple of int
        The height, the width and the number of channels.
    """

    def __init__(self, n_landmarks: int = 12, *, random_state: Seed = None) -> None:
        self.n_landmarks = n_landmarks
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Find the landmarks. If this fails, an earlier fit is left as it was.

        Parameters
        ----------
        X : array-like of shape (n, h, w) or (n, h, w, c)
            Images of any dtype and range, with at most 500,000 pixels and 16 channels.
        y : ignored

        Returns
        -------
        self
        """
        most, images = check_count(self.n_landmarks, "n_landmarks"), check_images(X)
        rng = np.random.default_rng(draw_seed(self.random_state))
        sample = images[rng.permutation(len(images))[:SAMPLE]]
        with all_or_nothing(self):
            self.image_shape_ = sample.shape[1:]
            low = np.quantile(sample.min(axis=(1, 2)).astype(float), 0.1, axis=0)
            high = np.quantile(sample.max(axis=(1, 2)).astype(float), 0.9, axis=0)
            self.range_ = np.array([low, np.where(high > low, high, low + 1)])
            patches, *scores = zip(
                *choose(self._levels(sample), rng)[:most], strict=True
            )
            unit = np.ptp(self.range_, axis=0) / 255
            self.patches_ = [low + (p.swapaxes(1, 2) + 128) * unit for p in patches]
            self.contrast_, self.tolerance_ = np.array(scores)
            features = np.ma.masked_invalid(describe(self.locate(sample)))
            self.mean_ = features.mean(axis=0).filled(0)
        return self

    def locate(self, X: ArrayLike) -> Array:
        """Find each landmark in images like those of the fit.

        Returns
        -------
        ndarray of shape (n, k, 2)
            The row and the column of each patch's centre; NaN if it was not seen.
        """
        check_is_fitted(self)
        images = check_images(X, self.image_shape_)
        places = np.empty((len(images), len(self.patches_), 2))
        sides = np.array([len(patch) for patch in self.patches_])
        batch = 1 + 4 * CACHE // images[0].size  # so that memory does not grow with n
        groups = [np.flatnonzero(sides == side) for side in set(sides)]
        stacks = [self._levels(np.array([self.patches_[i] for i in g])) for g in groups]
        for start in range(0, len(images), batch):
            levels = self._levels(images[start : start + batch])
            for group, patches in zip(groups, stacks, strict=True):
                found, best, _ = match(levels, patches)
                found[best > self.tolerance_[group]] = np.nan
                places[start : start + batch, group] = found
        return places

    def transform(self, X: ArrayLike) -> Array:
        """Describe images like those of the fit.

        Returns
        -------
        ndarray of shape (n, k * (k + 2))
            In pixels, and in the order of ``get_feature_names_out``.
        """
        features = describe(self.locate(X))
        return np.where(np.isnan(features), self.mean_, features)

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """Name the features, as in "L0 row", "L2-L0 column" and "L1 seen"."""
        check_is_fitted(self)
        each = [f"L{i}" for i in range(len(self.patches_))]
        pairs = [f"{second}-{first}" for first, second in combinations(each, 2)]
        names = [f"{of} {line}" for of in each + pairs for line in ("row", "column")]
        return np.array(names + [f"{of} seen" for of in each], dtype=object)

    def _levels(self, images: Array) -> Array:
        """Map (n, h, w, c) to (n, h, c, w), in 256 whole levels about 0.

        Sums of small whole numbers are exact, so equal patches match exactly.
        """
        levels = images.swapaxes(2, 3).astype(np.result_type(images, np.float32), "C")
        low, high = self.range_[..., None].astype(levels.dtype)
        levels -= low
        levels *= 255 / (high - low)
        np.rint(levels.clip(-255, 510, out=levels), out=levels)
        levels -= 128
        return levels.astype(np.float32, copy=False)


def check_images(X: ArrayLike, shape: tuple[int, ...] | None = None) -> Array:
    """Return finite images as (n, h, w, c), uncopied; each of `shape`, if given."""
    try:
        given = np.asarray(X)
    except ValueError:
        raise ValueError("The images of X must all have one size.") from None
    if given.ndim not in (3, 4) or not given.size:
        raise ValueError(
            f"X must be images, (n, h, w) or (n, h, w, c), and not a table; got shape "
            f"{given.shape}. Reshape flattened images, and pass one image as X[None]."
        )
    if given.dtype.kind not in "biuf":
        raise ValueError(f"X must hold real numbers; got dtype {given.dtype}.")
    images = given if given.ndim == 4 else given[..., None]
    h, w, c = images.shape[1:]
    if c > MAX_CHANNELS or h <= 4 < c:
        raise ValueError(
            f"X has shape {given.shape}, but channels must come last, and the limit is "
            f"{MAX_CHANNELS}. If they come first, pass np.moveaxis(X, 1, -1)."
        )
    if shape is not None and (h, w, c) != shape:
        raise ValueError(
            f"The fit saw images of (height, width, channels) = {shape}, but X has "
            f"shape {given.shape}. Pass one image as X[None]."
        )
    if min(h, w) <= 4:
        raise ValueError(
            f"X has shape {given.shape}, but images must be at least 5 x 5. Pass one "
            "colour image as X[None]."
        )
    if h * w > MAX_PIXELS:
        raise ValueError(
            f"An image of {h} x {w} has {h * w:,} pixels; the limit is {MAX_PIXELS:,}. "
            "Crop or shrink the images."
        )
    if given.dtype.kind == "f" and not np.isfinite([given.min(), given.max()]).all():
        raise ValueError("X contains NaN or infinity.")
    return images


def patch_codes(images: Array, side: int, step: int, rng: np.random.Generator) -> Array:
    """Number the patch at each place, (n, rows, columns), so that repeats are equal.

    Patches are the same if a few of their values are, once rounded to `step`.
    """
    windows = sliding_window_view(images, (side, side), axis=(1, 3))
    n, h, channels, w = windows.shape[:4]
    hashes = np.zeros((n, h, w), np.int64)
    for value in rng.permutation(channels * side**2)[:HASHED]:
        channel, row, column = np.unravel_index(value, (channels, side, side))
        rounded = np.floor(windows[:, :, channel, :, row, column] / step + rng.random())
        hashes += rounded.astype(np.int64) * rng.integers(2**62)
    return np.unique_inverse(hashes).inverse_indices


def votes(codes: Array) -> Array:
    """Let the images vote on each patch. Return the tally at each place of the first.

    An image votes for a patch that it shows somewhere new, against one that it shows
    in places far apart, and not at all on one that has stayed where it was.
    """
    n, h, w = codes.shape
    rows, columns = np.divmod(np.arange(h * w), w)
    tally, where = np.zeros(codes.max() + 1), np.full(codes.max() + 1, -1)
    for shown in codes.reshape(n, -1):
        patches, first, patch_at = np.unique(shown, True, True)
        far = abs(rows - rows[first][patch_at]) > h // SPAN
        far |= abs(columns - columns[first][patch_at]) > w // SPAN
        scattered = np.bincount(patch_at, far) > 0
        moved = first != where[patches]
        tally[patches] += np.where(scattered, -1, moved)
        where[patches] = first
    return tally.clip(min=0)[codes[:SOURCES]]


def propose(images: Array, side: int, rng: np.random.Generator) -> Array:
    """Return the patches at the peaks of the votes in a few images, (k, s, c, s)."""
    total = np.sum([votes(patch_codes(images, side, s, rng)) for s in STEPS], axis=0)
    total = total + rng.random(total.shape)  # breaks ties
    total *= total == maximum_filter(total, (1, 7, 7))
    peaks = np.argsort(-total.reshape(len(total), -1))[:, :PEAKS]
    rows, columns = np.divmod(peaks, total.shape[2])
    patches = cut(images[:SOURCES], rows, columns, side)
    return np.unique(np.concatenate(patches), axis=0)


def cut(images: Array, rows: Array, columns: Array, side: int) -> Array:
    """Cut k patches from each image by their corners, (n, k), as (n, k, s, c, s)."""
    windows = sliding_window_view(images, (side, side), axis=(1, 3))
    return windows[np.arange(len(images))[:, None], rows, :, columns].swapaxes(2, 3)


def refine(images: Array, patches: Array) -> Array:
    """Replace each patch by the median of its closer matches, which has less noise."""
    side = patches.shape[1]
    places, best, _ = match(images, patches)
    corners = np.rint(places - (side - 1) / 2).astype(int)
    found = cut(images, corners[..., 0], corners[..., 1], side)
    closest = np.argsort(best, axis=0, kind="stable")[: 1 + len(images) // 4]
    medians = np.median(found[closest, np.arange(len(patches))], axis=0)
    return np.unique(np.rint(medians), axis=0)


def stand_out(best: Array, rival: Array) -> tuple[Array, Array]:
    """Return each patch's contrast and tolerance, (k,), from its matches, (n, k).

    The contrast is the geometric mean over images of far / best, each ratio held
    between 1 and far / close. The tolerance is halfway from close to far.
    """
    close, far = np.quantile([best, rival], LOW, axis=1)
    ratios = np.maximum(far / np.maximum(best, close), 1)
    return np.exp(np.log(ratios).mean(axis=0)), (close + far) / 2


def move_together(track: Array, other: Array) -> bool:
    """Say whether two tracks, (n, 2) with NaN where unseen, mostly keep one offset."""
    offsets = (track - other)[~np.isnan(track + other)[:, 0]]
    if not len(offsets):
        return False
    strays = abs(offsets - np.median(offsets, axis=0)).max(axis=1) > JITTER
    return bool(strays.mean() < 0.25)


def choose(images: Array, rng: np.random.Generator) -> list[tuple[Array, float, float]]:
    """Return the patches that stand out, move, and copy no clearer one.

    Each comes with its contrast and its tolerance.
    If there are none, warn, and return the closest thing to one.
    """
    patches, matches = [], []
    for side in (side for side in SIDES if side <= min(images.shape[1::2])):
        proposed = refine(images[:REFINED], propose(images, side, rng))
        patches += list(proposed)
        matches.append(match(images, proposed))
    tracks, best, rival = map(np.hstack, zip(*matches, strict=True))
    contrast, tolerance = stand_out(best, rival)
    tracks[best > tolerance] = np.nan
    clearest = np.argsort(-contrast, kind="stable")
    kept: list[int] = []
    for i in clearest[contrast[clearest] > CONTRAST]:
        others = [np.zeros(2), *(tracks[:, j] for j in kept)]  # the first stands still
        if not any(move_together(tracks[:, i], other) for other in others):
            kept.append(i)
    if not kept:
        warnings.warn(
            "Nothing stands out in these images: no patch recurs, in one place in "
            "each, and moves. The features are unlikely to be of use.",
            stacklevel=3,
        )
    return [(patches[i], contrast[i], tolerance[i]) for i in kept or clearest[:1]]


def distances(images: Array, patches: Array) -> Array:
    """Return |x - p|^2 - |p|^2 for every patch p, at every place x of every image.

    The result has shape (n, h - s + 1, k, w - s + 1). With the squares of the pixels
    as one more channel, it is one matrix product.
    """
    k, side = patches.shape[:2]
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
    for start in range(0, len(images), batch):
        D = distances(images[start : start + batch], patches)
        least = np.minimum.reduceat(D.ravel(), np.arange(0, D.size, D.shape[3]))
        rows.append(least.reshape(D.shape[:3]).swapaxes(1, 2))  # D.min(3), but faster
        columns.append(D.min(axis=1))
    return np.concatenate(rows), np.concatenate(columns)


def match(images: Array, patches: Array) -> tuple[Array, Array, Array]:
    """Find k patches, (k, s, c, s), in n images, (n, h, c, w).

    Returns
    -------
    places : ndarray of shape (n, k, 2)
        The mean row and column of the places that match about as well as the best.
    best, rival : ndarray of shape (n, k)
        The root mean square difference at the best place, and at the best of those
        more than a third of the image away from it.
    """
    squares, axes = np.sum(patches**2, axis=(1, 2, 3))[:, None], []
    for line, length in zip(profiles(images, patches), images.shape[1::2], strict=True):
        error = np.maximum(line + squares, 0) / patches[0].size + ROUNDING
        index = np.arange(error.shape[2])
        near = abs(index - error.argmin(2, keepdims=True)) <= length // SPAN
        axes.append((error, near, index))
    best = error.min(2).astype(float)
    rival = np.minimum(*(e.min(2, where=~near, initial=255**2) for e, near, _ in axes))
    places, limit = [], np.maximum(np.sqrt(best * rival), best)[..., None]
    for error, near, index in axes:
        matches = near & (error <= limit)
        places.append(np.sum(matches * index, axis=2) / matches.sum(axis=2))
    centres = np.stack(places, axis=2) + (patches.shape[1] - 1) / 2
    return centres, np.sqrt(best), np.sqrt(rival)
