"""Features from images: find patches that recur and move, and say where they lie.

`transformer` checks, shrinks and scales the images. Below it they are (n, h, c, w), and
a patch is (s, c, s), both in whole levels of 255. The images vote on their patches
(`nomination`), the leaders are sought in every image (`matching`), and those that
behave as objects are kept (`selection`).
"""

from .pixels import check_images
from .transformer import Landmarks

__all__ = ["Landmarks", "check_images"]
