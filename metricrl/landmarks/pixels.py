"""Check a caller's images, and shrink large ones."""

import numpy as np
from numpy.typing import ArrayLike

from ..validation import Array

MAX_PIXELS = 500_000  # 800 x 600 fits
MAX_CHANNELS = 16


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
