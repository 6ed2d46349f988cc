"""Let images vote for the patches that recur in them, and move."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import maximum_filter
from sklearn.utils import gen_batches

from ..validation import Array
from .locating import CACHE, SPAN

HASHED = 10  # values of a patch; with more, noise would break every repeat
SLOTS = 2**20  # of the hash table that holds the votes
PENALTY = 8  # votes; with fewer, common textures outvote a rare object
APART = 21  # pixels: the side of a square in which an image nominates one patch
SOURCES = 64  # images from which patches are nominated
NOMINEES = 128  # of each size and coarseness


class Nominee(NamedTuple):
    """A patch, and one place where it was seen."""

    patch: Array
    image: int
    centre: Array  #: Its row and column in that image.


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
        h, w = codes.shape
        rows, columns = np.indices(codes.shape, np.int32)
        elsewhere = (last_row[codes] != rows) | (last_column[codes] != columns)
        changed = abs(images[i] - images[i - 1]).max(axis=1)[:h, :w] >= step
        tally[codes[elsewhere & changed]] += 1  # once, however often a code is listed
        # A code that is in several places keeps one, and the rest are compared with it.
        last_image[codes], last_row[codes], last_column[codes] = i, rows, columns
        scattered = abs(last_row[codes] - rows) > h // SPAN
        scattered |= abs(last_column[codes] - columns) > w // SPAN
        tally[codes[scattered]] -= min(PENALTY, 2 * step)
    return tally, last_image


def nominate(images: Array, side: int, step: int, seed: int) -> list[Nominee]:
    """List the patches that have the most votes in their neighbourhood, best first.

    They come from the images that last showed the leaders. Each is the median of its
    repeats there, which has less noise than one.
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
        shown, rows, columns = sources[repeats[:, 0]], repeats[:, 1], repeats[:, 2]
        patch = np.median(windows[shown, rows, :, columns], axis=0).round()
        centre = repeats[0, 1:] + (side - 1) / 2
        nominees.append(Nominee(patch.swapaxes(0, 1), shown[0], centre))
    return nominees
