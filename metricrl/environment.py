"""The paper's game, as a Gymnasium environment."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from .validation import Array, check_choice, check_count

HEIGHT = 5
STARTS = ("blank", "filled")


class PixelCatch(gymnasium.Env):
    """Name the row of the pixel that is about to leave the image (Section 3).

    Make it with ``gymnasium.make("metricrl/PixelCatch-v0", width=N)``.

    Observation
        The 5 x N image flattened row by row, in ``Box(0, 1, (5N,), float32)``.
        A black pixel is 1, and a column holds at most one.
    Action
        A row, 0 to 4.
    Reward
        For the image that the agent saw: +1 if its last column has a pixel in
        that row, -1 if it has one in another row, and 0 if it has none.
    Dynamics
        The pixels move one column to the right. With probability 1/2 the first
        column then gets a pixel, in a random row. Actions change nothing.
    End
        The game never terminates. It is registered with a limit of 500 steps.

    Parameters
    ----------
    width : int, default=10
        The number of columns, N.
    start : {"blank", "filled"}, default="blank"
        The first image: all white, or the game after N steps.
    render_mode : {None, "rgb_array"}, default=None
        With "rgb_array", ``render`` returns the image at 16 dots a pixel.
    """

    metadata = {"render_modes": ["rgb_array"], "render_fps": 4}

    def __init__(
        self, width: int = 10, *, start: str = "blank", render_mode: str | None = None
    ) -> None:
        self.width = check_count(width, "width")
        self.start = check_choice(start, "start", STARTS)
        if render_mode is not None:
            check_choice(render_mode, "render_mode", self.metadata["render_modes"])
        self.render_mode = render_mode
        self.observation_space = Box(0, 1, (HEIGHT * self.width,), np.float32)
        self.action_space = Discrete(HEIGHT)
        self._image = np.zeros((HEIGHT, self.width), np.float32)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Array, dict[str, Any]]:
        """Start a game, and return its first image."""
        super().reset(seed=seed)
        self._image[:] = 0
        if self.start == "filled":
            for _ in range(self.width):
                self._advance()
        return self._image.flatten(), {}

    def step(self, action: int) -> tuple[Array, float, bool, bool, dict[str, Any]]:
        """Score `action` against the current image, then move the pixels on."""
        if not self.action_space.contains(action):
            raise ValueError(f"action must be an integer from 0 to 4; got {action!r}.")
        last = self._image[:, -1]
        reward = float(2 * last[int(action)] - last.sum())
        self._advance()
        return self._image.flatten(), reward, False, False, {}

    def render(self) -> Any:
        """Return the image as RGB, shape (80, 16 N, 3), its last column tinted."""
        if self.render_mode is None:
            return None
        rgb = np.full((HEIGHT, self.width, 3), 245, np.uint8)
        rgb[:, -1] = (250, 220, 160)
        rgb[self._image == 1] = 0
        return rgb.repeat(16, axis=0).repeat(16, axis=1)

    def _advance(self) -> None:
        self._image[:, 1:] = self._image[:, :-1]
        self._image[:, 0] = 0
        if self.np_random.random() < 0.5:
            self._image[self.np_random.integers(HEIGHT), 0] = 1


gymnasium.register(
    "metricrl/PixelCatch-v0",
    entry_point="metricrl.environment:PixelCatch",
    max_episode_steps=500,
)
