"""Features from images: find patches that recur and move, and say where they lie.

`Landmarks` checks, shrinks and scales the images. Below it they are (n, h, c, w), and a
patch is (s, c, s), both in whole levels of 255. The images vote on their patches
(`nominate`), the leaders are sought in every image (`match`), and those that behave as
objects are kept (`choose`).
"""

import warnings
from collections.abc import Iterator
from itertools import combinations, product
from math import ceil, sqrt
from typing import Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike
from scipy.ndimage import maximum_filter
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, gen_batches
from sklearn.utils.validation import check_is_fitted

from .validation import Array, Seed, all_or_nothing, check_count, draw_seed

MAX_PIXELS = 500_000  # 800 x 600 fits
MAX_CHANNELS = 16
COARSE = 40_000  # pixels: a larger image is shrunk to this many or fewer
SIDES = (2, 3, 5, 8)  # of the patches, in pixels
STEPS = (1, 40, 64, 96)  # of 255: how coarsely patches are rounded to find repeats
HASHED = 10  # values of a patch; with more, noise would break every repeat
SLOTS = 2**20  # of the hash table that holds the votes
PENALTY = 8  # votes; with fewer, common textures outvote a rare object
SOURCES, NOMINEES, TRIED = 64, 128, 6  # images, their patches, and those tried at once
APART = 21  # pixels: the side of a square in which an image nominates one patch
HARD = 0.2  # the quantile, over images, that stands for a hard rival
CONTRAST = 2.0  # a clear match is this many times closer than its rivals
FEW = 5  # of the closest matches: even a rare object is in view in these
PAIRS = 2000  # of pixels, to tell what moves with a patch
JITTER = 1.0  # pixels: an offset that varies no more is constant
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

    # A pickle of an earlier release has none of these, and so keeps its outputs.
    changes, _block, _weighted = False, 1, False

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
        most, images = check_count(self.n_landmarks, "n_landmarks"), check_images(X)
        rng = np.random.default_rng(draw_seed(self.random_state))
        with all_or_nothing(self):
            h, w, _ = self.image_shape_ = images.shape[1:]
            self._block = min(ceil(sqrt(h * w / COARSE)), min(h, w) // 5)
            self._weighted = True
            low = np.quantile(1.0 * images.min(1).min(1), 0.01, 0, method="higher")
            high = np.quantile(1.0 * images.max(1).max(1), 0.99, 0, method="lower")
            self.range_ = np.array([low, np.where(high > low, high, low + 1)], float)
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
        seen = np.isfinite(places := self._find(images)).mean()
        lost = seen <= self.mean_[-len(self.patches_) :].mean() / 2
        span = (float(images.max()) - float(images.min())) / np.ptp(self.range_)
        # A black object still matches in images that are far too dark.
        if (lost and span > 100) or (images.dtype.kind == "f" and 0 < span < 0.01):
            raise ValueError(
                f"X has the range {images.min():g} to {images.max():g}, but the fit "
                f"saw {self.range_.min():g} to {self.range_.max():g}. Scale them alike."
            )
        if lost and np.isfinite(self._find(images[..., ::-1], CONTRAST)).mean() > seen:
            raise ValueError(
                "The channel order of X is the reverse of the fit's, as BGR is of RGB. "
                "Pass X[..., ::-1]."
            )
        return places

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
        parts = [match(b, patches, self._weighted) for b in self._batches(images)]
        found = np.concatenate(parts)
        found[strictness * found[..., 4] > self.tolerance_] = np.nan
        return found[..., :2] * self._block + (self._block - 1) / 2

    def _batches(self, images: Array) -> Iterator[Array]:
        """Shrink and scale a few images at a time, so that memory does not grow."""
        for rows in gen_batches(len(images), 1 + 4 * CACHE // images[0].size):
            yield self._levels(shrink(images[rows], self._block))

    def _levels(self, images: Array) -> Array:
        """Map (n, h, w, c) to (n, h, c, w), in 256 whole levels about 0.

        Sums of small whole numbers are exact, so equal patches match exactly.
        """
        levels = images.swapaxes(2, 3).astype(np.result_type(images, np.float32), "C")
        low, high = self.range_[..., None].astype(levels.dtype)
        levels -= low
        levels *= 255 / (high - low)
        np.rint(levels.clip(-255, 510, out=levels), out=levels)
        return levels.astype(np.int16) - 128


def shrink(images: Array, block: int) -> Array:
    """Average images, (n, h, w, c), over squares that are `block` pixels wide."""
    if block == 1:
        return images
    for axis in sorted((1, 2), key=lambda axis: -images.strides[axis]):  # for speed
        lines, end = images.swapaxes(0, axis), images.shape[axis] // block * block
        parts = (lines[start:end:block] for start in range(block))
        images = np.swapaxes(sum(parts, np.float32(0)), 0, axis)
    return images / block**2


def check_images(X: ArrayLike, shape: tuple[int, ...] | None = None) -> Array:
    """Return finite images as (n, h, w, c), uncopied; each of `shape`, if given."""
    try:
        given = np.asarray(X)
    except ValueError:
        raise ValueError("The images of X must all have one size.") from None
    if given.ndim not in (3, 4) or not given.size:
        raise ValueError(
            f"X must be images, (n, h, w) or (n, h, w, c), and not a table; got shape "
            f"{given.shape}. Reshape flattened images, and pass one image as X[None]. "
            "Stack frames after LandmarkObservation, and not before."
        )
    if given.dtype.kind not in "biuf":
        raise ValueError(f"X must hold real numbers; got dtype {given.dtype}.")
    images = given if given.ndim == 4 else given[..., None]
    h, w, c = images.shape[1:]
    if c > MAX_CHANNELS or h <= 4 < c:
        raise ValueError(
            f"X has shape {given.shape}, but channels must come last, and the limit is "
            f"{MAX_CHANNELS}. If they come first, pass np.moveaxis(X, 1, -1). If they "
            "are stacked frames, stack after LandmarkObservation, and not before."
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


def patch_codes(images: Array, side: int, step: int, seed: int) -> Iterator[Array]:
    """Hash the patch at each place of each image, so that repeats get the same code.

    Patches count as the same if a few of their values are, once rounded to `step`.
    """
    rng, shape = np.random.default_rng(seed), (side, images.shape[2], side)
    hashed = rng.permutation(list(np.ndindex(shape)))[:HASHED]
    salts = rng.integers([step, 2**32], size=(len(hashed), 2)).tolist()
    for rows in gen_batches(len(images), 1 + CACHE // images[0].size):
        windows = sliding_window_view(images[rows], shape, (1, 2, 3))[:, :, 0]
        codes = np.zeros(windows.shape[:3], np.uint32)
        for value, (offset, factor) in zip(hashed, salts, strict=True):
            codes += ((windows[..., *value] + offset) // step).astype("u4") * factor
        yield from (codes // (2**32 // SLOTS)).astype(int)


def votes(images: Array, side: int, step: int, seed: int) -> tuple[Array, Array]:
    """Let each image in turn vote on the patches that it shows, by their codes.

    A patch gains a vote if it has arrived: it was last shown elsewhere, and this place
    has changed by more than noise. It loses several if the image shows it in places far
    apart, as it would a piece of sky; but fewer at a fine `step`, where a repeat is
    stronger evidence.

    Returns the votes for each code, and the last image that showed it, both (SLOTS,).
    """
    tally, last_image, last_row, last_column = np.zeros((SLOTS, 4), np.int32).T
    for i, codes in enumerate(patch_codes(images, side, step, seed)):
        (h, w), (rows, columns) = codes.shape, np.indices(codes.shape, np.int32)
        elsewhere = (last_row[codes] != rows) | (last_column[codes] != columns)
        changed = abs(images[i] - images[i - 1]).max(axis=1)[:h, :w] >= step
        tally[codes[elsewhere & changed]] += 1  # once, however often a code is listed
        # A code that is in several places keeps one, and the rest are compared with it.
        last_image[codes], last_row[codes], last_column[codes] = i, rows, columns
        scattered = abs(last_row[codes] - rows) > h // SPAN
        scattered |= abs(last_column[codes] - columns) > w // SPAN
        tally[codes[scattered]] -= min(PENALTY, 2 * step)
    return tally, last_image


def nominate(images: Array, side: int, step: int, seed: int) -> list[tuple]:
    """List the patches that have the most votes in their neighbourhood, best first.

    They come from the images that last showed the leaders. Each is the median of its
    repeats there, which has less noise than one, and comes with an image and a centre.
    """
    tally, last_image = votes(images, side, step, seed)
    leading = np.zeros(len(images), np.int32)
    np.maximum.at(leading, last_image, tally)
    sources = np.argsort(-leading, kind="stable")[:SOURCES]
    codes = np.array(list(patch_codes(images[sources], side, step, seed)))
    scores = tally[codes] + codes / SLOTS  # so that only repeats tie
    apart = min(APART, min(codes.shape[1:]) // SPAN + 1)
    peaks = np.argwhere(scores == maximum_filter(scores, (1, apart, apart)))
    scores, nominees = scores[*peaks.T], []
    windows = sliding_window_view(images, (side, side), axis=(1, 3))
    for score in np.unique(scores)[::-1][:NOMINEES]:
        repeats = peaks[np.flatnonzero(scores == score)[:SOURCES]]
        shown, rows, columns = sources[repeats[:, 0]], *repeats[:, 1:].T
        patch = np.median(windows[shown, rows, :, columns], axis=0).round()
        nominees.append(
            (patch.swapaxes(0, 1), shown[0], repeats[0, 1:] + (side - 1) / 2)
        )
    return nominees


class Candidate:
    """A patch, judged by its matches in n images, (n, 6), as `match` gives them.

    A match is clear if it is much closer than its rival, and than a hard rival. The
    `track`, (n, 2), has the places of those, and NaN in other images. The `evidence` is
    the log of their contrast, summed, so it grows with every sighting.
    """

    def __init__(self, patch: Array, found: Array) -> None:
        self.patch, self.sizes, (best, rival) = patch, found[:, 2:4], found[:, 4:].T
        # A look-alike is a rival only where the object is in view, which may be seldom.
        in_view = np.argsort(best, kind="stable")[:FEW]
        hard = min(np.quantile(rival, HARD), np.median(rival[in_view]))
        clear = CONTRAST * best < np.minimum(rival, hard)
        close = np.median(best[clear]) if clear.any() else hard
        self.contrast, self.tolerance = hard / close, (close + hard) / 2
        # Chance gives more middling matches than clear ones, and an object does not.
        clear &= 2 * clear.sum() > np.sum(best <= self.tolerance)
        self.evidence = np.log(hard / np.maximum(best[clear], close)).sum()
        self.track = np.where(clear[:, None], found[:, :2], np.nan)

    def is_object(self, images: Array, rng: np.random.Generator) -> bool:
        """Say whether it moves, and takes its own pixels along but not the scenery.

        Between random pairs of images, a pixel goes with it if following the track
        predicts the pixel better than standing still does. Longer moves count for more.
        """
        track, shown = self.track, np.flatnonzero(~np.isnan(self.track[:, 0]))
        moves = shown[1:][np.diff(track[shown] // (2 * JITTER), axis=0).any(axis=1)]
        if len(moves) <= np.log2(len(track)) or not strays(track[moves]).any():
            return False  # the more images, the more coincidences
        a, b = rng.choice(moves, (2, PAIRS))
        size, apart = np.array(images.shape[1::2]), np.hypot(*(track[a] - track[b]).T)

        def carried(reach: Array) -> float:
            """Return the share of pixels in reach that go, less those that stay."""
            places = track[[a, a, b]] + rng.uniform(-reach, reach, (PAIRS, 2))
            rows, columns = np.moveaxis(places.clip(0, size - 1).round(), 2, 0)
            pixels = images[[a, b, b], rows.astype(int), :, columns.astype(int)]
            error_staying, error_going = abs(pixels[1:] - pixels[0]).sum(axis=2)
            return np.average(np.sign(error_staying - error_going), weights=apart)

        own, around = carried(self.sizes[a] / 2), carried(size / SPAN)
        return own > 1 / SPAN**2 and around < 1 / SPAN

    def is_part_of(self, other: Self) -> bool:
        """Say whether it mostly lies within another's match, or moves with it.

        An arrangement counts once however long it lasts, so a rest hides no movement.
        """
        both = np.hstack([self.track, other.track])
        seen = np.flatnonzero(~np.isnan(both).any(axis=1))
        rows = seen[np.unique(both[seen].round(), return_index=True, axis=0)[1]]
        offsets, room = (self.track - other.track)[rows], other.sizes - self.sizes
        outside = (abs(offsets) > room[rows] / 2 + len(self.patch) + JITTER).any(axis=1)
        return len(rows) > 0 and np.mean(outside & strays(offsets)) < 0.25

    def touches(self, patch: Array, image: int, centre: Array) -> bool:
        """Say whether a nominee lies on or beside its match."""
        reach = self.sizes[image] / 2 + len(patch) + JITTER
        return bool((abs(centre - self.track[image]) <= reach).all())


def strays(places: Array) -> Array:
    """Mark the places, (n, 2), that are not at their median. NaN is never marked."""
    return abs(places - np.nanmedian(places, axis=0)).max(axis=1) > JITTER


def choose(images: Array, most: int, rng: np.random.Generator) -> list[Candidate]:
    """Return at most `most` patches that stand out and move, one for each object.

    The leading nominees are tried, those on the objects so found are struck off, and
    the next are tried, until they add nothing. So a rare object gets its turn. If there
    is no object, warn, and return the closest thing to one.
    """
    sides = [side for side in SIDES if side <= min(images.shape[1::2])]
    queues = [nominate(images, *how, draw_seed(rng)) for how in product(sides, STEPS)]
    kept: list[Candidate] = []
    before = -1
    while before < len(kept) < most:
        patches = [patch for queue in queues for patch, _, _ in queue[:TRIED]]
        judged = map(Candidate, patches, match(images, patches).swapaxes(0, 1))
        ranked = sorted([*kept, *judged], key=lambda each: -each.evidence)
        before, kept = len(kept), []
        queues = [queue[TRIED:] for queue in queues]
        for new in ranked:
            if not any(map(new.is_part_of, kept)) and new.is_object(images, rng):
                kept.append(new)
                queues = [[n for n in q if not new.touches(*n)] for q in queues]
    if not kept:
        warnings.warn(
            "Nothing stands out in these images: no patch recurs, in one place in "
            "each, and moves. The features are unlikely to be of use.",
            stacklevel=3,
        )
    return kept[:most] or ranked[:1]


def distances(images: Array, patches: Array) -> Array:
    """Return |x - p|^2 - |p|^2 for every patch p, at every place x of every image.

    The result has shape (n, h - s + 1, k, w - s + 1). With the squares of the pixels
    as one more channel, it is one matrix product.
    """
    (k, side), images = patches.shape[:2], images.astype(np.float32)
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


def match(images: Array, patches: list[Array], weighted: bool = True) -> Array:
    """Find k patches of any sides in n images. Return six numbers each, (n, k, 6).

    The first two are the mean row and column of the places that match about as well as
    the best, `weighted` by how well. Then come the rows and the columns that those
    matches cover. Last are the root mean square differences at the best place, and at
    its rival: the best of those more than a third of the image away.
    """
    found = np.empty((len(images), len(patches), 6))
    for side in set(map(len, patches)):
        group = [i for i, patch in enumerate(patches) if len(patch) == side]
        stack = np.array([patches[i] for i in group], np.float32)
        squares, axes = np.sum(stack**2, axis=(1, 2, 3))[:, None], []
        for line in profiles(images, stack):
            error = np.maximum(line + squares, 0) / stack[0].size + ROUNDING
            apart = abs(np.arange(error.shape[2]) - error.argmin(2, keepdims=True))
            axes.append((error, apart <= (error.shape[2] + side - 1) // SPAN))
        best = error.min(2, keepdims=True).astype(float)
        rivals = (
            e.min(2, keepdims=True, where=~near, initial=255**2) for e, near in axes
        )
        rival = np.minimum(*rivals)
        for axis, (error, near) in enumerate(axes):
            weights = near * np.maximum(best + rival / CONTRAST**2 - error, 0) ** 2
            if not weighted:
                weights = near & (error <= np.maximum(np.sqrt(best * rival), best))
            centres = np.arange(error.shape[2]) + (side - 1) / 2
            found[:, group, axis] = (weights * centres).sum(2) / weights.sum(2)
            found[:, group, 2 + axis] = np.count_nonzero(weights, axis=2) + side - 1
        found[:, group, 4:] = np.sqrt(np.dstack([best, rival]))
    return found
