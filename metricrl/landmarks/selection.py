"""Keep those of the nominated patches that behave as objects do."""

import warnings
from itertools import product
from typing import Self

import numpy as np

from ..validation import Array, draw_seed
from .locating import CONTRAST, SPAN, Matches, match
from .nomination import Nominee, nominate

SIDES = (2, 3, 5, 8)  # of the patches, in pixels
STEPS = (1, 40, 64, 96)  # of 255: how coarsely patches are rounded to find repeats
HARD = 0.2  # the quantile, over images, that stands for a hard rival
FEW = 5  # of the closest matches: even a rare object is in view in these
PAIRS = 2000  # of pixels, to tell what moves with a patch
JITTER = 1.0  # pixels: an offset that varies no more is constant
TRIED = 6  # nominees of each size and coarseness that are matched at once


class Candidate:
    """A patch, judged by its matches in n images.

    A match is clear if it is much closer than its rival, and than a hard rival. The
    `track`, (n, 2), has the places of those, and NaN in other images. The `evidence` is
    the log of their contrast, summed, so it grows with every sighting.
    """

    def __init__(self, patch: Array, found: Matches) -> None:
        self.patch, self.sizes = patch, found.sizes
        best, rival = found.best, found.rival
        # A look-alike is a rival only where the object is in view, which may be seldom.
        in_view = np.argsort(best, kind="stable")[:FEW]
        hard = min(np.quantile(rival, HARD), np.median(rival[in_view]))
        clear = CONTRAST * best < np.minimum(rival, hard)
        close = np.median(best[clear]) if clear.any() else hard
        self.contrast = hard / close
        self.tolerance = (close + hard) / 2
        # Chance gives more middling matches than clear ones, and an object does not.
        clear &= 2 * clear.sum() > np.sum(best <= self.tolerance)
        self.evidence = np.log(hard / np.maximum(best[clear], close)).sum()
        self.track = np.where(clear[:, None], found.places, np.nan)

    def is_object(self, images: Array, rng: np.random.Generator) -> bool:
        """Say whether it moves, and takes its own pixels along but not the scenery.

        Between random pairs of images, a pixel goes with it if following the track
        predicts the pixel better than standing still does. Longer moves count for more.
        """
        track = self.track
        shown = np.flatnonzero(~np.isnan(track[:, 0]))
        steps = np.diff(track[shown] // (2 * JITTER), axis=0)
        moves = shown[1:][steps.any(axis=1)]
        if len(moves) <= np.log2(len(track)):
            return False  # the more images, the more coincidences
        # What passes over a piece of scenery nudges its match, but never clear of it.
        if not strays(track[moves], np.median(self.sizes[moves]) + JITTER).any():
            return False
        a, b = rng.choice(moves, (2, PAIRS))
        size = np.array(images.shape[1::2])
        apart = np.hypot(*(track[a] - track[b]).T)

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
        offsets = (self.track - other.track)[rows]
        room = (other.sizes - self.sizes)[rows] / 2
        outside = (abs(offsets) > room + len(self.patch) + JITTER).any(axis=1)
        return len(rows) > 0 and np.mean(outside & strays(offsets)) < 0.25

    def touches(self, nominee: Nominee) -> bool:
        """Say whether a nominee lies on or beside its match."""
        reach = self.sizes[nominee.image] / 2 + len(nominee.patch) + JITTER
        return bool((abs(nominee.centre - self.track[nominee.image]) <= reach).all())


def strays(places: Array, allowed: float = JITTER) -> Array:
    """Mark the places, (n, 2), that are not at their median. NaN is never marked."""
    return abs(places - np.nanmedian(places, axis=0)).max(axis=1) > allowed


def choose(images: Array, most: int, rng: np.random.Generator) -> list[Candidate]:
    """Return at most `most` patches that stand out and move, one for each object.

    The leading nominees are tried, those on the objects so found are struck off, and
    the next are tried, until they add nothing. So a rare object gets its turn. If there
    is no object, warn, and return the closest thing to one.
    """
    sides = [side for side in SIDES if side <= min(images.shape[1::2])]
    queues = [
        nominate(images, side, step, draw_seed(rng))
        for side, step in product(sides, STEPS)
    ]
    kept: list[Candidate] = []
    before = -1
    while before < len(kept) < most:
        patches = [nominee.patch for queue in queues for nominee in queue[:TRIED]]
        found = match(images, patches)
        judged = [Candidate(patch, found.of(i)) for i, patch in enumerate(patches)]
        ranked = sorted([*kept, *judged], key=lambda each: -each.evidence)
        before, kept = len(kept), []
        queues = [queue[TRIED:] for queue in queues]
        for new in ranked:
            if not any(map(new.is_part_of, kept)) and new.is_object(images, rng):
                kept.append(new)
                queues = [[n for n in q if not new.touches(n)] for q in queues]
    if not kept:
        warnings.warn(
            "Nothing stands out in these images: no patch recurs, in one place in "
            "each, and moves. The features are unlikely to be of use.",
            stacklevel=3,
        )
    return kept[:most] or ranked[:1]
