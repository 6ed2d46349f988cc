"""Landmarks: describe an image by where some patches lie in it."""

from collections.abc import Iterator
from itertools import combinations
from math import ceil, sqrt
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils import Tags, gen_batches
from sklearn.utils.validation import check_is_fitted

from ..storage import StoredEstimator
from ..validation import Array, Seed, all_or_nothing, check_count, draw_seed
from .locating import CACHE, CONTRAST, Matches, match
from .pixels import check_images, shrink
from .selection import choose

COARSE = 40_000  # pixels: a larger image is shrunk to this many or fewer


def describe(places: Array) -> Array:
    """Turn places, (n, k, 2), into features, which are NaN where a place is."""
    first, second = np.triu_indices(places.shape[1], 1)
    offsets = places[:, second] - places[:, first]
    parts = places, offsets, ~np.isnan(places[..., 0])
    return np.hstack([part.reshape(len(places), -1) for part in parts])


class Landmarks(TransformerMixin, StoredEstimator):
    r"""Describe an image by where a few small patches are found in it.

    A landmark is a patch p, 2 to 8 pixels wide, that turns up again and again, in one
    place in an image, and moves. Its place in an image is

    .. math:: \arg\min_u \lVert x_u - p \rVert^2,

    where :math:`x_u` is the patch at u, refined to a fraction of a pixel by a weighted
    mean of the nearby places that match about as well. The features are each landmark's
    row and column, the offsets between every pair, and whether each was seen. The place
    and offsets of a landmark that was not seen take their means. No reward is used:
    follow it with :class:`QMetric`, which chooses among the features.

    It finds objects that keep their look and span from 2 pixels to a third of the
    image. One may mostly rest, or seldom be in view, if it is seen to move more often
    than any piece of the background recurs. It warns if there are none. An image of
    more than 40,000 pixels is first averaged over blocks, which then count as its
    pixels, though places are in the image's own.

    Parameters
    ----------
    n_landmarks : int, default=12
        The most landmarks to keep, the clearest first. Of patches that move together
        it keeps one, so there is about one landmark for each moving object.
    changes : bool, default=False
        Read the images of ``transform`` as successive frames, and append each feature's
        change since the frame before. A change is 0 in the first frame, and for a place
        or an offset that was not seen in both. :class:`FittedQ` sets this.
    random_state : int, Generator, RandomState or None, default=None
        Seeds the search for patches that recur.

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

    def __init__(
        self, n_landmarks: int = 12, *, changes: bool = False, random_state: Seed = None
    ) -> None:
        self.n_landmarks = n_landmarks
        self.changes = changes
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array = False, True
        return tags

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Find the landmarks. If this fails, an earlier fit is left as it was.

        Parameters
        ----------
        X : array-like of shape (n, h, w) or (n, h, w, c)
            Images of any dtype and range, with at most 500,000 pixels and 16 channels.
            All of them are searched, in time that is linear in their number.
        y : ignored

        Returns
        -------
        self
        """
        most = check_count(self.n_landmarks, "n_landmarks")
        images = check_images(X)
        rng = np.random.default_rng(draw_seed(self.random_state))
        with all_or_nothing(self):
            h, w, _ = self.image_shape_ = images.shape[1:]
            self._block = min(ceil(sqrt(h * w / COARSE)), min(h, w) // 5)
            low = np.quantile(1.0 * images.min(1).min(1), 0.01, 0, method="higher")
            high = np.quantile(1.0 * images.max(1).max(1), 0.99, 0, method="lower")
            self.range_ = np.array([low, np.where(high > low, high, low + 1)], float)
            darkest, brightest = images.min(axis=(1, 2, 3)), images.max(axis=(1, 2, 3))
            # The highest minimum of any image, and the lowest maximum.
            self._dullest = float(darkest.max()), float(brightest.min())
            kept = choose(np.concatenate(list(self._batches(images))), most, rng)
            unit = np.ptp(self.range_, axis=0) / 255
            self.patches_ = [low + (k.patch.swapaxes(1, 2) + 128) * unit for k in kept]
            self.contrast_ = np.array([k.contrast for k in kept])
            self.tolerance_ = np.array([k.tolerance for k in kept])
            features = np.ma.masked_invalid(describe(self._find(images)))
            self.mean_ = features.mean(axis=0).filled(0)
        return self

    def locate(self, X: ArrayLike) -> Array:
        """Find each landmark in images like those of the fit.

        It is an error if the landmarks are lost because the images have another range,
        or their colours in the reverse order.

        Returns
        -------
        ndarray of shape (n, k, 2)
            The row and the column of each patch's centre; NaN if it was not seen.
        """
        check_is_fitted(self)
        images = check_images(X, self.image_shape_)
        places = self._find(images)
        seen = np.isfinite(places).mean()
        lost = seen <= self.mean_[-len(self.patches_) :].mean() / 2
        if self._has_another_range(images, seen if lost else None):
            raise ValueError(
                f"X has the range {images.min():g} to {images.max():g}, but the fit "
                f"saw {self.range_.min():g} to {self.range_.max():g}. Scale them alike."
            )
        if lost and self._surely_seen(images[..., ::-1]) > seen:
            raise ValueError(
                "The channel order of X is the reverse of the fit's, as BGR is of RGB. "
                "Pass X[..., ::-1]."
            )
        return places

    def _has_another_range(self, images: Array, seen: float | None) -> bool:
        """Say whether images were scaled otherwise than the fit's.

        `seen` is the share of landmarks that was found, or None if that is as usual.
        """
        low, high = float(images.min()), float(images.max())
        least, most = self.range_.min(), self.range_.max()
        span = (high - low) / (most - least)
        # A black object still matches in images that are far too dark.
        if images.dtype.kind == "f" and 0 < span < 0.01:
            return True
        if seen is None or not span:
            return False
        slack = (most - least) / 10
        lightest_low, darkest_high = self._dullest
        usual_low = least - slack <= low <= lightest_low + slack
        usual_high = darkest_high - slack <= high <= most + slack
        if usual_low and usual_high:
            return False
        return span > 100 or self._surely_seen(least + (images - low) / span) > seen

    def _surely_seen(self, images: Array) -> float:
        """Return the share of landmarks that match far within their tolerance."""
        return float(np.isfinite(self._find(images, CONTRAST)).mean())

    def transform(self, X: ArrayLike) -> Array:
        """Describe images like those of the fit.

        Returns
        -------
        ndarray of shape (n, k * (k + 2)), or twice as wide with `changes`
            In pixels, and in the order of ``get_feature_names_out``.
        """
        now = describe(self.locate(X))
        features = self._with_changes(now, np.vstack([now[:1], now[:-1]]))
        return features if self.changes else features[:, : len(self.mean_)]

    def get_feature_names_out(self, input_features: object = None) -> Array:
        """Name the features, as in "L0 row", "L2-L0 column" and "L1 seen"."""
        check_is_fitted(self)
        each = [f"L{i}" for i in range(len(self.patches_))]
        pairs = [f"{second}-{first}" for first, second in combinations(each, 2)]
        names = [f"{of} {line}" for of in each + pairs for line in ("row", "column")]
        names += [f"{of} seen" for of in each]
        changes = [f"change in {name}" for name in names if self.changes]
        return np.array(names + changes, dtype=object)

    def _next(self, frame: Array, before: Array | float) -> tuple[Array, Array]:
        """Return one frame's features and changes, and the next call's `before`."""
        (now,) = describe(self.locate(np.asarray(frame)[None]))
        return self._with_changes(now, before), now

    def _with_changes(self, now: Array, before: Array | float) -> Array:
        """Fill in what `describe` left as NaN, and append the changes since before."""
        filled = np.where(np.isnan(now), self.mean_, now)
        return np.hstack([filled, np.nan_to_num(now - before)])

    def _find(self, images: Array, strictness: float = 1) -> Array:
        """Return the places, (n, k, 2), of the matches that are within tolerance."""
        patches = [self._levels(patch[None])[0] for patch in self.patches_]
        found = [self._match(batch, patches) for batch in self._batches(images)]
        places = np.concatenate([each.places for each in found])
        differences = np.concatenate([each.best for each in found])
        places[strictness * differences > self.tolerance_] = np.nan
        return places * self._block + (self._block - 1) / 2

    def _match(self, images: Array, patches: list[Array]) -> Matches:
        """Find patches. `old_pickles.py` overrides this."""
        return match(images, patches)

    def _batches(self, images: Array) -> Iterator[Array]:
        """Shrink and scale a few images at a time, so that memory does not grow."""
        for rows in gen_batches(len(images), 1 + 4 * CACHE // images[0].size):
            yield self._levels(shrink(images[rows], self._block))

    def _levels(self, images: Array) -> Array:
        """Map (n, h, w, c) to (n, h, c, w), in whole levels: -128 to 127 in `range_`.

        Sums of small whole numbers are exact, so equal patches match exactly.
        """
        levels = images.swapaxes(2, 3).astype(np.result_type(images, np.float32), "C")
        low, high = self.range_[..., None].astype(levels.dtype)
        levels -= low
        levels *= 255 / (high - low)
        np.rint(levels.clip(-255, 510, out=levels), out=levels)
        return levels.astype(np.int16) - 128
