"""Landmarks: check the images, scale them, and name what is found in them."""

from itertools import combinations
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from ..validation import Array, Seed, all_or_nothing, check_count, draw_seed
from .candidates import choose
from .matching import CACHE, match

SAMPLE = 64  # images that a fit looks at
MAX_PIXELS = 500_000  # 800 x 600 fits
MAX_CHANNELS = 16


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
